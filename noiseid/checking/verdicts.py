"""Claims and their verdicts."""

from __future__ import annotations

from dataclasses import dataclass
from textwrap import indent
from typing import NamedTuple

HOLDS, FAILED, UNDECIDED, VACUOUS = "holds", "FAILED", "undecided", "does not apply"
MAX_STEPS = 100


class Violation(Exception):
    """A claim is false; the message says where."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


class Finding(NamedTuple):
    claim: str
    method: str
    """What was tried."""
    verdict: str = HOLDS
    detail: str = ""


@dataclass(frozen=True, repr=False)
class Report:
    """Print it for the table. Where a question has a formula, `derivation` and `latex` work it out step by step."""

    findings: tuple[Finding, ...]
    derivation: str = ""
    latex: str = ""

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == FAILED]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        rows = [("Claim", "Checked on", "Verdict"), *(finding[:3] for finding in self.findings)]
        claims, methods = (max(len(row[column]) for row in rows) for column in (0, 1))
        table = "\n".join(f"{claim:{claims}}  {method:{methods}}  {verdict}" for claim, method, verdict in rows)
        first = {each.detail: each.claim for each in reversed(self.findings) if each.detail}
        details = [f"{claim}:\n{indent(detail, '  ')}" for detail, claim in reversed(first.items())]
        open_ = sum(finding.verdict == UNDECIDED for finding in self.findings)
        ending = "Passed" if self.passed else f"Failed: {len(self.failures)} of {len(self.findings)} claims"
        ending += f", with {open_} undecided." if open_ else "."
        steps = self.derivation.splitlines()
        steps[MAX_STEPS:] = [f"... and {len(steps) - MAX_STEPS:,} more steps in .derivation"] * (len(steps) > MAX_STEPS)
        return "\n\n".join(filter(None, [table, *details, "\n".join(steps), ending]))
