import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import noiseid as ni


def model(equation):
    return ni.SCM.parse(f"X := Uniform(1, 2); Y := {equation}; e_Y ~ Normal(0, 1)")


@pytest.mark.parametrize(
    "equation",
    [
        "X*e_Y^3", "e_Y^5 + X*e_Y", "softplus(X + e_Y) + e_Y/5", "191*sigmoid(X + e_Y) + 64", "2^(X*e_Y)",
        "X/(1 + exp(e_Y))", "tanh(e_Y/X)", "softplus(X*e_Y - 20)", "X*e_Y if e_Y > 0 else e_Y/X",
        "exp(e_Y)^1.37 + X*exp(e_Y)", "1e12*X*e_Y", "1e-12*X*e_Y",
    ],
)  # fmt: skip
def test_a_one_to_one_equation_gives_its_noise_back(equation):
    scm, rng = model(equation), np.random.default_rng(0)
    x, noise, predict = rng.uniform(1, 2, 50), rng.normal(size=50), scm.mechanisms["Y"].predict
    rows = pd.DataFrame({"X": x, "Y": predict({"X": x, "e_Y": noise})})
    assert scm.abduct(rows).Y.to_numpy() == pytest.approx(noise, rel=1e-7)
    truth = predict({"X": np.full(50, 1.5), "e_Y": noise})
    assert scm.counterfactual(rows, do="X = 1.5").Y.to_numpy() == pytest.approx(truth, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("equation", "y", "answer"),
    [("e_Y^5 + e_Y + X", 35, 36), ("X*e_Y^3", -8, -16), ("2^(X + e_Y)", 8, 16), ("floor(X + e_Y)", 1, 2)],
)
def test_exact_evidence_gives_an_exact_root(equation, y, answer):
    result = model(equation).counterfactual({"X": 1, "Y": y}, do="X = 2")["Y"]
    assert result == answer and type(result) is int


@pytest.mark.parametrize(
    ("equation", "y"), [("X*sqrt(e_Y)", -2), ("tanh(X + e_Y)", 2), ("(X + e_Y)^2", -1), ("X + e_Y > 0", 0.5)]
)
def test_a_false_root_is_no_root(equation, y):
    with pytest.raises(ni.NoiseIdError, match="impossible"):
        model(equation).counterfactual({"X": 1, "Y": y}, do="X = 2")


@pytest.mark.parametrize(
    ("equation", "y", "mean"),
    [
        ("(X + e_Y)^2", 1, 4 / (1 + math.exp(-2))),
        ("Abs(X + e_Y)", 1, 2 / (1 + math.exp(-2))),
        ("e_Y^2 + X*e_Y", 2, 3 / (1 + math.exp(-1.5))),
        ("X + e_Y > 0", 0, 1 - stats.norm.cdf(-2) / stats.norm.cdf(-1)),
        ("X - 60 + e_Y/100 > 0", 1, 1),
    ],
)
def test_many_to_one_equations_have_exact_laws(equation, y, mean):
    law = model(equation).distribution({"X": 1, "Y": y}, do="X = 2")
    assert law.exact and law.mean() == pytest.approx(mean, abs=1e-12)


def test_censoring():
    scm = model("Max(0, X + e_Y)")
    assert scm.counterfactual({"X": 1, "Y": 0}, do="X = 0") == {"Y": 0}
    mean = integrate.quad(lambda e: (2 + e) * stats.norm.pdf(e), -2, -1)[0] / stats.norm.cdf(-1)
    assert scm.distribution({"X": 1, "Y": 0}, do="X = 2").mean() == pytest.approx(mean, abs=1e-3)


def test_log_prob_sums_over_roots_and_tells_atoms_from_densities():
    rows = pd.DataFrame({"X": 1.0, "Y": [0, 4.0]})
    assert model("Max(0, X + e_Y)").log_prob(rows).Y.tolist() == pytest.approx(
        [stats.norm.logcdf(-1), stats.norm.logpdf(3)]
    )
    assert model("(X + e_Y)^2").log_prob(rows).Y[1] == pytest.approx(stats.ncx2.logpdf(4, 1, 1))
    assert ni.SCM.parse("X; Y := Gamma(X + 1, 2)").log_prob(rows).Y[1] == pytest.approx(
        stats.gamma.logpdf(4, 2, scale=2)
    )


def test_a_law_with_variable_arguments_shows_its_noise_as_a_rank():
    assert ni.SCM.parse("X; Y := Normal(2*X, 3)").abduct({"X": 1, "Y": 5})["Y"] == pytest.approx(stats.norm.cdf(1))
