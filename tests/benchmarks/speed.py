"""Time planning and answering beside their yardsticks, in one run; prints one line for each job.

    OMP_NUM_THREADS=1 python tests/benchmarks/speed.py --network arth150.json --dowhy PYTHON [JOB ...]

PYTHON is that of an environment with DoWhy. Times are processor seconds. Each peer, and noiseid beside it, runs
in a process of its own, whose memory is the peak that answering adds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from contenders import CONTENDERS
from truth import Task

MILLION = 1_000_000
TASKS = Path(__file__).parent / "tasks" / "core"


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def cost(work):
    """Seconds, and the megabytes by which the work raised the process's peak (Linux only)."""

    def status(field):
        return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1e3

    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS:")
    return seconds(work), status("VmHWM:") - before


def elsewhere(python, *words):
    run = subprocess.run([python, __file__, "--work", *map(str, words)], capture_output=True, text=True, check=True)
    return json.loads(run.stdout.splitlines()[-1])


def graph_of(size, shape):
    rng, width = np.random.default_rng(0), 1 if shape == "chain" else 1_000
    inner = np.arange(1 + width, size - 1)
    other = ((inner - 1) // width - 1) * width + 1 + rng.integers(width, size=len(inner))
    edges = [(0, i + 1) for i in range(width)] + [(size - 2 - i, size - 1) for i in range(width)]
    edges += [
        *zip((inner - width).tolist(), inner.tolist(), strict=True),
        *zip(other.tolist(), inner.tolist(), strict=True),
    ]
    return nx.DiGraph((f"v{a}", f"v{b}") for a, b in edges), width


def planned(scm, cause, target):
    import noiseid as ni

    plan = ni.plan(scm, do=[cause], targets=target)
    return plan.noises, plan.mechanisms, plan.columns


def graphs(_):
    import noiseid as ni

    for shape in "chain", "layers":
        graph, width = graph_of(MILLION, shape)
        scm = ni.SCM(graph)
        for reach, a, b in ("local", MILLION // 2, MILLION // 2 + 4 * width), ("whole", 0, MILLION - 1):
            ours = seconds(lambda: planned(scm, f"v{a}", f"v{b}"), 3)  # noqa: B023
            theirs = seconds(lambda: nx.descendants(graph, f"v{a}") & nx.ancestors(graph, f"v{b}"), 3)  # noqa: B023
            print(f"{reach} question, {shape}: {ours:.3g} s, networkx {theirs:.3g} s, ratio {ours / theirs:.3g}")


def work_task(contender, name, big):
    task = Task.read(TASKS / f"{name}.scm")
    answer = CONTENDERS[contender]()(task, task.run(task.noise(2_000, 0)))
    rows, do = task.run(task.noise(MILLION if big == "True" else 1, 1)), {task.cause: 1.0}
    one = rows.head(1)
    return [seconds(lambda: answer(one, do), 300), *cost(lambda: answer(rows, do))]


def rows(args):
    for name in "backdoor", "credit", "spread", "triangle":
        ours, flows = (elsewhere(sys.executable, "task", each, name, True) for each in ("noiseid", "causal-maf"))
        fastest = min(flows[0], elsewhere(args.dowhy, "task", "dowhy", name, False)[0])
        print(
            f"{name}: a million rows {ours[1]:.3g} s, {flows[1] / ours[1]:.3g} times faster than causalflows, in "
            f"{ours[2] / flows[2]:.2g} of its memory; one row {1e3 * ours[0]:.2g} ms, {fastest / ours[0]:.2g} times "
            "faster than the fastest peer"
        )


def work_linear(contender, folder):
    folder = Path(folder)
    graph, table = nx.read_gml(folder / "graph.gml"), pd.DataFrame(dict(np.load(folder / "rows.npz")))
    causes = sorted(
        (name for name in graph if graph.out_degree(name)), key=lambda name: len(nx.descendants(graph, name))
    )
    questions = [{causes[len(causes) // 2]: 1.0}, {causes[-1]: 1.0}]
    if contender == "noiseid":
        import noiseid as ni

        model = ni.fit(graph, table[:2_000], backend="linear")
        return [seconds(partial(model.counterfactual, table, do=do), 3) for do in questions]
    from dowhy import gcm

    model = gcm.InvertibleStructuralCausalModel(graph)
    for name in graph:
        linear = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        model.set_causal_mechanism(name, linear if graph.in_degree(name) else gcm.EmpiricalDistribution())
    gcm.fit(model, table[:2_000])
    settings = (dict.fromkeys(do, lambda _: 1.0) for do in questions)
    return [seconds(partial(gcm.counterfactual_samples, model, do, table), 3) for do in settings]


def linear(args):
    import noiseid as ni

    scm = ni.read(args.network)
    with tempfile.TemporaryDirectory() as folder:
        nx.write_gml(nx.DiGraph(scm.graph.edges), Path(folder, "graph.gml"))
        np.savez(Path(folder, "rows.npz"), **scm.sample(MILLION, seed=0))
        times = elsewhere(sys.executable, "linear", "noiseid", folder), elsewhere(args.dowhy, "linear", "dowhy", folder)
    for cause, ours, theirs in zip(("median", "widest"), *times, strict=True):
        print(f"a million linear rows, {cause} cause: {ours:.3g} s, {theirs / ours:.3g} times faster than DoWhy")


def start(_):
    def process(*words):
        before = os.times()
        subprocess.run([sys.executable, *words], capture_output=True, check=True)
        return sum(os.times()[2:4]) - sum(before[2:4])

    plan = "-m", "noiseid", "plan", TASKS / "saha-garain.scm", "--do", "X5 = 1"
    pairs = [(process(*plan), process("-c", "import sympy, networkx")) for _ in range(9)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"noiseid plan: {ours:.2g} s, {ours / theirs:.2g} times import sympy, networkx")


def work_growth(what, size):
    import noiseid as ni

    size = int(size)
    if what == "variables":
        graph = graph_of(size, "layers")[0]
        return cost(lambda: planned(ni.SCM(graph), "v0", f"v{size - 1}"))
    if what == "draws":
        scm = ni.SCM.parse("H := Gamma(2, 1); X := H + Laplace(0, 1); Y := X*H + Normal(0, 1)")
        scm.distribution({"X": 1, "Y": 2}, do="X = 2", draws=500)
        return cost(lambda: scm.distribution({"X": 1, "Y": 2}, do="X = 2", draws=size).mean())
    task = Task.read(TASKS / "spread.scm")
    answer, table = CONTENDERS["noiseid"]()(task, task.run(task.noise(2_000, 0))), task.run(task.noise(size, 1))
    return cost(lambda: answer(table, {task.cause: 1.0}))


def growth(_):
    for what, size in ("rows", 500_000), ("variables", 100_000), ("draws", 200_000):
        small, large = (elsewhere(sys.executable, "growth", what, n) for n in (size, 10 * size))
        print(
            f"ten times {size:,} {what}: {large[0] / small[0]:.3g} times the time, {large[1] / small[1]:.3g} the memory"
        )


def main():
    jobs = {job.__name__: job for job in (graphs, rows, linear, start, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", help=f"default: all of {', '.join(jobs)}")
    parser.add_argument("--network", help="a linear-Gaussian network in pgmpy's JSON")
    parser.add_argument("--dowhy", default=sys.executable)
    parser.add_argument("--work", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.work:
        workers = {"task": work_task, "linear": work_linear, "growth": work_growth}
        print(json.dumps(workers[args.work[0]](*args.work[1:])))
    for name in () if args.work else args.jobs or jobs:
        jobs[name](args)


if __name__ == "__main__":
    main()
