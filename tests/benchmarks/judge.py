"""Score one contender on the benchmark tasks; prints one JSON line per task and seed.

error:    RMSE of the counterfactual targets on 2,000 unseen rows, in units of the target's
          standard deviation, averaged over setting the cause to its 10th, 50th and 90th
          percentile (a binary cause: to 0 and 1).
wild:     answers that miss by more than the target's whole training range, among rows whose
          factual and true counterfactual values all lie within the training ranges.
fit_s:    processor seconds to fit; fit_wall_s is the elapsed time.
answer_s: processor seconds per counterfactual call on those rows.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from contenders import CONTENDERS, Fit
from truth import Task

TASKS = Path(__file__).parent / "tasks"
TEST_ROWS = 2_000


def score(fit: Fit, task: Task, rows: int, seed: int) -> dict[str, float]:
    train = task.run(task.noise(rows, seed))
    noise = task.noise(TEST_ROWS, seed + 1_000)
    test, cause = task.run(noise), train[task.cause]
    values = [0.0, 1.0] if cause.nunique() == 2 else cause.quantile([0.1, 0.5, 0.9]).tolist()

    wall, start = time.perf_counter(), time.process_time()
    answer = fit(task, train)
    fit_wall, fitted = time.perf_counter() - wall, time.process_time()
    answers = [answer(test.copy(), {task.cause: value}) for value in values]
    answered = time.process_time()

    errors, wild, low, high = [], 0, train.min(), train.max()
    for value, got in zip(values, answers, strict=True):
        truth = task.run(noise, {task.cause: value})
        miss = got[task.targets].to_numpy(float) - truth[task.targets]
        inside = ((test >= low) & (test <= high) & (truth >= low) & (truth <= high)).all(axis=1)
        wild += int((~(miss[inside].abs() <= (high - low)[task.targets])).any(axis=1).sum())
        errors.append(np.sqrt((miss**2).mean(skipna=False)) / test[task.targets].std())
    return {
        "error": float(np.mean(errors)),
        "wild": wild,
        "fit_s": fitted - start,
        "fit_wall_s": fit_wall,
        "answer_s": (answered - fitted) / len(values),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("tasks", nargs="*", help="default: those in tasks/core; - reads them from stdin")
    parser.add_argument("--rows", type=int, default=2_000, help="training rows, where the task leaves them open")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()

    fit = CONTENDERS[args.contender]()
    paths = map(str.strip, sys.stdin) if args.tasks == ["-"] else args.tasks or sorted(TASKS.glob("core/*.scm"))
    for task in map(Task.read, map(Path, paths)):
        for seed in args.seeds:
            run = {"contender": args.contender, "task": task.name, "rows": task.rows or args.rows, "seed": seed}
            figures = score(fit, task, run["rows"], seed)
            print(json.dumps(run | {k: float(f"{v:.4g}") for k, v in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
