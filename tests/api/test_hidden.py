"""Fitting where variables are discrete, blank, latent or confounded."""

import numpy as np
import pandas as pd
import pytest

import noiseid as ni

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")
NORMAL = "; e_X, e_H, e_Y, e_Z ~ Normal(0, 1)"


def sample(text, n=4_000):
    return ni.SCM.parse(text + NORMAL).sample(n, seed=0)


def test_a_latent_mediator_is_projected_out():
    rows = sample("latent H; X := e_X; H := 2*X + e_H; Y := 3*H + e_Y")
    model = ni.fit(ni.SCM.parse("latent H; X -> H -> Y"), rows, do="X")
    law = model.distribution(rows, do="X <- X + 1")
    assert (law.value() - rows.Y).mean() == pytest.approx(6, abs=0.15) and "latent H" in law.assumptions[0]
    with pytest.raises(ni.NoiseIdError, match="H is latent"):
        model.counterfactual(rows, do="H = 1")


@pytest.mark.parametrize("graph", ["latent H; H -> X, Y; X -> Y", "X -> Y; X <-> Y", "X -> Z -> Y; X <-> Y"])
def test_a_variable_confounded_with_an_ancestor_is_not_fitted(graph):
    rows = sample("X := e_X; Z := e_Z; Y := e_Y", 100)
    for form in ni.SCM.parse(graph), ni.SCM.parse(graph).graph:
        with pytest.raises(ni.NoiseIdError, match=r"fit Y.*ancestor X"):
            ni.fit(form, rows, do="X", targets="Y")


def test_confounded_siblings_are_fitted_only_if_their_noise_is_certain():
    rows, graph = sample("X := e_X; Y := X + e_H + e_Y; Z := e_H + e_Z - X"), ni.SCM.parse("X -> Y, Z; Y <-> Z")
    model = ni.fit(graph, rows, do="X")
    assert (model.counterfactual(rows, do="X <- X + 1") - rows[["Y", "Z"]]).mean().tolist() == pytest.approx(
        [1, -1], abs=0.1
    )
    with pytest.raises(ni.NoiseIdError, match="Y and Z are confounded"):
        model.distribution({"X": 0, "Z": 3}, do="X = 1", targets="Y")
    with pytest.raises(ni.NoiseIdError, match="Y and Z are confounded"):
        ni.fit(graph, rows > 0, do="X")


@pytest.mark.parametrize("backend", ["flows", "linear"])
def test_a_yes_no_outcome(backend):
    rows = sample("X := Bernoulli(1/2); Y := Bernoulli(0.2 + 0.4*X)", 20_000).astype(int)
    model = ni.fit([("X", "Y")], rows, do="X", backend=backend)
    law = model.distribution({"X": 0, "Y": 0}, do="X = 1")
    assert law.exact and law.probabilities() == pytest.approx({0: 1 / 2, 1: 1 / 2}, abs=0.02)
    assert model.distribution({"X": 1, "Y": 1}, do="X = 0").mean() == pytest.approx(1 / 3, abs=0.02)
    assert model.counterfactual({"X": 0, "Y": 1}, do="X = 1") == {"Y": 1}


@pytest.mark.parametrize("backend", ["flows", "linear"])
@pytest.mark.parametrize(("kinds", "expected"), [(None, [0, 10 / 13, 3 / 13]), ({"Y": list("abc")}, [0, 0, 1])])
def test_three_classes(backend, kinds, expected):
    rows = pd.DataFrame({"X": np.repeat([0, 1], 10_000), "Y": list("aaaaabbbcc" * 1_000 + "aabbbccccc" * 1_000)})
    model = ni.fit([("X", "Y")], rows, do="X", kinds=kinds, backend=backend)
    law = model.distribution({"X": 0, "Y": "b"}, do="X = 1")
    assert list(law.probabilities().values()) == pytest.approx(expected, abs=0.02)
    assert model.counterfactual(rows[:100], do="X = 0").Y.equals(rows.Y[:100])


@pytest.mark.parametrize("backend", ["flows", "linear"])
def test_blanks_in_training_and_in_the_query(backend):
    rows = sample("X := e_X; H := 2*X + e_H; Y := X + 3*H + e_Y", 1_000)
    rows.loc[:199, "Y"] = np.nan
    model = ni.fit([("X", "H"), ("X", "Y"), ("H", "Y")], rows, do="X", backend=backend)
    assert "fitted on 1,000 rows" in str(model) and "fitted on 800 rows" in str(model)
    law = model.distribution({"X": 1, "Y": 12}, do="H = 0")
    assert (law.mean(), law.var()) == pytest.approx((1.5, 0.9), abs=0.25) and law.exact == (backend == "linear")
