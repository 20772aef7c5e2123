"""How often `check` fails a right model, and how often it names an edge that was taken out.

Each trial draws fresh rows from a task, and checks the true equations, the true graph (whose mechanisms
`check` fits), and the graph less one random edge.
"""

from __future__ import annotations

import argparse
import random
from pathlib import Path

import pandas as pd
from truth import Task

import noiseid as ni


def trial(path: Path, rows: int, seed: int, cases: list[str]) -> dict[str, bool]:
    task = Task.read(path)
    data, graph, found = task.run(task.noise(task.rows or rows, seed)), task.graph, {}
    for case in {"equations", "graph"}.intersection(cases):
        report = ni.check(path if case == "equations" else graph, data, seed=seed)
        found[f"false alarm, {case}"] = not report.passed
        for finding in report.findings:
            print(f"{task.name}, seed {seed}, {case}: {finding.text[:100]}", flush=True)
    if "power" in cases:
        edge = random.Random(seed).choice(sorted(graph.edges))
        graph.remove_edge(*edge)
        named = ni.check(graph, data, targets=task.cause, do=[], seed=seed).missing_edges
        found |= {"edge ranked first": named[:1] == [edge], "or its reverse": named[:1] in ([edge], [edge[::-1]])}
        found["a second edge named"] = len(named) > 1
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=1_000)
    parser.add_argument("--trials", type=int, default=5, help="for each task")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--cases", nargs="+", default=["equations", "graph", "power"])
    args = parser.parse_args()
    seeds = iter(range(args.seed, args.seed + args.trials * len(args.tasks)))
    results = [trial(path, args.rows, next(seeds), args.cases) for path in args.tasks for _ in range(args.trials)]
    print(pd.DataFrame(results).agg(["sum", "count", "mean"]).T.round(3))


if __name__ == "__main__":
    main()
