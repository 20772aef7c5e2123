"""Columns as they are really recorded, held to the quantile map.

With one two-level cause, a unit that keeps its rank lands on the same quantile of the other group.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import noiseid as ni

pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 0.8, n),
    "heavy": lambda rng, n: rng.standard_t(2, n),
    "flat": lambda rng, n: rng.uniform(0, 3, n),
    "two modes": lambda rng, n: rng.normal(6 * (rng.random(n) < 0.3), 0.5),
    "rare and large": lambda rng, n: rng.gamma(4, 0.3, n) + 80 * (rng.random(n) < 0.03),
}
RECORDINGS = {
    "as it is": lambda rng, y: y,
    "rounded": lambda rng, y: np.round(4 * y) / 4,
    "heaped": lambda rng, y: np.where(rng.random(len(y)) < 0.6, np.round(y), np.round(y, 1)),
    "one heap": lambda rng, y: np.where(abs(y - np.median(y)) < 0.5, np.median(y), y),
    "zeros": lambda rng, y: np.maximum(y - np.quantile(y, 0.4), 0),
    "top-coded": lambda rng, y: np.minimum(y, np.quantile(y, 0.9)),
    "counts": lambda rng, y: rng.poisson(5 * abs(y)).astype(float),
}


@st.composite
def two_groups(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    sizes = [draw(st.sampled_from([40, 150, 600])) for _ in range(2)]
    first, second = (SHAPES[draw(st.sampled_from(sorted(SHAPES)))](rng, n) for n in sizes)
    second = second * draw(st.sampled_from([0.5, 1, 2])) + draw(st.sampled_from([0, 0.7]))
    y = RECORDINGS[draw(st.sampled_from(sorted(RECORDINGS)))](rng, np.r_[first, second])
    return pd.DataFrame({"t": np.repeat([0, 1], sizes), "y": y}), draw(st.sampled_from([1, 1, 5]))


def fit(rows, graph="t -> y", **options):
    return ni.fit(graph, rows, do=["t"], **options)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(two_groups())
def test_one_group_s_answers_look_like_the_other_group(case):
    rows, copies = case
    moved, goal = rows[rows.t == 0], rows.y[rows.t == 1].to_numpy()
    law = fit(rows.loc[rows.index.repeat(copies)]).distribution(moved, do="t = 1")
    means, error = law.mean(), np.sqrt(1 / len(moved) + 1 / len(goal))

    assert abs(means.mean() - goal.mean()) <= 3 * goal.std() * error + 0.01 * rows.y.std()
    for cut in np.quantile(goal, [0.1, 0.3, 0.5, 0.7, 0.9], method="lower") + 1e-6:
        # Kolmogorov's 1% bound for two samples.
        assert abs(law.probability(f"y <= {cut:.9f}").mean() - np.mean(goal <= cut)) < 1.63 * error + 0.02
    reach = np.ptp(rows.y) / 2
    assert (0 if rows.y.min() >= 0 else rows.y.min() - reach) <= means.min()
    assert means.max() <= rows.y.max() + reach
    # Ranks are kept, to within the error of sampling over a tie.
    assert np.diff(means.to_numpy()[np.argsort(moved.y.to_numpy())]).min() > -0.02 * goal.std() - 1e-9


def working_hours(rows=8_000):
    """Half work exactly 40 hours, and most others a multiple of 5."""
    rng = np.random.default_rng(0)
    t = rng.integers(2, size=rows)
    wished = np.clip(rng.normal(35 + 8 * t, 13), 1, 99)
    hours = np.where(rng.random(rows) < 0.8, np.maximum(5 * np.round(wished / 5), 1), np.round(wished))
    return pd.DataFrame({"t": t, "y": np.minimum(np.where(abs(wished - 38) < 8, 40, hours), 99)})


@pytest.mark.parametrize("kind", ["continuous", "ordered", "count"])
def test_a_heap_keeps_its_share(kind):
    rows = working_hours()
    law = fit(rows, kinds={"y": kind}).distribution(rows[rows.t == 0], do="t = 1")
    goal = rows.y[rows.t == 1]
    assert law.exact
    assert law.probability("y > 40").mean() == pytest.approx((goal > 40).mean(), abs=0.02)
    assert law.probability("y == 40").mean() == pytest.approx((goal == 40).mean(), abs=0.025)


def test_a_single_answer_comes_from_the_middle_of_the_tie_and_says_so():
    rows = working_hours()
    model, unit = fit(rows), {"t": 1, "y": 40}
    own, goal = rows.y[rows.t == 1], rows.y[rows.t == 0]
    middle = (own < 40).mean() + (own == 40).mean() / 2
    law = model.distribution(unit, do="t = 0")
    assert model.counterfactual(unit, do="t = 0")["y"] == law.value() == pytest.approx(goal.quantile(middle), abs=2)
    assert model.abduct(unit)["y"] == pytest.approx(stats.norm.ppf(middle), abs=0.05)
    assert not law.certain() and "middle of the tie" in law.assumptions[0]


@pytest.mark.parametrize("stray", [0, 0.37])
def test_rounding_does_not_swallow_a_small_effect(stray):
    rng = np.random.default_rng(0)
    t = rng.normal(size=4_000)
    y = np.round(50 + t + 5 * rng.normal(size=len(t))) + stray * (np.arange(len(t)) < 20)
    rows = pd.DataFrame({"t": t, "y": y})
    model, change = fit(rows), 0.3 * np.polyfit(t, y, 1)[0]
    assert (model.counterfactual(rows, do="t <- t + 0.3").y - y).to_numpy() == pytest.approx(change, abs=0.03)
    law = model.distribution(rows[20:], do="t <- t + 0.3")
    assert law.exact and (law.mean() - y[20:]).mean() == pytest.approx(change, abs=0.03)
    assert (law.quantile(0.9) % 1 == 0).all()


def test_a_wide_tie_does_not_weaken_the_effect():
    t, e = np.random.default_rng(0).normal(size=(2, 4_000))

    def change(t):
        return np.where(abs(t + e) < 1.8, 0, t + e)

    rows = pd.DataFrame({"t": t, "y": change(t)})
    law = fit(rows).distribution(rows, do="t <- t + 1")
    assert law.probability("y > 0").mean() == pytest.approx(np.mean(change(t + 1) > 0), abs=0.03)


@pytest.mark.parametrize("backend", ["flows", "linear", "affine"])
@pytest.mark.parametrize(
    ("column", "ceiling"),
    [
        (lambda rng, t: rng.geometric(1 / (1 + np.exp(1.5 + t / 2))) - 1.0, np.inf),
        (lambda rng, t: np.minimum(70 * np.exp(t / 2 + rng.normal(0, 0.6, len(t))), 100), 100),
        (lambda rng, t: np.clip(np.round(60 + 18 * t + rng.normal(0, 12, len(t))), 3, 100), 100),
        (lambda rng, t: stats.norm.cdf(t + rng.normal(size=len(t))), 1),
    ],
)
def test_answers_keep_within_the_bounds_that_the_data_make_evident(column, ceiling, backend):
    rng = np.random.default_rng(0)
    t = rng.normal(size=1_500)
    rows = pd.DataFrame({"t": t, "y": column(rng, t)})
    model = fit(rows, backend=backend)
    for far in -6, -2, 6:
        law = model.distribution(rows[:300], do={"t": far})
        assert law.quantile(0).min() >= 0 and law.quantile(1).max() <= ceiling


@pytest.mark.parametrize("backend", ["flows", "linear"])
def test_a_large_count_keeps_its_ratio_in_every_row(backend):
    rng = np.random.default_rng(0)
    t = rng.integers(2, size=2_000)
    rows = pd.DataFrame({"t": t, "y": rng.poisson(60_000 * np.exp(0.1 * t + rng.normal(0, 0.2, len(t))))})
    untreated = rows[rows.t == 0]
    law = fit(rows, kinds={"y": "count"}, backend=backend).distribution(untreated, do="t = 1")
    assert (law.mean() / untreated.y).to_numpy() == pytest.approx(1.105, abs=0.035)


def test_scores_on_a_coarse_scale_keep_their_order_and_spread_in_every_group():
    rng = np.random.default_rng(0)
    t, sex = rng.choice(["a", "b", "c", "d"], 6_000, p=[0.8, 0.1, 0.07, 0.03]), rng.integers(2, size=6_000)
    score = np.minimum(np.round(2 * rng.normal(38 - 8 * (t == "b") + sex, 5 + (t == "b"))) / 2, 48)
    rows = pd.DataFrame({"t": t, "sex": sex, "y": score})
    moved, goal = (rows[(t == level) & (sex == 0)] for level in "ba")
    answers = fit(rows, "t, sex -> y").counterfactual(moved[moved.y < 48], do="t = a").y
    assert answers.corr(moved.y, method="spearman") > 0.999
    assert answers.std() == pytest.approx(goal.y.std(), rel=0.1)


def test_a_tied_value_weighs_a_hidden_parent_by_its_probability():
    rows = working_hours()
    law = ni.fit("t -> y", rows).distribution({"y": 40}, targets="t", do={})
    assert law.probability("t == 1") == pytest.approx(rows.t[rows.y == 40].mean(), abs=0.02)


def test_a_positive_column_is_not_rounded_to_zero():
    t, e = np.random.default_rng(0).normal(size=(2, 2_000))
    rows = pd.DataFrame({"t": t, "y": np.maximum(np.round(np.exp(2.3 + t / 3 + e / 2)), 1)})
    assert fit(rows).distribution(rows, do="t = -9").quantile(0).min() == 1


@pytest.mark.parametrize("backend", ["flows", "linear"])
def test_a_new_row_past_an_inferred_top_code_is_answered_and_counted(backend):
    t, e = np.random.default_rng(0).normal(size=(2, 2_000))
    model = fit(pd.DataFrame({"t": t, "y": np.minimum(40 + 6 * t + 8 * e, 66)}), backend=backend)
    new = pd.DataFrame({"t": 1.0, "y": [66, 72]})
    assert "at most 66" in str(model.mechanisms["y"]) and model.log_prob(new).y.min() > -40
    assert model.counterfactual(new, do="t = 1.1").y.to_numpy() == pytest.approx([66, 72])
    assert ni.outside(model, new, do="t = 1.1").tolist() == [False, True]


def test_a_heap_s_probability_is_not_set_against_a_linear_fit_s_density():
    t, e = np.random.default_rng(0).normal(size=(2, 600))
    rows = pd.DataFrame({"t": t, "y": np.where(abs(t + e) < 0.5, 0, t + e) / 1_000})
    assert ni.check("t -> y", rows).passed
