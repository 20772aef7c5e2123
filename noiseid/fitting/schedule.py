"""Run the fits one after another, or side by side where that pays. The result is the same."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from noiseid.model.mechanism import Backend, Mechanism, Training

WORTH_WORKERS = 15.0
"""Seconds of work ahead that repay the start of other processes, each of which imports the backend."""


def run(
    backend: Backend,
    trainings: Sequence[Training],
    time_budget: float | None,
    progress: Callable[[str, float], None] | None,
) -> dict[str, Mechanism]:
    """Fit in this process until the pace shows that workers would pay, unless the caller set some up."""
    began, report = time.monotonic(), progress or (lambda name, share: None)
    done: dict[str, Mechanism] = {}

    def budgeted(training: Training, turns: float) -> Training:
        if time_budget is None:
            return training
        return replace(training, time_budget=max(0, time_budget - (time.monotonic() - began)) / turns)

    def here(training: Training) -> None:
        report(training.name, 0)
        timed = budgeted(training, len(trainings) - len(done))
        done[training.name] = backend.fit(replace(timed, progress=partial(report, training.name)))
        report(training.name, 1)

    waiting = [each for each in trainings if not _shaped(each)]
    spent: list[float] = []
    # A scalar's matrices are small. Threads would only fight over them, and could change the last digits.
    with threadpool_limits(1):
        # The first fit pays for imports, so it says little about the pace.
        while waiting and not (jobs := _workers(len(waiting), spent[1:])):
            start = time.monotonic()
            here(waiting.pop(0))
            spent.append(time.monotonic() - start)
        if waiting:
            from joblib import Parallel, delayed

            turns = -(len(waiting) // -jobs) + len(trainings) - len(done) - len(waiting)
            tasks = [delayed(_fit_alone)(backend, budgeted(each, turns)) for each in waiting]
            for each, mechanism in zip(waiting, Parallel(jobs, return_as="generator")(tasks), strict=True):
                done[each.name] = mechanism
                report(each.name, 1)
    for training in filter(_shaped, trainings):  # each can use every core, or the GPU, by itself
        here(training)
    return {each.name: done[each.name] for each in trainings}


def _shaped(training: Training) -> bool:
    return any(kind.shape for kind in training.kinds.values())


def _workers(fits: int, paces: list[float]) -> int:
    """How many workers to hand the remaining fits to; 0 to go on here."""
    slow = bool(paces) and fits > 1 and fits * sum(paces) / len(paces) > WORTH_WORKERS and sum(paces) > 1
    if not slow and "joblib" not in sys.modules:  # then the caller cannot have configured it
        return 0
    from joblib import effective_n_jobs

    chosen = effective_n_jobs(None)
    jobs = chosen if chosen > 1 else min(effective_n_jobs(-1), fits, 8) if slow else 1
    return int(jobs) if jobs > 1 else 0


def _fit_alone(backend: Backend, training: Training) -> Mechanism:
    with threadpool_limits(1):
        return backend.fit(training)
