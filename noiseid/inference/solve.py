"""The solvers, from the most exact to the most general. Each row goes to the first that takes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from noiseid.inference.batch import Batch, Effort
from noiseid.inference.cancellation import cancel
from noiseid.inference.elimination import eliminate
from noiseid.inference.gaussian import condition
from noiseid.inference.outcome import Attempt
from noiseid.inference.sampling import sample
from noiseid.model.kind import some

Solver = Callable[[Batch, Effort], Attempt]
"""Abducts, and hands its `Belief` to `predict`."""

SOLVERS: tuple[Solver, ...] = (eliminate, condition, cancel, sample)


def solve(batch: Batch, effort: Effort, solvers: Sequence[Solver] = SOLVERS) -> Attempt:
    first, *others = solvers
    attempt = first(batch, effort)
    if not others or not some(attempt.left):
        return attempt
    rest = solve(batch[attempt.left], effort, others)
    left = np.zeros(len(batch), bool)
    left[attempt.left] = rest.left
    return Attempt(attempt.outcomes + rest.outcomes, left)
