"""Compare noiseid with DoWhy on a public network.

    OMP_NUM_THREADS=1 python tests/benchmarks/public.py --dowhy PYTHON --network arth150.json

PYTHON is that of an environment with DoWhy. Times are processor seconds.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
from contenders import CONTENDERS

QUESTIONS = 41


def timed(fit, graph, table, cause, target):
    start = time.process_time()
    fit(SimpleNamespace(graph=graph, cause=cause, targets=[target]), table)
    return time.process_time() - start


def network(contender, folder):
    """The median time to fit for a random cause and one of its descendants. DoWhy's is the same for all."""
    graph, table = nx.read_gml(Path(folder, "graph.gml")), pd.read_csv(Path(folder, "rows.csv"), index_col=0)
    pairs = sorted((cause, target) for cause in graph for target in nx.descendants(graph, cause))
    chosen = np.random.default_rng(0).choice(len(pairs), QUESTIONS if contender == "noiseid" else 1, replace=False)
    fit = CONTENDERS[contender]()
    return np.median([timed(fit, graph, table, *pairs[i]) for i in chosen])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dowhy")
    parser.add_argument("--network", help="a linear-Gaussian network in pgmpy's JSON")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        print(f"{network(*args.job):.3g} s")
        return

    import noiseid as ni

    model = ni.read(args.network)
    with tempfile.TemporaryDirectory() as folder:
        nx.write_gml(nx.DiGraph(nx.to_dict_of_lists(model.graph)), Path(folder, "graph.gml"))
        model.sample(2_000, seed=0).to_csv(Path(folder, "rows.csv"))
        for contender, python in ("noiseid", sys.executable), ("dowhy", args.dowhy):
            if python:
                print(contender, end=" ", flush=True)
                subprocess.run([python, __file__, "--job", contender, folder], check=True)


if __name__ == "__main__":
    main()
