"""Claims and their verdicts."""

from __future__ import annotations

from dataclasses import dataclass
from textwrap import indent
from typing import NamedTuple

HOLDS = "holds"
FAILED = "FAILED"
UNDECIDED = "undecided"
VACUOUS = "does not apply"

MAX_STEPS = 100
"""The most lines of a derivation that a report prints."""


class Violation(Exception):
    """A claim is false; the message says where."""


def ensure(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


class Judgement(NamedTuple):
    """The verdict on one claim.

    Attributes:
        claim: What was checked.
        method: What it was tried on.
        verdict: Such as "holds", "FAILED", "undecided" or "does not apply".
        detail: A counterexample, or a remark.
    """

    claim: str
    method: str
    verdict: str = HOLDS
    detail: str = ""


@dataclass(frozen=True, repr=False)
class Report:
    """What `verify` or `check_backend` found: a verdict on each claim. Print it for the table.

    Attributes:
        findings: One for each claim and each way in which it was checked.
        derivation: Where the question has a formula, its working, step by step. Otherwise it is empty.
        latex: The same working as LaTeX.

    Assumes:
        A claim that holds was tried only as its `method` says. A trial on examples can find a fault, and
        cannot prove that there is none.

    >>> import noiseid as ni
    >>> scm = ni.SCM.parse("X := Bernoulli(1/2); Y := X + Bernoulli(1/3)")
    >>> report = ni.verify(scm, do="X = 1", targets="Y")
    >>> report.passed, report.failures
    (True, [])
    """

    findings: tuple[Judgement, ...]
    derivation: str = ""
    latex: str = ""

    @property
    def failures(self) -> list[Judgement]:
        """The findings whose claim was shown to be false."""
        return [finding for finding in self.findings if finding.verdict == FAILED]

    @property
    def passed(self) -> bool:
        """Whether no claim failed. An undecided one is no failure."""
        return not self.failures

    def __repr__(self) -> str:
        parts = [self._table(), *self._details(), self._steps(), self._summary()]
        return "\n\n".join(part for part in parts if part)

    def _table(self) -> str:
        rows = [Judgement("Claim", "Checked on", "Verdict"), *self.findings]
        claim_width = max(len(row.claim) for row in rows)
        method_width = max(len(row.method) for row in rows)
        return "\n".join(f"{row.claim:{claim_width}}  {row.method:{method_width}}  {row.verdict}" for row in rows)

    def _details(self) -> list[str]:
        """A detail that several claims share is given once, under the first of them."""
        first_claims = {finding.detail: finding.claim for finding in reversed(self.findings) if finding.detail}
        return [f"{claim}:\n{indent(detail, '  ')}" for detail, claim in reversed(first_claims.items())]

    def _steps(self) -> str:
        steps = self.derivation.splitlines()
        if len(steps) > MAX_STEPS:
            steps[MAX_STEPS:] = [f"... and {len(steps) - MAX_STEPS:,} more steps in .derivation"]
        return "\n".join(steps)

    def _summary(self) -> str:
        outcome = "Passed" if self.passed else f"Failed: {len(self.failures)} of {len(self.findings)} claims"
        undecided = sum(finding.verdict == UNDECIDED for finding in self.findings)
        if undecided:
            return f"{outcome}, with {undecided} undecided."
        return f"{outcome}."
