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
from noiseid.views.page import fragment
from noiseid.views.terminal import printable

if TYPE_CHECKING:
    from noiseid.views.charts import Chart

ALPHA = 0.04
"""The chance of any false finding: half for the mechanisms and half for the graph, with room under 5%."""

RANDOM_TESTS = 4
"""How many of a mechanism's tests share that chance. Composition and reversibility involve none."""


class Criterion(NamedTuple):
    least_size: float
    """Up to this effect size, a test gives no finding, however sure."""
    text: str
    """The finding, which follows the variable's name."""


CRITERIA = {
    "likelihood": Criterion(
        0.02,
        "predicts held-out rows worse than a linear fit does, by {size:.2f} nats a row. "
        "Use the backend 'linear' for it, or give it more rows.",
    ),
    "calibration": Criterion(
        0.05,
        "has a miscalibrated noise: its ranks are off by up to {size:.0%}, so probabilities and spreads are too. "
        "Correct its law, declare its kind if its values heap, or refit it with 'flows'.",
    ),
    "independence": Criterion(
        0.05,
        "has a noise that still depends on {culprit} (correlation {size:.2f}), so part of an effect is taken for "
        "noise. Correct the equation, or refit it with 'flows' on rows like these.",
    ),
    "effectiveness": Criterion(
        0.1,
        "does not follow a change of {culprit} as real rows do (a correlation is off by {size:.2f}). "
        "Correct the equation, or refit it with more rows or time.",
    ),
    "composition": Criterion(
        0.01,
        "is not given back by its own noise (error {size:.2g} of its spread). "
        "Look for values beyond its bounds, or use another backend.",
    ),
    "reversibility": Criterion(
        0.25,
        "does not come back when an action is undone (error {size:.2g} of its spread). "
        "Refit it with more time, or use another backend.",
    ),
}
"""For each test of a `Diagnosis`, by name."""


class Finding(NamedTuple):
    """One thing that is wrong with a model.

    Attributes:
        test: "possibility", "edge", or the name of a mechanism's test, such as "calibration".
        variable: The variable at fault. It is empty for rows that are impossible.
        text: What is wrong, and what to do about it.
    """

    test: str
    variable: str
    text: str


