"""Run the fits one after another, or side by side where that pays. The result is the same."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from threadpoolctl import threadpool_limits

from noiseid.model.mechanism import Backend, Mechanism, Training

WORTH_WORKERS = 15.0
"""Seconds of work ahead that repay the start of other processes, each of which imports the backend."""
LEAST_TIMED = 1.0
"""Seconds of fits that it takes to judge their pace."""
MOST_WORKERS = 8
"""Unless the caller set up more."""


def run_fits(
    backend: Backend,
    trainings: Sequence[Training],
    time_budget: float | None,
    progress: Callable[[str, float], None] | None,
) -> dict[str, Mechanism]:
    """Fit in this process until the pace shows that workers would pay, unless the caller set some up."""
    schedule = _Schedule(backend, len(trainings), time_budget, progress or (lambda name, share: None))
    waiting = [training for training in trainings if not _has_arrays(training)]
    durations: list[float] = []
    # A scalar's matrices are small. Threads would only fight over them, and could change the last digits.
    with threadpool_limits(1):
        while waiting:
            # The first fit pays for imports, so it says little about the pace.
            workers = _workers(len(waiting), durations[1:])
            if workers:
                schedule.fit_in_workers(waiting, workers)
                break
            start = time.monotonic()
            schedule.fit_here(waiting.pop(0))
            durations.append(time.monotonic() - start)
    for training in trainings:
        if _has_arrays(training):  # it can use every core, or the GPU, by itself
            schedule.fit_here(training)
    return {training.name: schedule.done[training.name] for training in trainings}


@dataclass
class _Schedule:
    """The fits that are done, and the time that is left for the others."""

    backend: Backend
    total: int
    time_budget: float | None
    report: Callable[[str, float], None]
    began: float = field(default_factory=time.monotonic)
    done: dict[str, Mechanism] = field(default_factory=dict)

    def _budgeted(self, training: Training, turns: int) -> Training:
        """With its share of the time that is left, if that must last for so many fits in a row."""
        if self.time_budget is None:
            return training
        left = max(0, self.time_budget - (time.monotonic() - self.began))
        return replace(training, time_budget=left / turns)

    def fit_here(self, training: Training) -> None:
        self.report(training.name, 0)
        training = self._budgeted(training, self.total - len(self.done))
        training = replace(training, progress=partial(self.report, training.name))
        self.done[training.name] = self.backend.fit(training)
        self.report(training.name, 1)

    def fit_in_workers(self, trainings: Sequence[Training], workers: int) -> None:
        from joblib import Parallel, delayed

        later = self.total - len(self.done) - len(trainings)
        turns = math.ceil(len(trainings) / workers) + later
        tasks = [delayed(_fit_alone)(self.backend, self._budgeted(training, turns)) for training in trainings]
        mechanisms = Parallel(workers, return_as="generator")(tasks)
        for training, mechanism in zip(trainings, mechanisms, strict=True):
            self.done[training.name] = mechanism
            self.report(training.name, 1)


def _has_arrays(training: Training) -> bool:
    return any(kind.shape for kind in training.kinds.values())


def _workers(fits: int, durations: list[float]) -> int:
    """How many workers to hand the remaining fits to; 0 to go on here."""
    timed = sum(durations)
    slow = fits > 1 and timed > LEAST_TIMED and fits * timed / len(durations) > WORTH_WORKERS
    if not slow and "joblib" not in sys.modules:  # then the caller cannot have configured it
        return 0
    from joblib import effective_n_jobs

    workers = int(effective_n_jobs(None))
    if workers <= 1 and slow:
        workers = min(int(effective_n_jobs(-1)), fits, MOST_WORKERS)
    return workers if workers > 1 else 0


def _fit_alone(backend: Backend, training: Training) -> Mechanism:
    with threadpool_limits(1):
        return backend.fit(training)
