"""One question, put to refits of its model on halves of the training rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from noiseid.data.forms import Data, table
from noiseid.fitting.backends import find
from noiseid.fitting.fit import span
from noiseid.fitting.refits import family, halves
from noiseid.model.errors import Impossible, NoiseIdError
from noiseid.model.kind import Columns
from noiseid.model.mechanism import Backend, Mechanism
from noiseid.model.model import Model
from noiseid.questions.distribution import Distribution, in_arrays
from noiseid.questions.question import Question

FEWEST_TO_REFIT = 30
RETRIES = 30


def behind(question: Question) -> list[str]:
    """The mechanisms behind the targets, in the factual world and the other."""
    return question.model.ordered({*question.mechanisms, *question.factual.mechanisms})


@dataclass(frozen=True)
class Refits:
    """The training columns of some fitted mechanisms, and the backend of each."""

    columns: Columns
    backends: Mapping[str, Backend]

    @classmethod
    def of(cls, question: Question, data: Data, backend: str | Backend | None) -> Refits:
        """Refuses rows that cannot be the ones that trained the mechanisms behind the question."""
        model = question.model
        names = [name for name in behind(question) if name in model.fits]
        if not names:
            return cls({}, {})
        columns = table(model, data).columns({member for name in names for member in (name, *model.parents[name])})
        _require_training_rows(model, names, columns)
        if backend is None or isinstance(backend, str):
            return cls(columns, {name: find(model.fits[name].backend) for name in names})
        return cls(columns, dict.fromkeys(names, backend))

    def laws(self, question: Question, count: int, seed: int) -> Iterator[tuple[Distribution, Distribution]]:
        """The counterfactual and the factual law under each of that many refits."""
        fits = halves(question.model, self.columns, self.backends, seed)
        for _ in range(count):
            yield _next_laws(question, fits, seed)


def _next_laws(
    question: Question, fits: Iterator[Mapping[str, Mechanism]], seed: int
) -> tuple[Distribution, Distribution]:
    """A refit whose bounds rule out a row is passed over."""
    for _ in range(RETRIES):
        try:
            refitted = question.with_mechanisms(next(fits))
            return in_arrays(refitted, seed), in_arrays(refitted.factual, seed)
        except Impossible as error:
            reason = error
    raise NoiseIdError(f"Refits on half the rows fail. {reason}")


def _require_training_rows(model: Model, names: Collection[str], columns: Columns) -> None:
    for name in names:
        fit = model.fits[name]
        training, _ = family(model, name, model.parents[name], columns, 0)
        expected = [*chain(*fit.ranges.values()), *fit.span]
        found = [*(end for parent in fit.ranges for end in span(training.parents[parent])), *span(training.values)]
        if len(training.values) != fit.rows or not np.allclose(found[: len(expected)], expected, atol=0):
            raise NoiseIdError(
                f"These are not the {fit.rows:,} rows that trained {name}, and others would misstate its error. "
                "Give the training rows, or refit the model on these."
            )
        if fit.rows < FEWEST_TO_REFIT or any(kind.shape for kind in training.kinds.values()):
            raise NoiseIdError(
                f"{name} cannot be refitted: that takes {FEWEST_TO_REFIT} rows, and no arrays among them."
            )
