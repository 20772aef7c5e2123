"""The law of an answer, and the figures that can be read from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from noiseid.inference.batch import Outcome
from noiseid.inference.caveats import Caveats
from noiseid.inference.particles import runs
from noiseid.inference.quantities import Statement, expression
from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.intervals import divide, interior
from noiseid.model.kind import Array
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.model import Model
from noiseid.model.numbers import floats
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.inversion import kinks


@dataclass(frozen=True, eq=False)
class Distribution:
    """Each method gives one figure for one unit, a Series for a table and a rows-first array for arrays.

    The target may be left out where there is only one.
    """

    model: Model
    outcome: Outcome
    definitions: Mapping[str, Expr]
    """What each target is, in the twin network."""
    world: int
    """The world that events are about."""
    ask: Callable[[Expr], Outcome]
    """Gives the law of one more expression, for the same evidence."""
    present: Callable[[Array, str], Any]
    assumptions: tuple[str, ...]
    """What the answer rests on that data cannot show."""
    caveats: Caveats
    untied: Callable[[], Outcome]
    """Gives the law with each tied unit in the middle of its tie."""

    @property
    def outside(self) -> Any:
        """For each row, whether its answer leaves the training data."""
        return self.present(self.caveats.outside, "outside")

    @property
    def blank(self) -> Any:
        """For each row, whether a fitted model could not answer it. All its figures are then blank."""
        return self.present(self.caveats.blank, "blank")

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.outcome.values)

    @property
    def exact(self) -> bool:
        """Whether nothing was sampled."""
        return bool(np.isinf(self.outcome.draws).all())

    @property
    def effective_sample_size(self) -> Any:
        """Infinite where the law is exact."""
        return self._by_row(self.outcome.draws[self.outcome.starts], "effective_sample_size")

    def certain(self, target: Any = None) -> bool:
        """Whether every row's value is shown to be the only one possible."""
        return not len(self.outcome.doubtful(self._label(target)))

    def value(self, target: Any = None) -> Any:
        """The value of a target that is certain; or that only ties leave open, from the middle of each."""
        label = self._label(target)
        outcome = self.outcome if self.certain(label) else self.untied()
        if len(outcome.doubtful(label)):
            raise NoiseIdError(f"{label} is uncertain, so it has no single value. Use mean or probabilities.")
        return self._by_row(self.model.kind(label).typed(outcome.values[label][outcome.starts]), label, outcome)

    def mean(self, target: Any = None) -> Any:
        label = self._label(target)
        return self._by_row(_expectation(self.outcome, self._numbers(label)), label)

    def var(self, target: Any = None) -> Any:
        label = self._label(target)
        return self._by_row(self._variance(label), label)

    def std(self, target: Any = None) -> Any:
        label = self._label(target)
        return self._by_row(np.sqrt(floats(self._variance(label))), label)

    def standard_error(self, target: Any = None) -> Any:
        """The sampling error of the mean; for labels, at most that of any probability. Not estimation error."""
        label, outcome = self._label(target), self.outcome
        variance = np.full(len(outcome.starts), 0.25) if self._labelled(label) else floats(self._variance(label))
        return self._by_row(np.sqrt(variance.T / outcome.draws[outcome.starts]).T, label)

    def quantile(self, target: Any = None, q: Any = None) -> Any:
        """The least value whose cumulative probability reaches q."""
        target, q = (None, target) if q is None else (target, q)
        if not isinstance(q, Real) or not 0 <= (q := float(q)) <= 1:
            raise NoiseIdError(f"A quantile takes one number from 0 to 1, and {q!r} is not that.")
        label, outcome = self._label(target), self.outcome
        values, (starts, counts) = self._numbers(label), runs(outcome.row)
        keys = np.broadcast_arrays(floats(values).T, outcome.row)
        order = np.lexsort(keys).T
        # Each row's weights sum to 1, so its atoms start where the running total reaches its number.
        total = np.cumsum(floats(outcome.weight)[order], axis=0)
        short = total.T - np.repeat(np.arange(len(starts)), counts) < q - 1e-9
        index = starts + np.minimum(np.add.reduceat(short.astype(int), starts, axis=-1), counts - 1)
        result = np.take_along_axis(values, np.take_along_axis(order, index.T, axis=0), axis=0)
        if (sd := np.sqrt(floats(outcome.variances.get(label, np.zeros(1))))).any():
            result = floats(result) + np.where(sd[starts] > 0, STANDARD_NORMAL.quantile(np.array(q)), 0) * sd[starts]
        return self._by_row(result, label)

    def probabilities(self, target: Any = None) -> dict[Any, Any]:
        """Each value that a discrete target can take, with its probability."""
        label, outcome = self._label(target), self.outcome
        values = outcome.values[label]
        if values.ndim > 1 or np.any(outcome.variances.get(label, 0)) or len(seen := set(values.tolist())) > 1_000:
            raise NoiseIdError(f"{label} has too many values to list. Use mean, quantile or probability.")
        levels = self.model.kind(label).levels if self._labelled(label) else ()
        return {
            value: self._by_row(np.minimum(_expectation(outcome, values == value), 1), label)
            for value in levels or sorted(seen)
        }

    def mode(self, target: Any = None) -> Any:
        """The likeliest value of a discrete target."""
        label, outcome = self._label(target), self.outcome
        levels = np.array(list(self.probabilities(label)), outcome.values[label].dtype)
        chances = [floats(_expectation(outcome, outcome.values[label] == value)) for value in levels]
        return self._by_row(self.model.kind(label).typed(levels[np.argmax(chances, axis=0)]), label)

    def probability(self, event: Statement) -> Any:
        """Of an event such as "Z > 3" or {"risk": "bad"}. `factual(Z)` in it is the value that Z really had."""
        expr, outcome = expression(self.model, event, self.world, self._named), self.outcome
        short = expr.xreplace({form: ex.symbol(f"\0{label}") for label, form in self.definitions.items()})
        columns = {f"\0{label}": values for label, values in outcome.values.items()}
        if ex.names(short) <= columns.keys() and not outcome.variances:
            chance = _expectation(outcome, evaluate(short, columns, outcome.weight.dtype == object) != 0)
        else:
            chance, outcome = self._probability_of(expr)
        return self._by_row(np.minimum(chance, 1), "probability", outcome)

    def _probability_of(self, event: Expr) -> tuple[Array, Outcome]:
        """An event about one number is read off that number's law, which is exact if that is normal."""
        pivot, comparisons = ex.symbol("\0pivot"), event.atoms(ex.Less)
        if len(ex.names(event)) == 1:
            number = ex.symbol(*ex.names(event))
            reduced = event.xreplace({number: pivot})
        else:
            comparison = comparisons.pop() if len(comparisons) == 1 else ex.Less(0, event)
            number, reduced = (
                comparison.args[0] - comparison.args[-1],
                event.xreplace({comparison: ex.Less(pivot, 0)}),
            )
        if ex.names(reduced) != {pivot.name} or (formulas := kinks(reduced, pivot.name)) is None:
            number, reduced, formulas = event, pivot, ()
        outcome = self.ask(number)
        (values,) = outcome.values.values()
        chance = evaluate(reduced, {pivot.name: values}, outcome.weight.dtype == object) != 0
        for variance in outcome.variances.values():
            cuts = np.array([[evaluate(formula, {})[0] for formula in formulas]])
            _, low, high = divide(np.array([-np.inf]), np.array([np.inf]), cuts)
            holds = evaluate(reduced, {pivot.name: interior(low, high)}) != 0
            mean, sd = floats(values)[:, None], np.sqrt(floats(np.where(variance == 0, 1, variance)))[:, None]
            mass = STANDARD_NORMAL.call("cdf", (high - mean) / sd) - STANDARD_NORMAL.call("cdf", (low - mean) / sd)
            chance = np.where(variance == 0, chance, (mass * holds).sum(axis=1))
        return _expectation(outcome, chance), outcome

    def summary(self) -> Any:
        """A DataFrame: for one unit a line per target, for a table a line per row.

        Numbers get their mean, standard deviation and central 90% interval, and labels their probabilities.
        """
        import pandas as pd  # slow to import

        figures = {}
        for label in self.targets:
            if self._labelled(label):
                figures[label] = {"likeliest": self.mode(label)}
                figures[label] |= {f"P({level})": p for level, p in self.probabilities(label).items()}
            elif self.outcome.values[label].ndim == 1:
                figures[label] = {"mean": self.mean(label), "std": self.std(label)}
                figures[label] |= {"5%": self.quantile(label, 0.05), "95%": self.quantile(label, 0.95)}
            if not self.exact and label in figures:
                figures[label]["standard error"] = self.standard_error(label)
        if not np.ndim(self.effective_sample_size):
            return pd.DataFrame.from_dict(figures, orient="index")
        return pd.DataFrame({(label, name): x for label, each in figures.items() for name, x in each.items()})

    def __repr__(self) -> str:
        least = self.outcome.draws.min(initial=np.inf)
        method = "exact" if self.exact else f"sampled, with an effective sample size of {least:,.0f} or more"
        assumptions = (f"Assumes that {assumption}." for assumption in self.assumptions)
        return "\n".join([f"Distribution ({method})", repr(self.summary()), *assumptions])

    @property
    def _named(self) -> dict[str, Expr]:
        return {
            label: form
            for label, form in self.definitions.items()
            if not (form.is_Symbol and label in self.model.parents)
        }

    def _label(self, target: Any) -> str:
        if target is None and len(self.targets) == 1:
            return self.targets[0]
        if str(target) not in self.targets:
            raise NoiseIdError(
                f"Name one of the targets: {listing(self.targets, joint='or')}.{suggestion(target, self.targets)}"
            )
        return str(target)

    def _by_row(self, figures: Array, label: str, outcome: Outcome | None = None) -> Any:
        """Present a figure for each row that the outcome answers."""
        outcome = outcome or self.outcome
        rows = outcome.row[outcome.starts]
        if self.caveats.refusals:  # an event may read fewer columns than the targets do
            answered = ~self.caveats.blank[rows]
            figures, rows = figures[answered], rows[answered]
        return self.present(self.caveats.spread(figures, rows), label)

    def _labelled(self, label: str) -> bool:
        return any(isinstance(value, str) for value in self.outcome.values[label][:1])

    def _numbers(self, label: str) -> Array:
        if self._labelled(label):
            raise NoiseIdError(
                f"{label} has labels, and this needs numbers. Use probabilities({label!r}) or mode({label!r})."
            )
        return self.outcome.values[label]

    def _variance(self, label: str) -> Array:
        outcome, values = self.outcome, self._numbers(label)
        centred = values - np.repeat(_expectation(outcome, values), runs(outcome.row)[1], axis=0)
        return _expectation(outcome, centred**2 + outcome.variances.get(label, 0))


def _expectation(outcome: Outcome, values: Array) -> Array:
    return np.asarray(np.add.reduceat((values.T * outcome.weight).T, outcome.starts))
