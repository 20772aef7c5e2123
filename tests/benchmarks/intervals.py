"""How often 90% intervals hold the true counterfactual, for single units and for a group's mean effect.

Each trial fits fresh rows, and sets the cause to its 10th, 50th and 90th percentile (a binary one to 0 and 1),
each in a group of 200 unseen units. Units that the action leaves unchanged do not count. Nor do tasks whose
answers are uncertain: their intervals are for the mean of a law, and the truth is one draw from it.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from truth import Task

import noiseid as ni

GROUP = 200


def trial(task: Task, rows: int, seed: int, refits: int) -> dict[str, object]:
    data = task.run(task.noise(task.rows or rows, seed))
    cause = data[task.cause]
    levels = [0.0, 1.0] if cause.nunique() == 2 else cause.quantile([0.1, 0.5, 0.9]).tolist()
    do = {task.cause: np.repeat(levels, GROUP)}
    noise = task.noise(GROUP * len(levels), seed + 1_000_000)
    units, true = task.run(noise).assign(group=do[task.cause]), task.run(noise, do)[task.targets]
    result = ni.intervals(
        task.graph, units, data=data, do=do, targets=task.targets, by="group", refits=refits, seed=seed
    )
    low, high, least, most = (result.units.xs(x, axis=1, level=1) for x in ("low", "high", "noise low", "noise high"))
    if (least < most).any(axis=None):
        return {"task": task.name}
    change = true - units[task.targets]
    held = ((low <= true) & (true <= high)).astype(float).where(change != 0)
    effects = change.groupby(units.group).mean().T.to_numpy().ravel()
    groups = (result.effects.low <= effects) & (effects <= result.effects.high)
    return {
        "task": task.name,
        "units": held.mean().mean(),
        "groups": groups[effects != 0].mean(),
        "units inside": held[~result.outside].mean().mean(),
        "share outside": result.outside.mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=1_000)
    parser.add_argument("--trials", type=int, default=5, help="for each task")
    parser.add_argument("--refits", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    args = parser.parse_args()
    tasks = [Task.read(path) for path in args.tasks for _ in range(args.trials)]
    results = pd.DataFrame(trial(task, args.rows, seed, args.refits) for seed, task in enumerate(tasks, args.seed))
    print(results.groupby("task").mean().round(2))
    print(results.drop(columns="task").agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    main()