@dataclass(frozen=True)
class Check:
    """What `check` found when it tested a model against data. Print it, or show it in a notebook.

    Attributes:
        rows: How many rows the data have.
        diagnoses: The figures and tests of each mechanism that was tested, by its variable.
        edges: The edges that the data call for and the graph lacks, strongest first.
        pairs: How many possible edges were tested.
        impossible: What is said of the rows that the model rules out.
        notes: What was not tested, and why.

    Assumes:
        The rows are independent draws from one population. Passing does not show that the edges point the
        right way, nor that a unit keeps its noise under an action: no data can.

    >>> import noiseid as ni
    >>> rows = ni.SCM.parse("X := Normal(0, 1); W := Normal(X, 1); Y := Normal(X + W, 1)").sample(500, seed=0)
    >>> found = ni.check("X -> W -> Y", rows, backend="linear")
    >>> found.passed, found.missing_edges, found.findings[0].test
    (False, [('X', 'Y')], 'edge')
    >>> found.table["rows"].to_dict()
    {'W': 500, 'Y': 500}
    """

    rows: int
    diagnoses: Mapping[str, Diagnosis]
    edges: list[MissingEdge]
    pairs: int
    impossible: list[str]
    notes: list[str]

    @property
    def passed(self) -> bool:
        """Whether there is no finding. A right model fails at most 5% of the time."""
        return not self.findings

    @property
    def missing_edges(self) -> list[tuple[str, str]]:
        """The edges that the graph lacks, as (parent, child), strongest first. `edges` has their details."""
        return [(edge.parent, edge.child) for edge in self.edges]

    @cached_property
    def findings(self) -> list[Finding]:
        """All that is wrong: first impossible rows, then missing edges, then faulty mechanisms."""
        return [
            *(Finding("possibility", "", text) for text in self.impossible),
            *(Finding("edge", edge.child, _advice(edge)) for edge in self.edges),
            *self._faults(),
        ]

    def _faults(self) -> Iterator[Finding]:
        tests = RANDOM_TESTS * len(self.diagnoses)
        for name, diagnosis in self.diagnoses.items():
            for test, criterion in CRITERIA.items():
                result = getattr(diagnosis, test)
                significant = result.p * tests < ALPHA / 2  # Bonferroni's correction
                if significant and result.size > criterion.least_size:
                    fault = criterion.text.format(size=result.size, culprit=listing(result.culprits))
                    yield Finding(test, name, f"{name} {fault}")

    @property
    def table(self) -> pd.DataFrame:
        """A line for each mechanism: mean log-likelihoods, and then each test's effect size, where 0 is ideal."""
        lines = {name: _figures(diagnosis) for name, diagnosis in self.diagnoses.items()}
        return pd.DataFrame.from_dict(lines, orient="index")

    @property
    def verdict(self) -> str:
        """One line that says whether the model passed, and how much was tested."""
        count = len(self.findings)
        if count == 0:
            outcome = "Passed"
        elif count == 1:
            outcome = "Failed, with 1 finding"
        else:
            outcome = f"Failed, with {count} findings"
        return (
            f"{outcome}. Rows: {self.rows:,}; "
            f"mechanisms tested: {len(self.diagnoses):,}; absent edges tested: {self.pairs:,}."
        )

    def plot(self) -> Chart:
        """Draw the ranks of each mechanism's noise, alone and against the parent that they depend on most.

        Under a right mechanism both pictures are flat. This needs the extra "plot".

        Returns:
            A matplotlib figure with a row for each of up to 8 mechanisms, the faulty ones first.
        """
        from noiseid.views import charts  # it needs the extra "plot"

        faulty = {finding.variable for finding in self.findings}
        noises = []
        for name in sorted(self.diagnoses, key=lambda name: name not in faulty):
            diagnosis = self.diagnoses[name]
            if diagnosis.ranks is None:
                continue
            suspects = diagnosis.independence.culprits or list(diagnosis.parents)
            parent = None
            if suspects:
                parent = pd.Series(diagnosis.parents[suspects[0]], name=suspects[0])
            noises.append(charts.NoiseRanks(name, diagnosis.ranks, parent))
        return charts.diagnostics(noises)

    def __repr__(self) -> str:
        lines = [self.verdict]
        lines += [f"{number}. {finding.text}" for number, finding in enumerate(self.findings, 1)]
        if self.diagnoses:
            table = self.table.rename(index=printable)
            lines.append(table.to_string(float_format="{:.3f}".format, na_rep="-"))
        return "\n".join(lines + self.notes)

    def _repr_html_(self) -> str | None:
        return fragment("checks", self)


def _figures(diagnosis: Diagnosis) -> dict[str, float]:
    figures = {
        "rows": diagnosis.rows,
        "log-lik": diagnosis.log_likelihood,
        "held-out": diagnosis.held_out,
        "linear": diagnosis.linear,
    }
    for test in CRITERIA:
        if test != "likelihood":  # the last two figures show it
            figures[test] = getattr(diagnosis, test).size
    return figures


def _advice(edge: MissingEdge) -> str:
    if edge.changes_plan:
        plan = " It would change the plan."
    elif edge.reverse_changes_plan:
        plan = " It would not change the plan, but its reverse would."
    elif edge.changes_plan is None:
        plan = ""
    else:
        plan = " It would not change the plan."
    remedy = "the edge or its reverse" if edge.reversible else "the edge"
    return (
        f"The graph lacks {edge.parent} -> {edge.child}: the two are more dependent than it allows (strength "
        f"{edge.strength:.2f}).{plan} Add {remedy}, or "
        f"{edge.parent} <-> {edge.child} if they share a hidden cause, and refit."
    )
