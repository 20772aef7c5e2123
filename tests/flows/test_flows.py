"""The default backend on known mechanisms. Errors are in units of the variable's spread."""

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import noiseid as ni
from noiseid.cli.demo import DATA
from noiseid.model.kind import Kind

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")

ROWS = 2_000
RNG = np.random.default_rng(0)
X, W, E = RNG.normal(size=(3, ROWS))
T2, SIDE, GAMMA = RNG.standard_t(2, ROWS), RNG.choice([-2, 2], ROWS), RNG.gamma(2, 1, ROWS)


def fresh():
    return np.random.default_rng(1)


def fit(y, kind=None, x=X, parents=None, **options):
    data = pd.DataFrame({"X": x, **({"W": W} if parents is None else parents), "Y": y})
    graph = [(name, "Y") for name in data.columns[:-1]]
    return ni.fit(graph, data, do=["X"], kinds=kind and {"Y": kind}, **options), data


def error(equation, **options):
    """Of the answers to halving X."""
    model, data = fit(equation(X), **options)
    miss = model.counterfactual(data, do={"X": X / 2}).Y - equation(X / 2)
    return np.sqrt(np.mean(miss**2)) / np.subtract(*np.quantile(data.Y, [0.84, 0.16])) * 2, model.mechanisms["Y"]


@pytest.mark.parametrize(
    ("equation", "chosen", "most"),
    [
        (lambda x: x + W + E, "flow: location linear in W and X; normal noise", 0.02),
        (lambda x: np.exp(x / 2 + E / 3), "flow on the logarithm: location linear in W and X; normal noise", 0.02),
        (lambda x: x + T2, "flow: location linear in W and X; skew and tails", 0.02),
        (lambda x: x * W + E, "flow: location linear in W, X and W*X; normal noise", 0.02),
        (lambda x: x + np.exp(x / 2) * E, "; scale linear in X; normal noise", 0.03),
        (lambda x: np.sin(2 * x) + E / 3, "curved in X; normal noise", 0.07),
        (lambda x: 4 * expit(2 * x + 2 * W) + E / 4, "curved in their index", 0.03),
        (lambda x: 3 * np.tanh(2 * x + W) * np.tanh(2 * W - x) + E / 4, "a network of W and X", 0.06),
        (lambda x: (x + W + E / 2) ** 3, "flow: warp; location linear in W and X; normal noise", 0.3),
        (lambda x: 64 + 191 * expit(x + E / 2), "learnt bounds", 0.02),
        (lambda x: x + SIDE + 0.3 * E, "rational quadratic spline", 0.01),
    ],
)
def test_the_structure_is_as_simple_as_the_data_allow(equation, chosen, most):
    found, mechanism = error(equation)
    assert chosen in str(mechanism)
    assert found < most


def test_few_of_many_parents_bend():
    idle = {f"V{i}": column for i, column in enumerate(fresh().normal(size=(28, ROWS)))}
    assert error(lambda x: np.tanh(2 * x) * W + E / 2, parents={"W": W, **idle})[0] < 0.08


def test_an_interaction_of_three_is_found():
    third = fresh().normal(size=ROWS)
    assert error(lambda x: x * W * third + E / 2, parents={"W": W, "V": third})[0] < 0.2


def test_cauchy_noise_is_not_mistaken_for_a_warp():
    noise = fresh().standard_cauchy(ROWS)
    assert error(lambda x: x + noise)[0] < 0.02


def test_a_weak_cause_has_its_least_squares_effect():
    y = 0.01 * X + W + E
    model, data = fit(y)
    slope = np.linalg.lstsq(np.c_[X, W, X**0], y)[0][0]
    assert (model.counterfactual(data, do={"X": X + 50}).Y - y).to_numpy() == pytest.approx(50 * slope, rel=1e-3)


@pytest.mark.parametrize("backend", ["flows", "quadratic-spline", "linear-spline"])
def test_two_sharp_modes_have_nearly_their_true_density(backend):
    model, data = fit(X + SIDE + 0.3 * E, backend=backend)
    unseen = data.assign(Y=X + SIDE + 0.3 * fresh().normal(size=ROWS))
    assert model.log_prob(unseen).Y.mean() == pytest.approx(-0.908, abs=0.06)


def test_the_affine_flow_keeps_its_noise_normal():
    model, data = fit(X + SIDE + 0.3 * E, backend="affine")
    assert model.log_prob(data).Y.mean() == pytest.approx(-2.12, abs=0.02)


@pytest.mark.parametrize("noise", [T2, E])
@pytest.mark.parametrize("stray", [1e4, 1e12])
def test_a_stray_value_changes_nothing(noise, stray):
    model, data = fit(np.r_[stray, (X + noise)[1:]])
    assert (model.counterfactual(data, do={"X": X + 1}).Y - data.Y).to_numpy() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(("size", "offset"), [(1e-9, 0), (1e12, 0), (1, -1e9)])
