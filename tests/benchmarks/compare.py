"""Judge noiseid and some peers side by side, task by task, and print the ratios.

    OMP_NUM_THREADS=1 python tests/benchmarks/compare.py core --peers dowhy causal-maf --dowhy PYTHON

PYTHON is that of an environment with DoWhy. A peer that is not run has its errors from peers.csv, and no time.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
from contenders import CONTENDERS
from judge import TASKS
from scipy.stats import gmean
from truth import Task

HERE = Path(__file__).parent


def judge(args, paths):
    """Keep one judge running for each contender, and give them each task in turn."""
    options = ["-", "--rows", str(args.rows), "--seeds", *map(str, args.seeds)]
    judges = [
        subprocess.Popen(
            [args.dowhy if "dowhy" in name else sys.executable, HERE / "judge.py", name, *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in ["noiseid", *args.peers]
    ]
    for path in paths:
        for each in judges:
            print(path, file=each.stdin, flush=True)
            yield from (json.loads(each.stdout.readline()) for _ in args.seeds)
    for each in judges:
        each.communicate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=sorted(folder.name for folder in TASKS.iterdir()))
    parser.add_argument("--peers", nargs="+", default=[], choices=sorted(CONTENDERS.keys() - {"noiseid"}))
    parser.add_argument("--dowhy", default=sys.executable)
    parser.add_argument("--rows", type=int, default=2_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--save", help="a CSV file for every run's figures")
    args = parser.parse_args()

    paths = [
        path for path in sorted(TASKS.glob(f"{args.suite}/*.scm")) if args.rows <= 2_000 or not Task.read(path).rows
    ]
    runs, keys = pd.DataFrame(judge(args, paths)), ["task", "rows", "seed"]
    if args.save:
        runs.to_csv(args.save, index=False)
    stored = pd.read_csv(HERE / "peers.csv").merge(runs[keys].drop_duplicates())
    stored = stored[~stored.contender.isin(args.peers)]
    whole = stored.groupby("contender").seed.transform("size") == len(paths) * len(args.seeds)
    runs = pd.concat([runs, stored[whole]])

    errors = runs.pivot_table("error", "task", "contender")
    errors["against_best"] = errors.noiseid / errors.drop(columns="noiseid").min(axis=1)
    print(errors.round(3).to_string())
    means = runs.groupby("contender")[["error", "fit_s", "fit_wall_s"]].agg(gmean)
    print("\nGeometric means, and each as a multiple of noiseid's")
    print(means.join((means / means.loc["noiseid"]).add_suffix("_ratio")).round(3).to_string())


if __name__ == "__main__":
    main()
