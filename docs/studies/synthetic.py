"""Saha and Garain's synthetic study (section 6.1): its Table 1 and Figure 3, the times, and the run without X4."""

from __future__ import annotations

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gaussian_kde

import noiseid as ni
from noiseid.views.charts import panels

TRUTH = ni.SCM.parse("""
    X6 := e_X6 - 1
    X5 := 3*X6 + e_X5 - 1
    X4 := 2*e_X4 + 1
    X3 := -3*X4 + e_X3 - 3
    X2 := X5 - e_X2
    X1 := X6 - X5 + 3*e_X1
    Y := X1 + 2*X2 - 3*X3 + e_Y
    e_X1, e_X2, e_X3, e_X4, e_X5, e_X6, e_Y ~ Normal(0, 1)
""")
ROWS, TRAINING = 20_000, 16_000
VALUES = np.linspace(-30, 30, 200)
PARTIAL = {"do": "X5", "targets": "Y"}


def answer(model: ni.SCM, rows: pd.DataFrame, x: float) -> pd.Series:
    return model.counterfactual(rows, do={"X5": x}, targets="Y").Y


def run(seed: int, picture: Path | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The validation log-likelihoods, and each model's time and errors."""
    rows = TRUTH.sample(ROWS, seed=seed)
    models, errors, figures = {}, {}, {}
    for name, data, question in (
        ("partial", rows, PARTIAL),
        ("full", rows, {}),
        ("no X4", rows.drop(columns="X4"), PARTIAL),
    ):
        start = time.process_time()
        models[name] = model = ni.fit(TRUTH.graph, data[:TRAINING], seed=seed, **question)
        seconds = time.process_time() - start
        errors[name] = mse = np.array([((answer(model, data, x) - (rows.Y + x - rows.X5)) ** 2).mean() for x in VALUES])
        near = np.sqrt(mse[(VALUES >= -7) & (VALUES <= -1)]).mean()
        figures[name] = {"fit seconds": seconds, "MSE": mse.mean(), "RMSE, X5 in [-7, -1]": near}
    if picture:
        draw(rows, models, errors, picture)
    scored = {"optimum": TRUTH, "partial": models["partial"], "full": models["full"]}
    return pd.DataFrame({name: m.log_prob(rows[TRAINING:]).mean() for name, m in scored.items()}), pd.DataFrame(figures)


def draw(rows: pd.DataFrame, models: dict[str, ni.SCM], errors: dict[str, np.ndarray], path: Path) -> None:
    chart, ((left, right),) = panels(1, 2)
    true = rows.Y + 5 - rows.X5
    grid = np.linspace(true.min(), true.max(), 80)
    left.plot(grid, gaussian_kde(true)(grid), color="#e69f00", linewidth=6, label="true")
    for name, style in (
        ("full", {"color": "#56b4e9", "linewidth": 3}),
        ("partial", {"color": "black", "linestyle": "--"}),
    ):
        left.plot(grid, gaussian_kde(answer(models[name], rows, 5))(grid), label=name, **style)
        right.plot(VALUES, errors[name], **style)
    left.set(xlabel="Y, had X5 been 5", ylabel="density")
    right.set(xlabel="the value that X5 is set to", ylabel="mean squared error in Y")
    left.legend(frameon=False)
    chart.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--picture", type=Path, help="where to draw Figure 3, for the first seed")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ni.NoiseIdWarning)  # the study extrapolates on purpose
    ni.fit(TRUTH.graph, TRUTH.sample(100, seed=0))  # loads torch, which is no part of a fit's time
    logs, figures = zip(*(run(seed, None if seed else args.picture) for seed in range(args.seeds)), strict=True)
    print(
        f"Means over {args.seeds} seeds\n{(sum(logs) / args.seeds).T.round(4)}\n{(sum(figures) / args.seeds).round(4)}"
    )
    print(f"Greatest shortfall from the optimum: {max((each.optimum - each.full).max() for each in logs):.4f}")
    print(f"Greatest MSE of a seed: {max(each.loc['MSE'].max() for each in figures):.4f}")


if __name__ == "__main__":
    main()