def test_units_do_not_matter(size, offset):
    usual = error(lambda x: np.sin(x) + W + E)[0]
    found = error(lambda x: offset + size * (np.sin(x) + W + E), parents={"W": W / size + offset})[0]
    assert found == pytest.approx(usual, rel=0.01)


def test_an_exact_relation_is_fitted_exactly():
    assert error(lambda x: 2 * x + x * W)[0] < 1e-6


@pytest.mark.parametrize("rows", [5, 20])
def test_a_few_rows_get_a_line(rows):
    model, _ = fit((X + E)[:rows], x=X[:rows], parents={})
    assert str(model.mechanisms["Y"]) == "flow: location linear in X; normal noise"


def test_a_parent_with_many_levels():
    level, effects = fresh().integers(150, size=ROWS), fresh().normal(size=150)
    assert error(lambda x: x + 3 * effects[level] + E, parents={"G": level.astype(str)})[0] < 0.02


@pytest.mark.parametrize(
    ("y", "kind", "low", "high"),
    [
        (np.exp(X + E), None, 0, np.inf),
        (np.logaddexp(0, X) + GAMMA, None, 0, np.inf),
        (50 + X + E, Kind(low=0, high=100), 0, 100),
    ],
)
def test_answers_stay_within_bounds(y, kind, low, high):
    model, data = fit(y, kind)
    answers = pd.concat([model.counterfactual(data, do={"X": far}).Y for far in (-100, -5, 100)])
    assert low < answers.min() and answers.max() < high


def test_a_line_that_happens_to_be_positive_extrapolates():
    model, data = fit(50 + 2 * X + E)
    assert model.counterfactual(data, do={"X": -100}).Y.mean() == pytest.approx(-150, abs=6)


def test_heaps_get_their_own_probability_and_no_more():
    """Half of the values are rounded to a multiple of 12, as months are."""
    exact = np.exp(3 + 0.3 * X + 0.4 * E)
    model, data = fit(np.where(W > 0, 12 * np.ceil(exact / 12), np.ceil(exact)), parents={})
    for value in 22, 24, 25, 36:
        chance = np.exp(model.log_prob(data.assign(Y=value)).Y).mean()
        assert chance == pytest.approx(np.mean(value == data.Y), abs=0.01)


def test_german_credit_is_no_worse_than_log_linear():
    table = pd.read_csv(DATA)
    train, test = table[:800], table[800:]
    model = ni.fit("sex, age -> amount -> duration", train, do=["sex"])
    linear = ni.fit("sex, age -> amount -> duration", train, do=["sex"], backend="linear")
    blurred = test.assign(duration=test.duration + fresh().uniform(-0.5, 0.5, len(test)))
    assert model.log_prob(blurred).mean().sum() > linear.log_prob(blurred).mean().sum() - 0.01


def test_a_structure_chosen_on_a_sample_is_finished_on_all_rows():
    x, e = fresh().normal(size=(2, 40_000))
    x.sort()
    model, data = fit(x**2 + e, x=x, parents={})
    assert np.sqrt(np.mean((model.abduct(data).iloc[:, 0] - e) ** 2)) < 0.02


def test_a_cause_too_rare_for_the_sample_keeps_its_effect():
    x, e = np.arange(100_000) < 4, fresh().normal(size=100_000)
    model, _ = fit(30 * x + e, x=x.astype(int), parents={})
    assert model.counterfactual({"X": 0, "Y": 0.0}, do={"X": 1})["Y"] == pytest.approx(30 + e[:4].mean(), abs=0.1)


def test_no_time_still_gives_the_line():
    assert "curved" not in str(fit(np.sin(2 * X) + E / 3, time_budget=1e-9)[0].mechanisms["Y"])


def test_the_caller_s_torch_settings_neither_matter_nor_change():
    usual, state, threads = error(lambda x: x + T2)[0], torch.get_rng_state(), torch.get_num_threads()
    with torch.inference_mode():
        assert error(lambda x: x + T2)[0] == usual
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_a_fit_depends_neither_on_the_others_nor_on_where_it_runs():
    distributed = pytest.importorskip("distributed")
    data = pd.DataFrame({"X": X, "W": np.round(9 * (X + W)), "Y": np.tanh(X) * W + E})
    graph = [("X", "W"), ("X", "Y"), ("W", "Y")]
    partial = ni.fit(graph, data, do=["W"]).log_prob(data).Y
    cluster = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(**cluster), joblib.parallel_config("dask"):
        assert ni.fit(graph[::-1], data).log_prob(data).Y.equals(partial)
