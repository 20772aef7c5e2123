"""What a check found, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from noiseid.checking.diagnostics import Diagnosis
from noiseid.checking.missing_edges import MissingEdge
from noiseid.model.errors import listing
from noiseid.views.terminal import printable

if TYPE_CHECKING:
    from noiseid.views.charts import Chart

ALPHA = 0.04
"""The chance of any false finding: half for the mechanisms and half for the graph, with room under 5%."""

# For each test: the size below which a departure is no finding, however sure; and the finding.
TESTS = {
    "likelihood": (0.02, "predicts held-out rows worse than a linear fit does, by {size:.2f} nats a row. "
                   "Use the backend 'linear' for it, or give it more rows."),
    "calibration": (0.05, "has a miscalibrated noise: its ranks are off by up to {size:.0%}, so probabilities and "
                    "spreads are too. Correct its law, declare its kind if its values heap, or refit it with 'flows'."),
    "independence": (0.05, "has a noise that still depends on {culprit} (correlation {size:.2f}), so part of an effect "
                     "is taken for noise. Correct the equation, or refit it with 'flows' on rows like these."),
    "effectiveness": (0.1, "does not follow a change of {culprit} as real rows do (a correlation is off by "
                      "{size:.2f}). Correct the equation, or refit it with more rows or time."),
    "composition": (0.01, "is not given back by its own noise (error {size:.2g} of its spread). "
                    "Look for values beyond its bounds, or use another backend."),
    "reversibility": (0.25, "does not come back when an action is undone (error {size:.2g} of its spread). "
                      "Refit it with more time, or use another backend."),
}  # fmt: skip


class Finding(NamedTuple):
    test: str
    variable: str
    text: str


@dataclass(frozen=True)
class Check:
    """The result of `check`. Print it, or show it in a notebook."""

    rows: int
    diagnoses: Mapping[str, Diagnosis]
    edges: list[MissingEdge]
    pairs: int
    """How many possible edges were tested."""
    impossible: list[str]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not self.findings

    @property
    def missing_edges(self) -> list[tuple[str, str]]:
        """As (parent, child), strongest first. `edges` has their details."""
        return [(edge.parent, edge.child) for edge in self.edges]

    @cached_property
    def findings(self) -> list[Finding]:
        return [
            *(Finding("possibility", "", text) for text in self.impossible),
            *(Finding("edge", edge.child, _advice(edge)) for edge in self.edges),
            *self._faults(),
        ]

    def _faults(self) -> Iterator[Finding]:
        count = 4 * len(self.diagnoses)  # composition and reversibility involve no chance
        for name, diagnosis in self.diagnoses.items():
            for label, (least, text) in TESTS.items():
                if (test := getattr(diagnosis, label)).p * count < ALPHA / 2 and test.size > least:
                    yield Finding(label, name, f"{name} {text.format(size=test.size, culprit=listing(test.culprits))}")

    @property
    def table(self) -> pd.DataFrame:
        """A line for each mechanism: mean log-likelihoods, and then the size of each departure, where 0 is ideal."""
        lines = {
            name: {"rows": each.rows, "log-lik": each.log_likelihood, "held-out": each.held_out, "linear": each.linear}
            | {label: getattr(each, label).size for label in list(TESTS)[1:]}
            for name, each in self.diagnoses.items()
        }
        return pd.DataFrame.from_dict(lines, orient="index")

    @property
    def verdict(self) -> str:
        count = len(self.findings)
        return (
            f"{'Passed' if self.passed else f'Failed, with {count} finding' + 's' * (count > 1)}. Rows: {self.rows:,}; "
            f"mechanisms tested: {len(self.diagnoses):,}; absent edges tested: {self.pairs:,}."
        )

    def plot(self) -> Chart:
        """For each mechanism, the ranks of its noise, alone and against the parent that they depend on most."""
        from noiseid.views.charts import diagnostics

        return diagnostics(self)

    def __repr__(self) -> str:
        table = [self.table.rename(index=printable).to_string(float_format="{:.3f}".format, na_rep="-")]
        findings = (f"{number}. {finding.text}" for number, finding in enumerate(self.findings, 1))
        return "\n".join([self.verdict, *findings, *table * bool(self.diagnoses), *self.notes])

    def _repr_html_(self) -> str | None:
        from noiseid.views.page import fragment

        return fragment("checks", self)


def _advice(edge: MissingEdge) -> str:
    plan = {None: "", True: " It would change the plan.", False: " It would not change the plan."}[edge.changes_plan]
    if edge.reverse_changes_plan and not edge.changes_plan:
        plan = " It would not change the plan, but its reverse would."
    return (
        f"The graph lacks {edge.parent} -> {edge.child}: the two are more dependent than it allows (strength "
        f"{edge.strength:.2f}).{plan} Add the edge{' or its reverse' * edge.reversible}, or "
        f"{edge.parent} <-> {edge.child} if they share a hidden cause, and refit."
    )
