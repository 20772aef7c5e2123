"""What goes into a solver, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from noiseid.inference.caveats import Caveats
from noiseid.model.errors import Impossible, NoiseIdError
from noiseid.model.kind import Array, Columns, anywhere
from noiseid.model.mechanism import Fit, Rule
from noiseid.model.model import Model
from noiseid.model.numbers import close, floats
from noiseid.planning.network import Network, Node
from noiseid.symbolic.equation import Equation


@dataclass(frozen=True)
class Batch:
    """Rows with the same variables observed, and the network that serves them."""

    model: Model
    network: Network
    ids: Array
    """The rows' positions in the evidence."""
    given: Columns
    """The columns and the hard interventions' values, by key."""
    exact: bool
    where: Callable[[int], str]
    """Names a row for a message: " in row 7", or nothing for one unit."""
    caveats: Caveats = field(default_factory=Caveats)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array | slice) -> Batch:
        return replace(self, ids=self.ids[rows], given={at: column[rows] for at, column in self.given.items()})

    def in_floats(self) -> Batch:
        given = {at: column if isinstance(column[0], str) else floats(column) for at, column in self.given.items()}
        if any(column.dtype == float and np.isnan(column).any() for column in given.values()):
            raise NoiseIdError("The answer is uncertain, and its law needs numbers in the place of symbols.")
        return replace(self, given=given, exact=False)

    def rule(self, node: Node) -> Rule:
        return node.rule.exactly if self.exact and isinstance(node.rule, Equation) else node.rule

    def impossible(self, name: str, row: int, because: str = "") -> NoiseIdError:
        value = self.given[name][row]
        return Impossible(
            f"The evidence{self.where(self.ids[row])} is impossible: the model cannot give {name} = "
            f"{f'{value:.12g}' if isinstance(value, float) else value} with the other values{because}. "
            + ("Check the value." if name in self.model.fits else "Check the value, and the variable's equation.")
        )

    def refuse(self, name: str, error: NoiseIdError, rows: Array) -> None:
        """Raise the error; or if the variable was fitted and there are other rows, leave these blank."""
        self.caveats.refuse(error, self.ids[rows], forgivable=name in self.model.fits)

    def watched(self, node: Node) -> Fit | None:
        """The node's fit, if rows outside its training data are to be noted."""
        return self.model.fits.get(node.name) if node.original and self.caveats.watching else None

    def note(self, causes: Mapping[str, Array], rows: Array, weights: Array | float = 1.0) -> Array:
        """Note as outside the data each row in which a cause more likely applies than not, and give those rows.

        The causes' flags and the weights have an entry for each of `rows`, in which a row may repeat.
        """
        if not causes:
            return rows[:0]
        found = {cause: rows[flags] for cause, flags in causes.items()}
        if (rows[1:] == rows[:-1]).any():
            likely = np.bincount(rows, weights * (np.any(list(causes.values()), axis=0) - 0.5)) > 0
            found = {cause: np.unique(each[likely[each]]) for cause, each in found.items()}
        self.caveats.extrapolated += [(cause, self.ids[each]) for cause, each in found.items()]
        return np.concatenate(list(found.values()))


@dataclass(frozen=True)
class Outcome:
    """The joint law of the outputs in each row, as weighted atoms. A normal law is one atom with a variance."""

    row: Array
    """Each atom's row of the evidence, in ascending order."""
    weight: Array
    """Sums to 1 in each row."""
    values: Columns
    draws: Array
    """The effective sample size of each atom's row; infinite where nothing was sampled."""
    variances: Mapping[str, Array] = field(default_factory=dict)
    untouched: Mapping[str, Array] = field(default_factory=dict)
    """For some outputs, the sampled atoms in which no draw bears on them."""

    @classmethod
    def certain(cls, ids: Array, values: Columns, exact: bool) -> Outcome:
        return cls(ids, np.ones(len(ids), object if exact else float), values, np.full(len(ids), np.inf))

    @classmethod
    def join(cls, parts: Sequence[Outcome]) -> Outcome:
        """All the rows, in arrays that share no memory with the evidence."""
        row = np.concatenate([part.row for part in parts])
        order = np.argsort(row, kind="stable") if (row[1:] < row[:-1]).any() else slice(None)

        def gather(arrays: Iterable[Array]) -> Array:
            return np.concatenate(list(arrays))[order]

        def sparse(mappings: list[Columns], dtype: type) -> Columns:
            return {
                label: gather(
                    each.get(label, np.zeros(len(p.row), dtype)) for each, p in zip(mappings, parts, strict=True)
                )
                for label in {label for each in mappings for label in each}
            }

        return cls(
            row[order],
            gather(part.weight for part in parts),
            {label: gather(part.values[label] for part in parts) for label in parts[0].values},
            gather(part.draws for part in parts),
            sparse([part.variances for part in parts], float),
            sparse([part.untouched for part in parts], bool),
        )

    def __getitem__(self, atoms: Array) -> Outcome:
        values, variances, untouched = (
            {label: column[atoms] for label, column in each.items()}
            for each in (self.values, self.variances, self.untouched)
        )
        return Outcome(self.row[atoms], self.weight[atoms], values, self.draws[atoms], variances, untouched)

    @cached_property
    def _again(self) -> Array:
        return np.flatnonzero(self.row[1:] == self.row[:-1]) + 1

    @cached_property
    def _sampled(self) -> Array:
        return np.asarray(np.isfinite(self.draws))

    @cached_property
    def starts(self) -> Array:
        """The first atom of each row."""
        return np.flatnonzero(np.r_[True, self.row[1:] != self.row[:-1]]) if len(self.row) else self.row

    def doubtful(self, label: str) -> Array:
        """The atoms that show an output to be uncertain."""
        values, again = self.values[label], self._again
        doubt = self._sampled & ~self.untouched.get(label, np.False_)
        if label in self.variances:
            doubt |= self.variances[label] != 0
        if len(again):
            agree = close(values[again], values[again - 1], 0.0, 1e-12)
            doubt[again] |= anywhere(~agree)
        return np.flatnonzero(doubt)
