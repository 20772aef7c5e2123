"""Every way to declare a hidden confounder means the same."""

import math
import random
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import noiseid as ni

LAWS = "; e_X, e_Y ~ Normal(0, 1)"


@pytest.mark.parametrize("evidence", [["X"], ["X", "Y"], ["Y"], []])
@pytest.mark.parametrize("do", ["X = 1", "Y := 2*X + e_Y"])
def test_equations_with_a_confounder_get_the_plan_of_their_graph(evidence, do):
    scm = ni.SCM.parse("X := e_X; Y := X + e_Y; X <-> Y")
    stated, bare = (ni.plan(model, do=do, targets="Y", evidence=evidence) for model in (scm, scm.graph))
    assert (stated.noises, stated.prior) == (bare.noises, bare.prior)
    assert (stated.mechanisms, stated.columns) == (bare.mechanisms, bare.columns)
    assert ("X<->Y" in stated.noises) == bool(evidence)


def test_an_answer_holds_for_any_dependence_or_is_refused():
    scm = ni.SCM.parse("X := e_X; Y := X + e_Y; X <-> Y" + LAWS)
    assert scm.counterfactual({"X": 0, "Y": 2}, do="X = 1") == {"Y": 3}
    assert scm.distribution({}, do="X = 1").mean() == 1
    with pytest.raises(ni.NotIdentified, match=r"Y and X are confounded.*hidden='X'"):
        scm.distribution({"X": 0}, do="X = 1")


def test_evidence_below_a_hidden_sibling_is_not_set_aside_in_silence():
    scm = ni.SCM.parse("X := e_X; Y := e_Y; C := X + Normal(0, 1); X <-> Y" + LAWS)
    with pytest.raises(ni.NotIdentified, match="Y and X are confounded"):
        scm.distribution({"C": 5}, targets="Y")


@pytest.mark.parametrize(
    ("pairs", "message"), [([("X", "y")], "X <-> y.*Did you mean 'Y'"), (["XY"], "pairs"), ([("X",)], "pairs")]
)
def test_a_confounder_of_no_variables_is_refused(pairs, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        ni.SCM(nx.DiGraph([("X", "Y")], confounded=pairs))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("U ~ Bernoulli(1/2); X := U; Y := xor(X, U, Bernoulli(1/10))", math.log(0.9)),
        ("U ~ Bernoulli(1/2); X := xor(U, Bernoulli(1/5)); Y := xor(X, U)", math.log(0.8)),
        ("U ~ Bernoulli(1/2); A := U; X := A; Y := X - U + Normal(0, 1)", norm.logpdf(0)),
        ("U ~ Bernoulli(1/2); X := U; Y := X + U", -math.inf),
        ("U ~ Normal(0, 1); X := U; Y := X + U + Laplace(0, 1)", -2 - math.log(2)),
        ("U ~ Normal(0, 1); X := U + Normal(0, 1); Y := X + U + Normal(0, 1)", norm.logpdf(0, 1.5, math.sqrt(1.5))),
        ("U ~ Bernoulli(1/2); X := Bernoulli(1/2); A := U; Y := X*U", math.log(0.5)),
    ],
)
def test_log_prob_is_given_the_parents_though_they_share_its_noise(text, expected):
    scm = ni.SCM.parse(text)
    unit = {"A": 1, "X": 1, "Y": 0}
    unit = {name: unit[name] for name in scm.graph}
    assert scm.log_prob(unit)["Y"] == pytest.approx(expected)
    table = scm.log_prob(pd.DataFrame([unit, unit | {"Y": None}]))
    assert table.Y[0] == pytest.approx(expected) and np.isnan(table.Y[1])


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("X := e_X; Y := X + e_Y; X <-> Y" + LAWS, ni.NotIdentified),
        ("U ~ Normal(0, 1); X := U > 0; Y := X + U + Laplace(0, 1)", ni.Undecided),
    ],
)
def test_log_prob_refuses_where_it_cannot_allow_for_the_confounder(text, error):
    with pytest.raises(error, match="Y"):
        ni.SCM.parse(text).log_prob({"X": 1, "Y": 0})


@pytest.mark.parametrize("seed", range(40))
def test_projecting_latent_variables_out_keeps_every_d_separation(seed):
    rng = random.Random(seed)
    names = list("ABCDEFG")
    graph = nx.empty_graph(names, nx.DiGraph)
    graph.add_edges_from(pair for pair in combinations(names, 2) if rng.random() < 0.35)
    latent = rng.sample(names, 3)
    nx.set_node_attributes(graph, dict.fromkeys(latent, True), "latent")
    projection = ni.SCM(graph).projection

    seen = [name for name in names if name not in latent]
    projected = nx.empty_graph(seen, nx.DiGraph)
    projected.add_edges_from((parent, name) for name in seen for parent in projection.model.parents[name])
    projected.add_edges_from((pair, name) for pair in projection.confounded for name in pair)
    for a, b in combinations(seen, 2):
        rest = [name for name in seen if name not in (a, b)]
        for given in [], rest[:1], rest[1:], rest:
            assert nx.is_d_separator(graph, a, b, set(given)) == nx.is_d_separator(projected, a, b, set(given))
