"""Vectors and images, against worlds whose counterfactuals are known."""

import itertools
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy import stats

import noiseid as ni
from noiseid.model.mechanism import Training
from noiseid_flows import backend, vae
from noiseid_flows.arrays import training
from noiseid_flows.arrays.layout import Layout
from noiseid_flows.arrays.scaling import array_bounds

BACKENDS = ["flows", "vae"]
MIXING = np.array([[1, 0.8, 0], [0, 0.6, 0.5], [0, 0, 1]])


def fit(graph, data, steps, **options):
    with patch.object(training, "STEPS", steps):
        return ni.fit(ni.SCM.parse(graph), data, **options)


def spots(size, place):
    """A spot of some size on black, at a place that is the image's noise."""
    distance = np.hypot(*(np.indices((12, 12))[:, None] - place.T[..., None, None]))
    return (255 * np.clip(size[:, None, None] - distance, 0, 1)).round().astype(np.uint8)


@cache
def pictures(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    size, place = rng.uniform(2, 4, rows), rng.uniform(4, 7, (rows, 2))
    return {"size": size, "image": spots(size, place)}, place


@cache
def picture_model(backend):
    return fit("size -> image", pictures()[0], 300, do=["size"], backend=backend)


def vector_mean(x, group):
    return np.c_[np.sin(2 * x), 3 * x, x * (group == "a")] * 3 + 1e6


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_image_shows_the_size_that_was_set_and_keeps_its_place(backend):
    test, place = pictures(30, seed=1)
    size = np.clip(6 - test["size"], 2.1, 3.9)
    answer = picture_model(backend).distribution(test, do={"size": size}, draws=4).mean("image")
    truth = spots(size, place).astype(float)
    assert abs(answer - truth).mean() < abs(test["image"] - truth).mean() / 2
    assert answer.min() >= 0 and answer.max() <= 255 + 1e-9


def test_a_flow_is_certain_and_a_vae_is_not():
    unit = {name: values[0] for name, values in pictures()[0].items()}
    assert picture_model("flows").counterfactual(unit, do={"size": 3})["image"].shape == (12, 12)
    with pytest.raises(ni.NoiseIdError, match="distribution"):
        picture_model("vae").counterfactual(unit, do={"size": 3})


@pytest.mark.parametrize("backend", BACKENDS)
def test_drawn_images_look_like_the_data(backend):
    mechanism, rng = picture_model(backend).mechanisms["image"], np.random.default_rng(0)
    noise = rng.normal(size=(40, *mechanism.noises["e_image"].shape))
    for size in 2.3, 3.7:
        drawn = mechanism.predict({"size": np.full(40, size), "e_image": noise})
        real = spots(np.full(300, size), pictures()[1][:300]).astype(float)
        nearest = abs(drawn[:, None] - real).mean(axis=(2, 3)).min(axis=1)
        assert np.median(nearest) < 0.75 * real.mean()  # a black image scores 1, and a VAE adds speckle


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_saved_model_answers_alike(backend, tmp_path):
    model, (test, _) = picture_model(backend), pictures(3, seed=1)
    model.save(tmp_path / "model.nid")
    answers = [
        each.distribution(test, do={"size": 3}, draws=2).mean("image")
        for each in (model, ni.read(tmp_path / "model.nid"))
    ]
    assert np.array_equal(*answers)


def test_an_image_on_another_scale_is_refused():
    test, _ = pictures(3, seed=1)
    with pytest.raises(ni.NoiseIdError, match="keeps it from 0 to 255"):
        picture_model("flows").counterfactual(test | {"image": test["image"] - 128.0}, do={"size": 3})


@pytest.mark.parametrize(("backend", "error"), [("flows", 0.3), ("vae", 0.45)])
def test_a_vector_has_the_true_counterfactual_and_density(backend, error):
    rng = np.random.default_rng(0)
    x, group, noise = rng.uniform(-2, 2, 3000), rng.choice(["a", "b"], 3000), rng.normal(size=(3000, 3)) @ MIXING
    data = {"x": x, "group": group, "v": vector_mean(x, group) + noise}
    model = fit("x, group -> v", {k: v[200:] for k, v in data.items()}, 400, do=["x", "group"], backend=backend)
    test = {name: values[:200] for name, values in data.items()}
    answer = model.distribution(test, do={"x": 0.9 * x[200:400], "group": "a"}).mean("v")
    assert np.sqrt(np.mean((answer - vector_mean(0.9 * x[200:400], "a") - noise[:200]) ** 2)) < error
    true = stats.multivariate_normal(cov=MIXING.T @ MIXING).logpdf(noise[:200])
    assert model.log_prob(test)["v"].mean() == pytest.approx(true.mean(), abs=0.25)


def test_a_long_vector_has_about_the_true_density():
    rng, cov = np.random.default_rng(0), 0.5 + 0.5 * np.eye(20)
    values = rng.multivariate_normal(np.zeros(20), cov, 3000)
    with patch.object(training, "STEPS", 200):
        mechanism = backend.fit(Training("v", "e", values[100:], {}, {"v": ni.Kind(shape=(20,))}))
    true = stats.multivariate_normal(cov=cov).logpdf(values[:100]).mean()
    assert mechanism.log_prob(values[:100], {}).mean() == pytest.approx(true, abs=1)  # independence loses 5.4


def test_an_image_causes_a_number_and_a_label():
    (data, place), (test, unseen) = pictures(), pictures(50, seed=1)
    noise = 0.2 * np.random.default_rng(2).normal(size=650)
    data = data | {"y": place[:, 0] + noise[50:], "side": np.where(place[:, 1] + noise[50:] > 5.5, "right", "left")}
    model = fit("image -> y, side", data, 150, do=["image"])
    test = test | {"y": unseen[:, 0] + noise[:50], "side": np.where(unseen[:, 1] > 5.5, "right", "left")}
    moved = {"image": spots(test["size"], 11 - unseen)}
    answer = model.counterfactual(test, do=moved, targets="y")["y"]
    assert abs(answer - (11 - unseen[:, 0] + noise[:50])).mean() < 0.2
    right = model.distribution(test, targets="side", hidden="side").probability({"side": "right"})
    assert np.mean((right > 0.5) == (unseen[:, 1] > 5.5)) > 0.9


def test_an_irrelevant_parent_with_more_values_than_rows_leaves_the_noise_whole():
    rng = np.random.default_rng(0)
    model = fit("v -> y", {"v": rng.normal(size=(200, 300)), "y": rng.normal(size=200)}, 100, do=["v"])
    assert model.log_prob({"v": rng.normal(size=(500, 300)), "y": rng.normal(size=500)})["y"].mean() > -1.6


def test_an_image_follows_an_aligned_image_pixel_by_pixel():
    rng = np.random.default_rng(0)
    cause, noise = rng.normal(size=(420, 8, 10)), 0.3 * rng.normal(size=(400, 8, 10))
    model = fit("a -> b", {"a": cause[20:], "b": cause[20:] + noise}, 150, do=["a"])
    answer = model.counterfactual({"a": cause[20:40], "b": cause[20:40] + noise[:20]}, do={"a": cause[:20]})["b"]
    assert (answer - cause[:20] - noise[:20]).std() < 0.4  # ignoring the parent gives 1.4


@pytest.mark.parametrize("kind", ["flow", "vae"])
@pytest.mark.parametrize(
    ("shape", "parent"),
    [((1,), (9, 9)), ((2, 3), (4,)), ((9, 19, 3), (9, 19)), ((3, 51, 50), (8, 8, 2)), ((8, 8, 1), (2, 8, 8))],
)
def test_any_shape_is_recovered_exactly_from_its_noise(kind, shape, parent):
    rng = np.random.default_rng(0)
    values, parents = rng.normal(size=(40, *shape)), {"p": rng.integers(9, size=(40, *parent))}
    values[..., 0] *= shape[-1] == 1  # a constant entry or channel, in all but the rows asked about
    kinds = {"v": ni.Kind(shape=shape), "p": ni.Kind(shape=parent)}
    with patch.object(training, "STEPS", 2), patch.object(training, "VALIDATION_BATCHES", 1):
        fitter = vae if kind == "vae" else backend
        mechanism = fitter.load(fitter.fit(Training("v", "e", values, parents, kinds)).state())
    asked, inputs = abs(rng.normal(size=(2, *shape))) * 1e3, {"p": parents["p"][:2]}
    noise = mechanism.abduct(asked, inputs)
    noise = noise(lambda count: rng.random((2, count))) if callable(noise) else noise
    assert noise.shape[1:] == mechanism.noises["e"].shape
    assert mechanism.predict(inputs | {"e": noise}) == pytest.approx(asked, rel=1e-9)


@pytest.mark.parametrize("shape", [(9, 10, 3), (3, 9, 10)])
def test_a_layout_finds_the_channels(shape):
    rows = np.indices((2, *shape))[1 + shape.index(3)]
    grids = Layout(shape).to_grid(rows)
    assert (grids == np.arange(3)[:, None, None]).all()
    assert np.array_equal(Layout(shape).from_grid(grids), rows)


def test_bounds_are_declared_or_heaped_on_or_those_of_the_type():
    values, kind = np.random.default_rng(0).normal(size=(300, 4)), ni.Kind(shape=(4,))
    assert array_bounds(values, kind) == (-np.inf, np.inf)
    assert array_bounds(values.clip(0), kind) == (0, np.inf)
    assert array_bounds(values.clip(0), ni.Kind(low=-1, high=9, shape=(4,))) == (-1, 9)
    assert array_bounds((100 + 20 * values).astype(np.uint8), kind) == (0, 255)
    assert array_bounds((9 + values) * [0, 1, 1, 1], kind) == (-np.inf, np.inf)


def test_a_question_that_does_not_reach_the_image_trains_no_network():
    data = pictures()[0] | {"shade": pictures()[0]["size"] + pictures()[1][:, 0]}
    with patch.object(training, "initialise", side_effect=AssertionError):
        model = fit("size -> shade; size, shade -> image", data, 1, do=["size"], targets="shade")
    assert list(model.mechanisms) == ["shade"]


def test_a_seed_gives_one_fit_and_torch_is_left_alone():
    before = torch.get_rng_state()
    with torch.no_grad():
        states = [
            fit("size -> image", pictures()[0], 3, do=["size"], seed=seed).mechanisms["image"] for seed in (1, 1, 2)
        ]
    first, again, other = (each.state()["weights"]["mix.weight"] for each in states)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_training_stops_early_or_when_the_budget_is_spent():
    values, shares = np.random.default_rng(0).normal(size=(100, 2)), []
    task = {"name": "v", "noise": "e", "values": values, "parents": {}, "kinds": {"v": ni.Kind(shape=(2,))}}
    backend.fit(Training(**task, progress=shares.append))
    assert shares == sorted(shares) and 0 < shares[-1] < 0.7
    clock = SimpleNamespace(monotonic=itertools.count().__next__)
    with patch.object(training, "time", clock), pytest.warns(ni.NoiseIdWarning, match="v after 9 steps"):
        backend.fit(Training(**task, time_budget=10))


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (np.eye(39), "continuous", "at least 40"),
        (np.eye(40, 5000), "continuous", "limit is from 1 to 4,096"),
        (np.eye(40), "count", "must hold numbers"),
        (np.eye(40).astype(str), "continuous", "must hold numbers"),
        (np.eye(40), ni.Kind(low=0.5), "run from 0 to 1"),
        (np.where(np.eye(40), np.inf, 0), "continuous", "run from 0 to inf"),
        (np.ones((40, 3)), "continuous", "1 throughout"),
    ],
)
def test_what_cannot_be_trained_is_refused(values, kind, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        fit("x -> v", {"x": np.linspace(0, 1, len(values)), "v": values}, 1, do=["x"], kinds={"v": kind})
