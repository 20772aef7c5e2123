"""Each likelihood's derivatives, carried to the weights, against finite differences of its own loss."""

from functools import partial

import numpy as np
import pytest

from noiseid.fitting.conditioner import LOCATION, NETWORK, Conditioner, SlotTerm
from noiseid.fitting.encoding import MAIN, ONE, Basis, Design, NumericParent
from noiseid_regression import censored, threshold
from noiseid_regression.optimiser import FitProblem, estimate_at

pytest.importorskip("nflows")

from noiseid_flows.chain import Chain

ROWS = 80
X, E = np.random.default_rng(0).normal(size=(2, ROWS))
PARENTS = (NumericParent.of("x", X),)
LINE = Basis("line", 0)
NETWORK_TERMS = {("hidden", ONE): (3, 1), ("hidden", LINE): (3, 1), ("location", NETWORK): (1, 3)}
INDEX_TERMS = {
    ("index", MAIN): (1, 2),
    ("location", Basis("curve", 1)): (1, 10),
    ("location", Basis("exponential", 1, 0)): (1, 2),
    ("scale", Basis("line", 1)): (1, 1),
}
SCALE = {("scale", ONE): (1, 1), ("scale", LINE): (1, 1)}
VALUES = X + E
CHAIN = Chain(VALUES.min(), VALUES.max())
CASES = {
    "binary": (partial(threshold._likelihood, np.zeros(0)), 1 * (VALUES > 0), {}),
    "ordered": (
        partial(threshold._likelihood, np.array([0.5, 1])),
        np.digitize(VALUES, [-1, 0, 1]),
        {("cuts", ONE): (2, 1)} | NETWORK_TERMS,
    ),
    "censored": (partial(censored._likelihood, np.array([-1.0, 1])), VALUES.clip(-1, 1), SCALE | NETWORK_TERMS),
    "warped flow": (CHAIN, VALUES, SCALE | {("bounds", ONE): (2, 1), ("warp", ONE): (3, 1), ("tails", ONE): (3, 1)}),
    "quadratic spline": (CHAIN, VALUES, SCALE | {("quadratic", ONE): (23, 1)} | NETWORK_TERMS),
    "index": (CHAIN, VALUES, SCALE | INDEX_TERMS | {("tails", ONE): (3, 1)}),
    "mixing": (CHAIN, VALUES, SCALE | {("quadratic", ONE): (23, 1), ("mixing", LINE): (1, 1)}),
    "linear spline": (CHAIN, VALUES, SCALE | {("linear", ONE): (31, 1)}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [0, 0.3, 1.5])
@pytest.mark.parametrize("case", CASES)
def test_the_gradient_is_that_of_the_loss(case, size, seed):
    likelihood, values, shapes = CASES[case]
    rng = np.random.default_rng(seed)
    weights = {
        SlotTerm(*term): size * rng.uniform(-1, 1, shape) for term, shape in ({LOCATION: (1, 2)} | shapes).items()
    }
    problem = FitProblem(likelihood, Design.of(PARENTS, {"x": X}, ROWS), values)
    estimate = estimate_at(problem, Conditioner(PARENTS, weights), {})

    def loss(flat):
        return estimate_at(problem, estimate.at(flat), {}).loss

    for _ in range(3):
        way = 1e-6 * rng.normal(size=len(estimate.flat))
        difference = (loss(estimate.flat + way) - loss(estimate.flat - way)) / 2
        assert estimate.gradient @ way == pytest.approx(difference, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("score", [-30.0, -8, 8, 30])
@pytest.mark.parametrize("case", ["binary", "ordered"])
def test_a_threshold_s_gradient_holds_deep_in_the_tails(case, score):
    likelihood, values, _ = CASES[case]

    def at(location):
        return likelihood({"location": np.full((1, ROWS), location), "cuts": np.zeros((2, ROWS))}, values)

    difference = (at(score + 1e-5)[0] - at(score - 1e-5)[0]) / 2e-5
    assert at(score)[1]()["location"][0, 0].sum() == pytest.approx(difference, rel=1e-5)
