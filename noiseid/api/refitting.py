"""One question, put to a model and to its refits."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from noiseid.api.fitting import add, with_absent_latent
from noiseid.api.scm import SCM, ModelLike, as_scm
from noiseid.checking.check import require_numbers
from noiseid.data.rows import Arrays, Names, Unit, table, variables, wrap
from noiseid.fitting.fit import span
from noiseid.fitting.refits import family
from noiseid.inference.caveats import Caveats
from noiseid.inference.distribution import Distribution
from noiseid.inference.solving import plans
from noiseid.model.errors import Impossible, NoiseIdError
from noiseid.model.kind import Array, Columns, literal
from noiseid.model.mechanism import Backend, Mechanism
from noiseid.model.model import Model
from noiseid.symbolic.actions import Interventions

FEWEST_ROWS, MOST_GROUPS, RETRIES = 30, 50, 30


class Question:
    """A question about some rows, which several fits of one model can answer."""

    def __init__(self, model: ModelLike, evidence: Any, do: Interventions, targets: Names, hidden: Names) -> None:
        self.scm, self.evidence, self.do, self.targets, self.hidden = as_scm(model), evidence, do, targets, hidden
        self._read()

    def _read(self) -> None:
        require_numbers(self.scm.model)
        self.rows = wrap(self.scm.model, self.evidence)
        self.asked = self.scm._query(self.rows, self.do, self.targets)
        if not self.rows.rows:
            raise NoiseIdError("The evidence has no rows.")

    @property
    def index(self) -> Any:
        return getattr(self.rows, "index", pd.RangeIndex(self.rows.rows))

    def needed(self) -> list[str]:
        """The mechanisms behind the targets, in this world and the other."""
        model, seen = self.scm.projection.model, self.rows.evidence(variables(self.scm.model, self.hidden, "hide"))
        queries = self.asked, replace(self.asked, worlds=({}, {}))
        caveats = Caveats(seen.rows, forgiving=bool(model.fits))
        used = (plan.mechanisms for each in queries for plan, _ in plans(model, each, seen, {}, caveats))
        return model.ordered(set().union(*used))

    def complete(self, data: Any, backend: str | Backend | None, seed: int) -> None:
        """Fit what the model lacks."""
        rows = table(self.scm.model, data)
        self.scm = SCM(with_absent_latent(self.scm.model, rows, self.hidden))
        self._read()
        if missing := [name for name in self.needed() if name not in self.scm.mechanisms]:
            self.scm = SCM(add(self.scm.model, rows, missing, backend or "flows", seed))
            self._read()

    def scalar_targets(self) -> tuple[str, ...]:
        if shaped := [name for name in self.asked.targets if self.scm.model.kind(name).shape]:
            raise NoiseIdError(f"{shaped[0]} holds an array in each row, and this needs numbers or labels as targets.")
        return self.asked.targets

    def law(
        self, factual: bool = False, refitted: Mapping[str, Mechanism] | None = None, seed: int = 0
    ) -> Distribution:
        """In plain arrays, with its caveats unannounced. Only the answer itself seeks rows outside the data."""
        model = self.scm.model
        scm = SCM(replace(model, mechanisms={**model.mechanisms, **refitted})) if refitted else self.scm
        asked = replace(self.asked, worlds=({}, {})) if factual else self.asked
        law = scm._unannounced(self.rows, asked, {}, self.hidden, seed=seed, watching=not (factual or refitted))
        return replace(law, present=lambda values, _: values)

    def relaws(self, fits: Iterator[Mapping[str, Mechanism]], count: int, seed: int) -> Iterator[list[Distribution]]:
        """The counterfactual and factual laws under that many fits. One whose bounds rule out a row is passed over."""
        for _ in range(count):
            for left in reversed(range(RETRIES)):
                try:
                    refitted = next(fits)
                    yield [self.law(factual, refitted, seed) for factual in (False, True)]
                    break
                except Impossible as error:
                    if not left:
                        raise NoiseIdError(f"Refits on half the rows fail. {error}") from None

    def groups(self, by: Names) -> dict[str, Array]:
        """Which rows are in each group. `by` is a column, in the model or not."""
        if by is None or isinstance(self.rows, Unit):
            return {"all": np.ones(self.rows.rows, bool)}
        source = self.rows if str(by) in self.scm.model.parents else self._with_column(str(by))
        codes, levels = pd.factorize(source.evidence().column(str(by)), sort=True)
        if not 0 < len(levels) <= MOST_GROUPS:
            raise NoiseIdError(f"{by} has {len(levels):,} values. Group by a column with 1 to {MOST_GROUPS}.")
        return {f"{by} = {x if isinstance(x, str) else literal(x)}": codes == at for at, x in enumerate(levels)}

    def _with_column(self, name: str) -> Arrays:
        return table(replace(self.scm.model, parents={name: (), **self.scm.model.parents}), self.evidence)


def training_columns(model: Model, names: Collection[str], data: Any) -> Columns:
    """Refuses rows that cannot be the ones that trained these mechanisms."""
    rows, used = table(model, data), {each for name in names for each in (name, *model.parents[name])}
    rows.prefetch(used)
    columns = {name: rows.column(name) for name in used}
    for name in names:
        fit, (training, _) = model.fits[name], family(model, name, model.parents[name], columns, 0)
        found = [*(end for parent in fit.ranges for end in span(training.parents[parent])), *span(training.values)]
        expected = [*chain(*fit.ranges.values()), *fit.span]
        if len(training.values) != fit.rows or not np.allclose(found[: len(expected)], expected, atol=0):
            raise NoiseIdError(
                f"These are not the {fit.rows:,} rows that trained {name}, and others would misstate its error. "
                "Give the training rows, or refit the model on these."
            )
        if fit.rows < FEWEST_ROWS or any(kind.shape for kind in training.kinds.values()):
            raise NoiseIdError(f"{name} cannot be refitted: that takes {FEWEST_ROWS} rows, and no arrays among them.")
    return columns
