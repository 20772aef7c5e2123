"""Saha and Garain's German credit study (section 6.2): log-likelihoods, the effect of sex, and Figure 5.

The data are Hans Hofmann's, from the UCI Machine Learning Repository, under CC BY 4.0.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import noiseid as ni
from noiseid.cli.demo import DATA, GRAPH

BACKENDS = ["flows", "affine", "quadratic-spline", "linear-spline"]
QUESTION = {"do": "sex <- flip(sex)", "targets": ["amount", "duration"]}


def log_linear(training: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Log-densities under least squares on the logarithms, computed without noiseid."""
    designs = {
        "amount": lambda t: np.c_[np.ones(len(t)), t.sex == "male", t.age],
        "duration": lambda t: np.c_[np.ones(len(t)), np.log(t.amount)],
    }
    logs = {}
    for name, design in designs.items():
        weights, (squares,), *_ = np.linalg.lstsq(design(training), np.log(training[name]))
        value = np.log(rows[name])
        logs[name] = norm.logpdf(value, design(rows) @ weights, np.sqrt(squares / len(training))) - value
    return pd.DataFrame(logs)


def run(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One split into 800 training and 200 validation rows."""
    rng = np.random.default_rng(seed)
    shuffled, men = table.iloc[rng.permutation(len(table))], table[table.sex == "male"]
    training, validation = shuffled[:800], shuffled[800:]
    # A density that spikes on the 33 recorded durations would lose its gain once they are moved off them.
    moved = validation.assign(duration=validation.duration + rng.uniform(-0.5, 0.5, len(validation)))
    scorers, effects = {"log-linear": lambda rows: log_linear(training, rows)}, {}
    for backend in BACKENDS:
        model = ni.fit(ni.SCM.parse(GRAPH), training, backend=backend, seed=seed, **QUESTION)
        scorers[backend] = model.log_prob
        effects[backend] = (model.counterfactual(men, **QUESTION).amount - men.amount).mean()
    lines = {
        name: {**score(validation).mean(), "duration, moved": score(moved).duration.mean()}
        for name, score in scorers.items()
    }
    return pd.DataFrame(lines).T.assign(effect=pd.Series(effects))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--picture", type=Path, help="where to draw Figure 5")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ni.NoiseIdWarning)  # the intervals count the rows that extrapolate
    table = pd.read_csv(DATA)
    runs = [run(table, seed) for seed in range(args.seeds)]
    results, leads = (pd.concat(each).groupby(level=0, sort=False) for each in (runs, [r - r.iloc[0] for r in runs]))
    print(f"Validation log-likelihoods, and the mean effect on men's amount, over {args.seeds} splits")
    print(results.mean().join(results.effect.agg(["min", "max"])).round(3))
    print(f"Lead over log-linear\n{leads.agg(['mean', 'sem']).drop(columns='effect').round(4)}")
    model = ni.fit(ni.SCM.parse(GRAPH), table, **QUESTION)
    print(f"On all rows\n{ni.intervals(model, table, data=table, by='sex', refits=100, **QUESTION)}")
    print(ni.check(model, table, **QUESTION))
    if args.picture:
        ni.plot_distributions(model, table, **QUESTION).save(args.picture)


if __name__ == "__main__":
    main()
