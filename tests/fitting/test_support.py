"""The summary of where parents lay jointly."""

import json

import numpy as np
import pytest

from noiseid.fitting.kinds import infer
from noiseid.inference.outside import strange_parents
from noiseid.model.mechanism import Fit
from noiseid.model.support import summarise


def labels(*words):
    return np.array(words, object)


def curve(rng, n):
    x = rng.normal(size=n)
    return {"a": x, "b": x**2 + rng.normal(0, 0.1, n)}


def clusters(rng, n):
    return {"a": rng.normal(size=n) + 20 * (rng.random(n) < 0.3)}


def pairs(rng, n):
    sex = rng.choice(labels("f", "m"), n)
    return {"a": sex, "b": 1.0 * (sex == "f") * (rng.random(n) < 0.2)}


def skewed(rng, n):
    x = rng.lognormal(size=n)
    return {"a": x, "b": x * rng.lognormal(0, 0.2, n), "c": rng.normal(size=n)}


def outside(fit, parents):
    return np.any([np.zeros(len(parents["a"]), bool), *strange_parents("y", fit, parents).values()], axis=0)


def fitted(parents):
    return Fit("any", 0, {}, summarise(parents, {name: infer(name, values) for name, values in parents.items()}))


@pytest.mark.parametrize("rows", [1_000, 5_000])
@pytest.mark.parametrize(
    ("draw", "hole"),
    [(curve, [0.0, 2.0]), (clusters, [10.0]), (pairs, ["m", 1.0]), (skewed, [5.0, 0.3, 0.0])],
)
def test_a_hole_is_outside_and_new_rows_are_not(draw, hole, rows):
    rng = np.random.default_rng(0)
    fit = fitted(draw(rng, rows))
    assert outside(fit, {name: labels(x) if x == "m" else np.array([x]) for name, x in zip("abc", hole, strict=False)})
    assert outside(fit, draw(rng, 5_000)).mean() < 0.02


def test_the_summary_holds_no_row_and_does_not_grow():
    few, many = (curve(np.random.default_rng(1), rows) for rows in (3_000, 100_000))
    small, large = (json.dumps(fitted(parents).support) for parents in (few, many))
    assert len(large) < 1.1 * len(small) < 4_000
    assert not any(repr(value) in small for value in few["a"].tolist())
