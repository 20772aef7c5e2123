"""Compare noiseid with DoWhy on a public network and on the IHDP data.

    OMP_NUM_THREADS=1 python tests/benchmarks/public.py --dowhy PYTHON --network arth150.json --ihdp ihdp_npci_*.csv

PYTHON is that of an environment with DoWhy. Times are processor seconds.
"""

import argparse
import json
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
    answer = fit(SimpleNamespace(graph=graph, cause=cause, targets=[target]), table)
    return time.process_time() - start, answer


def network(contender, folder):
    """The median time to fit for a random cause and one of its descendants. DoWhy's is the same for all."""
    graph, table = nx.read_gml(Path(folder, "graph.gml")), pd.read_csv(Path(folder, "rows.csv"), index_col=0)
    pairs = sorted((cause, target) for cause in graph for target in nx.descendants(graph, cause))
    chosen = np.random.default_rng(0).choice(len(pairs), QUESTIONS if contender == "noiseid" else 1, replace=False)
    fit = CONTENDERS[contender]()
    return {"fit_s": np.median([timed(fit, graph, table, *pairs[i])[0] for i in chosen])}


def ihdp(contender, path):
    """The root mean square error of each unit's effect, and the error of their mean."""
    covariates = [f"x{i}" for i in range(25)]
    table = pd.read_csv(path, names=["treated", "y", "y_other", "mu0", "mu1", *covariates])
    graph = nx.DiGraph([("treated", "y"), *((x, child) for x in covariates for child in ("treated", "y"))])
    seen = table[list(graph)].astype(float)
    seconds, answer = timed(CONTENDERS[contender](), graph, seen, "treated", "y")
    miss = answer(seen.copy(), {"treated": 1.0}).y - answer(seen.copy(), {"treated": 0.0}).y - table.mu1 + table.mu0
    return {"unit_error": np.sqrt(np.mean(miss**2)), "mean_error": abs(miss.mean()), "fit_s": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dowhy")
    parser.add_argument("--network")
    parser.add_argument("--ihdp", nargs="+", default=[])
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        job, contender, path = args.job
        print(json.dumps({k: round(v, 3) for k, v in {"network": network, "ihdp": ihdp}[job](contender, path).items()}))
        return

    import noiseid as ni

    with tempfile.TemporaryDirectory() as folder:
        jobs = [("ihdp", path, Path(path).name) for path in args.ihdp]
        if args.network:
            model = ni.read(args.network)
            nx.write_gml(nx.DiGraph(nx.to_dict_of_lists(model.graph)), Path(folder, "graph.gml"))
            model.sample(2_000, seed=0).to_csv(Path(folder, "rows.csv"))
            jobs.append(("network", folder, Path(args.network).name))
        for job, path, title in jobs:
            for contender, python in ("noiseid", sys.executable), ("dowhy", args.dowhy):
                if python:
                    print(title, contender, end=" ", flush=True)
                    subprocess.run([python, __file__, "--job", job, contender, path], check=True)


if __name__ == "__main__":
    main()
