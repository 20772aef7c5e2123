"""The mechanisms that all backends share. Tolerances are about three standard errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import noiseid as ni
from noiseid.fitting.scalar import ScalarBackend
from noiseid.model.kind import Kind
from noiseid_regression import linear

ROWS = 10_000
FLEXIBLE = ScalarBackend("flexible", linear.fit_equation, linear.load_equation)
RNG = np.random.default_rng(0)
X, E, F = RNG.normal(size=(3, ROWS))
COIN, U = RNG.integers(2, size=ROWS), RNG.random(ROWS)


def fit(x, y, kind=None, backend="linear"):
    return ni.fit([("X", "Y")], pd.DataFrame({"X": x, "Y": y}), ["X"], backend=backend, kinds=kind and {"Y": kind})


def mean_log_prob(model, x, y):
    return model.log_prob(pd.DataFrame({"X": x, "Y": y})).Y.mean()


@pytest.mark.parametrize(("x", "y", "chance"), [(0, 0, 1 / 2), (1, 1, 1 / 3)])
def test_a_binary_variable_keeps_its_threshold_position(x, y, chance):
    law = fit(COIN, (U < 0.2 + 0.4 * COIN).astype(int)).distribution({"X": x, "Y": y}, do={"X": 1 - x})
    assert law.exact
    assert law.probability({"Y": 1}) == pytest.approx(chance, abs=0.035)


@pytest.mark.parametrize(("kind", "chances"), [("categorical", (0, 10 / 13, 3 / 13)), ("ordered", (0, 0, 1))])
def test_three_classes_move_as_their_kind_says(kind, chances):
    y = np.array(["a", "b", "c"])[(U > 0.5 - 0.3 * COIN).astype(int) + (U > 0.8 - 0.3 * COIN)]
    law = fit(COIN, y, Kind(kind, ("a", "b", "c"))).distribution({"X": 0, "Y": "b"}, do={"X": 1}, draws=4_000)
    assert [law.probability({"Y": level}) for level in "abc"] == pytest.approx(chances, abs=0.06)


def test_a_count_has_the_poisson_s_likelihood_and_no_last_level():
    y = stats.poisson.ppf(U, np.exp(1 + X / 2))
    model = fit(X, y, "count", FLEXIBLE)
    assert mean_log_prob(model, X, y) == pytest.approx(stats.poisson.logpmf(y, np.exp(1 + X / 2)).mean(), abs=0.01)
    far = model.mechanisms["Y"].predict({"X": np.array([3.0, -3]), "e_Y": np.array([6.0, -6])})
    assert far[0] > y.max() and far[0] % 1 == 0 and far[1] == 0


def test_a_declared_level_that_no_row_shows_is_rare_but_possible():
    model = fit(X, 1 + (X + E > 0) + 2 * (X + E > 1), Kind("ordered", (0, 1, 2, 3, 4, 5)))
    chances = np.exp(model.mechanisms["Y"].log_prob(np.arange(6.0), {"X": np.zeros(6)}))
    assert chances.sum() == pytest.approx(1)
    assert all(0 < chances[level] < 1e-3 for level in (0, 3, 5))


@pytest.mark.parametrize("levels", [2, 3])
def test_scores_bend_only_in_a_flexible_backend(levels):
    scores = np.array([0 * X, 1.5 * X**2 - 1, X])[:levels]
    y = np.array(["a", "b", "c"])[(scores + RNG.gumbel(size=scores.shape)).argmax(axis=0)]
    best = (scores - np.logaddexp.reduce(scores))[np.searchsorted(["a", "b", "c"], y), np.arange(ROWS)].mean()
    assert mean_log_prob(fit(X, y, backend=FLEXIBLE), X, y) == pytest.approx(best, abs=0.003)
    assert mean_log_prob(fit(X, y), X, y) < best - 0.05


def test_a_level_that_a_parent_decides_has_a_finite_fit():
    model = fit(X, X > 0, backend=FLEXIBLE)
    assert -0.02 < mean_log_prob(model, X, X > 0) < 0
    assert list(model.mechanisms["Y"].predict({"X": np.array([-50.0, 50]), "e_Y": np.zeros(2)})) == [0, 1]


def test_a_censored_variable_moves_as_its_latent_value():
    model = fit(X, np.maximum(0, X + E))
    assert model.counterfactual({"X": 0.0, "Y": 1.0}, do={"X": 1.0})["Y"] == pytest.approx(2, abs=0.04)
    assert model.counterfactual({"X": 0.0, "Y": 1.0}, do={"X": -2.0})["Y"] == 0
    law = model.distribution({"X": 0.0, "Y": 0.0}, do={"X": 1.0})
    assert law.probability("Y == 0") == pytest.approx(stats.norm.cdf(-1) / 0.5, abs=0.03)


def test_zero_earnings_have_a_probability_of_their_own(tmp_path):
    y = (X + E > -0.5) * np.exp(3 - 0.3 * X + 0.2 * F)
    model = fit(X, y)
    rank = stats.norm.sf(0.5) + stats.norm.cdf(0.5) / 2  # of the median earner at X = 0
    within = (rank - stats.norm.sf(1.5)) / stats.norm.cdf(1.5)
    answer = model.counterfactual({"X": 0.0, "Y": np.exp(3)}, do={"X": 1.0})["Y"]
    assert answer == pytest.approx(np.exp(2.7 + 0.2 * stats.norm.ppf(within)), rel=0.02)
    model.save(tmp_path / "model.nid")
    assert mean_log_prob(ni.read(tmp_path / "model.nid"), X, y) == mean_log_prob(model, X, y)


def test_a_stray_value_does_not_spoil_a_point_mass():
    model = fit(X, np.r_[1e9, np.maximum(0, X + E)[1:]])
    assert model.counterfactual({"X": 0.0, "Y": 1.0}, do={"X": 1.0})["Y"] == pytest.approx(2, abs=0.04)


def test_rows_that_repeat_get_the_same_scores_as_alone():
    y = np.array(["a", "b", "c"], object)[np.digitize(X + E, [-1, 1])]
    mechanism = fit(X, y).mechanisms["Y"]
    repeated = mechanism.log_prob(y[:100].repeat(50), {"X": X[:100].repeat(50)})
    assert repeated == pytest.approx(mechanism.log_prob(y[:100], {"X": X[:100]}).repeat(50))


def test_a_bound_that_no_row_reaches_is_not_called_a_point_mass():
    model = fit(X, (X + E > -0.5) * np.exp(3 - 0.3 * X + 0.2 * F), Kind(low=0, high=1_000))
    assert str(model.mechanisms["Y"]).startswith("a point mass at 0 (")
