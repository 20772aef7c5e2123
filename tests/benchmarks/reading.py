"""How long large files take to read, in processor time. Run: python tests/benchmarks/reading.py"""

import tempfile
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from noiseid.data.tables import Table
from noiseid.files.models import read_model, write_model
from noiseid.model.model import Model


def seconds(function, *args):
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def graphs(folder):
    edges = nx.gnm_random_graph(30_000, 100_000, seed=0).edges
    graph = nx.DiGraph((f"v{min(edge)}", f"v{max(edge)}") for edge in edges)
    for extension in "dot", "dagitty", "scm":
        write_model(Model.from_graph(graph), folder / f"graph.{extension}")
    nx.write_gml(graph, folder / "graph.gml")
    nx.write_graphml(graph, folder / "graph.graphml")
    nx.to_pandas_edgelist(graph).to_csv(folder / "graph.csv", index=False)
    for path in sorted(folder.glob("graph.*")):
        print(f"100,000 edges, {path.suffix}: {seconds(read_model, path):.1f} s")


def read_all(path, variables):
    return Table(path, variables).read()


def tables(path, rows=1_000_000):
    rng = np.random.default_rng(0)
    for numbers, labels in (5, 0), (4, 1), (2, 3):
        columns = {f"x{at}": rng.normal(size=rows) for at in range(numbers)}
        columns |= {f"c{at}": rng.choice(["north", "south", "west"], rows) for at in range(labels)}
        pd.DataFrame(columns).to_csv(path, index=False)
        runs = [(seconds(read_all, path, columns), seconds(pd.read_csv, path)) for _ in range(7)]
        ours, theirs = np.min(runs, axis=0)
        print(f"{numbers} number and {labels} label columns: {ours:.2f} s, {ours / theirs:.2f} times read_csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        graphs(Path(name))
        tables(Path(name) / "table.csv")
