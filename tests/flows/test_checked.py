"""A fit is checked before it is used, every row counts, and a far noise is carried safely."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import noiseid as ni
from noiseid.fitting.backends import find
from noiseid.fitting.conditioner import Conditioner, Fitted
from noiseid.fitting.encoding import encode
from noiseid.fitting.normal import log_normal
from noiseid.fitting.safeguards.calibration import Calibrated
from noiseid.fitting.safeguards.soundness import fault
from noiseid.fitting.scalar import ScalarBackend
from noiseid.model.kind import Kind
from noiseid.model.mechanism import Training

pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")

X, W, E = np.random.default_rng(0).normal(size=(3, 2_000))


def fit(rows, **options):
    return ni.fit([(name, "y") for name in rows if name != "y"], rows, do=[rows.columns[0]], **options)


@dataclass(frozen=True)
class Line(Fitted):
    """y = 2x + e, with one flaw or none."""

    flaw: str = ""

    def predict(self, inputs):
        return 2 * inputs["x"] + inputs[self.noise] * (-1 if self.flaw == "falls" else 1)

    def abduct(self, value, inputs):
        noise = (value - 2 * inputs["x"]) * (-1 if self.flaw == "falls" else 1)
        return noise * (inputs["x"] > 0) if self.flaw == "back" else noise

    def log_prob(self, value, inputs):
        return log_normal(value - 2 * inputs["x"]) + (self.flaw == "density")


def line(training, flaw):
    return Line(training.noise, Conditioner(encode(training.parents, training.kinds), {}), flaw)


@pytest.mark.parametrize("flaw", ["back", "falls", "density"])
def test_a_fit_whose_arithmetic_fails_gives_way_to_a_simpler_one(flaw):
    training = Training("y", "e_y", 2 * X + E, {"x": X}, {"x": Kind(), "y": Kind()})
    assert fault(line(training, ""), training) is None
    assert flaw in fault(line(training, flaw), training)
    rows = pd.DataFrame({"x": X, "y": 2 * X + E})
    model = fit(rows, backend=ScalarBackend("flawed", lambda training: line(training, flaw), None))
    assert (model.counterfactual(rows, do="x <- x + 1").y - rows.y).to_numpy() == pytest.approx(2, abs=0.06)
    assert model.log_prob(rows).y.mean() == pytest.approx(-1.42, abs=0.04)


def test_noise_of_another_shape_in_one_level_gets_its_own_law():
    level = np.random.default_rng(1).choice(["a", "b", "c"], len(X))

    def outcome(level):
        return X + np.where(level == "c", np.tanh(6 * E) + E / 5, E)

    rows = pd.DataFrame({"g": level, "x": X, "y": outcome(level)})
    model = fit(rows, backend=ScalarBackend("normal", find("affine")._fit_flow, None))
    assert "quantiles by g" in str(model.mechanisms["y"])
    miss = model.counterfactual(rows, do="g = c").y - outcome(np.full(len(X), "c"))
    assert np.sqrt(np.mean(miss**2)) < 0.15


def test_a_right_fit_is_seldom_amended():
    amended = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"t": rng.integers(2, size=500), "x": rng.normal(size=500)})
        amended += "quantiles" in str(fit(rows.assign(y=rows.t + rows.x + rng.normal(size=500))).mechanisms["y"])
    assert amended <= 4


def trial(seed, chance):
    rng = np.random.default_rng(seed)
    t, age = rng.integers(2, size=5_000), rng.uniform(20, 80, 5_000)
    stay = (rng.random(5_000) < chance(t, age)) * rng.normal(52_000, 4_000, 5_000)
    return pd.DataFrame({"t": t, "age": age, "y": 2_000 + 20 * age + 200 * t + rng.normal(0, 300, 5_000) + stay})


@pytest.mark.parametrize("backend", ["flows", "affine", "linear"])
@pytest.mark.parametrize("seed", range(3))
def test_rare_large_values_count_in_the_mean_effect(seed, backend):
    rows = trial(seed, lambda t, age: np.where(t, 0.002, 0.02))
    effect = fit(rows, backend=backend).effect(rows, do="t = 1", versus="t = 0").mean().mean()
    assert effect == pytest.approx(rows.y[rows.t == 1].mean() - rows.y[rows.t == 0].mean(), abs=100)


@pytest.mark.parametrize("backend", ["flows", "linear"])
def test_they_count_in_the_effect_of_a_continuous_cause_too(backend):
    rows = trial(0, lambda t, age: (80 - age) / 1_500)
    effect = fit(rows, backend=backend).effect(rows, do="age = 70", versus="age = 30").mean().mean()
    assert effect == pytest.approx(40 * np.polyfit(rows.age, rows.y, 1)[0], abs=350)  # the truth is -587


def test_a_rare_top_coded_gain_does_not_explode():
    rng = np.random.default_rng(0)
    rich = rng.random(5_000) < 0.25
    gain = np.minimum(np.round(rng.lognormal(np.where(rich, 9.3, 8), np.where(rich, 1.1, 0.6))), 99_999)
    rows = pd.DataFrame({"rich": rich, "y": gain * (rng.random(5_000) < np.where(rich, 0.2, 0.04))})
    means = fit(rows).distribution(rows[~rich], do={"rich": True}).mean()
    assert means.mean() == pytest.approx(rows.y[rich].mean(), rel=0.15) and means.max() <= 99_999


@pytest.mark.parametrize("y", [np.exp(X + E / 4), np.exp(X) * E, (X + E / 4) ** 3])
def test_an_excess_beyond_the_data_is_carried_as_it_is(y):
    model = fit(pd.DataFrame({"x": X, "y": y}))
    answers = model.counterfactual({"x": [-1.5, -1.5], "y": [50.0, 150]}, do="x = 1.5")["y"]
    assert answers[1] - answers[0] == pytest.approx(100) and answers[0] < 50 + np.ptp(y)


@pytest.mark.parametrize(
    "equation",
    [
        lambda x: 2 * x + E,
        lambda x: np.exp(x / 2 + E / 5),
        lambda x: x * x + E,
        lambda x: x * W + E / 3,
        lambda x: 2 * x + np.sin(2 * W) + E / 3,
        lambda x: np.exp(x / 2 + np.sin(2 * W) / 2 + E / 10),
    ],
)
@pytest.mark.parametrize("far", [5.0, 8.0])
def test_a_trend_continues_beyond_the_data(equation, far):
    rows = pd.DataFrame({"x": X, "w": W, "y": equation(X)})
    truth = equation(np.full(len(X), far))
    miss = fit(rows).counterfactual(rows, do={"x": far}).y - truth
    assert np.sqrt(np.mean(miss**2) / np.mean(truth**2)) < 0.08


def test_a_line_continues_into_a_corner_that_no_row_had():
    w = X + W / 5
    rows = pd.DataFrame({"x": X, "w": w, "y": 5 * (X - w) + E / 10})
    assert fit(rows).counterfactual(rows, do="x = 2").y.to_numpy() == pytest.approx(5 * (2 - w) + E / 10, abs=0.25)


@pytest.mark.parametrize("seed", range(4))
def test_a_flexible_fit_stays_near_the_range_in_such_a_corner(seed):
    x, w, e = np.random.default_rng(seed).normal(size=(3, 300))
    w = x + w / 2
    rows = pd.DataFrame({"x": x, "w": w, "y": np.exp(2 * np.tanh(x * w) + e / 5)})
    model = fit(rows)
    for value in -1.3, 1.3:
        assert model.counterfactual(rows, do={"x": value}).y.max() < 1.5 * rows.y.max()


def test_a_new_row_just_past_a_learnt_bound_is_merely_unlikely():
    rows = pd.DataFrame({"x": X, "y": 10 + 5 / (1 + np.exp(-3 * X - 2 * E))})
    new = pd.DataFrame({"x": 0.0, "y": [9.99, 15.01, 15.3]})
    assert fit(rows).log_prob(new).y.min() > -40


@pytest.mark.parametrize("rows", [30, 100, 200])
@pytest.mark.parametrize("copies", [lambda n: 10, lambda n: np.random.default_rng(0).geometric(0.15, n)])
def test_copies_of_rows_are_no_evidence_for_structure(rows, copies):
    once = pd.DataFrame({"x": X[:rows], "y": (2 * X + E)[:rows]})
    joined = once.loc[once.index.repeat(copies(rows))].sample(frac=1, random_state=0)
    one, many = (fit(each).counterfactual(once, do="x <- x + 1").y.to_numpy() for each in (once, joined))
    assert many == pytest.approx(one, abs=0.01)


def test_nor_do_they_narrow_an_interval():
    once = pd.DataFrame({"x": X[:200], "y": (2 * X + E)[:200]})
    widths = []
    for rows in once, once.loc[once.index.repeat(10)]:
        effects = ni.intervals(fit(rows), once, data=rows, do="x <- x + 1").effects
        widths.append((effects.high - effects.low).item())
    assert widths[1] == pytest.approx(widths[0], rel=0.4)


def test_the_ties_of_discrete_data_still_count():
    rng = np.random.default_rng(0)
    x = rng.integers(40, size=20_000)
    rows = pd.DataFrame({"x": x, "y": rng.random(len(x)) < 0.02 + x / 400})
    assert np.exp(fit(rows).log_prob({"x": 20, "y": 1})["y"]) == pytest.approx(0.07, abs=0.01)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_calibrated_mechanism_is_sound(ordered):
    training = Training("y", "e_y", 2 * X + E, {"x": np.sign(X)}, {"x": Kind(), "y": Kind()})
    knots, heights = np.array([-9.0, -1, 0.5, 9]), np.array([[-5, -2, 1, 7], [-12, 0, 0.1, 3]])
    assert (
        fault(Calibrated(line(training, ""), "x", [-1.0, 2.0][: 1 + ordered], ordered, knots, heights), training)
        is None
    )


@pytest.mark.parametrize("parents", [["g"], ["g", "x"]])
def test_a_stray_value_is_handed_to_no_other_unit(parents):
    rows = pd.DataFrame({"g": np.random.default_rng(1).choice(list("abcd"), len(X)), "x": X, "y": 170 + 3 * X + 5 * E})
    rows.loc[0, ["g", "y"]] = "a", 17_000
    answers = fit(rows[[*parents, "y"]]).counterfactual(rows[1:], do="g = a")
    assert (answers.y - rows.y[1:]).abs().max() < 8


def test_independent_parents_add_up_beyond_the_range():
    t = 1.0 * (W > 1.65)

    def outcome(t):
        return np.exp(3 + 0.6 * X + 0.1 * X**2 + t + E / 5)

    rows = pd.DataFrame({"t": t, "x": X, "y": outcome(t)})
    assert fit(rows).counterfactual(rows, do="t = 1").y.to_numpy() == pytest.approx(outcome(1), rel=0.15)


def test_an_answer_that_may_be_cut_short_counts_as_outside():
    def outcome(x):
        return np.exp(x + np.exp(W / 3) * E / 3)

    rows = pd.DataFrame({"x": X, "w": W, "y": outcome(X)})
    law = fit(rows).distribution(rows, do={"x": X.max()})
    short = law.value() < 0.8 * outcome(X.max())
    assert short.any() and law.outside[short].all()


def test_an_edge_that_the_parents_explain_is_no_ceiling():
    x = np.random.default_rng(0).integers(11, size=len(E))
    model = fit(pd.DataFrame({"x": x, "y": np.round(100 + 5 * x + 0.4 * E)}))
    assert model.counterfactual({"x": 10, "y": 150}, do="x = 20")["y"] == pytest.approx(200, abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_an_exact_rule_with_exceptions_has_no_absurd_quantile(seed):
    rng = np.random.default_rng(seed)
    x, w, smoker = X[:900], W[:900], rng.random(900) < 0.2
    extra = (rng.random(900) < 0.1) * rng.uniform(5, 25, 900)
    rows = pd.DataFrame({"x": x, "w": w, "s": smoker, "y": 10 + 3 * x + smoker * (14 + 19 * (w > 0)) + extra})
    law = fit(rows).distribution(rows.drop(columns="y"), do={}, targets="y", hidden="y")
    assert law.quantile(0.99).max() < 3 * rows.y.max()
    assert abs(law.quantile(0.5) - (rows.y - extra))[smoker].mean() < 2.5  # the step in w is 19
