import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("nflows")

from noiseid_flows import layers  # noqa: E402
from noiseid_flows.chain import Chain  # noqa: E402

LAYERS = [
    (layers.Scale("slot"), 1),
    (layers.SinhArcsinh("slot"), 3),
    (layers.Tamed("slot"), 3),
    (layers.Logit("slot", -2, 3), 2),
    (layers.QuadraticSpline("slot"), layers.QuadraticSpline.size),
    (layers.LinearSpline("slot"), layers.LinearSpline.size),
]
INPUTS = torch.linspace(-6, 6, 1_200, dtype=torch.float64)


def parameters(size, columns, spread=0.7):
    return torch.from_numpy(np.random.default_rng(0).normal(0, spread, (size, columns)))


def given(layer, raw):
    return layers.Context({"slot": layer.prepare(raw)})


@pytest.mark.parametrize("columns", [1, len(INPUTS)])
@pytest.mark.parametrize(("layer", "size"), LAYERS)
def test_a_layer_has_its_stated_slope_and_inverse(layer, size, columns):
    inputs, context = INPUTS.clone().requires_grad_(), given(layer, parameters(size, columns))
    outputs, log_slope = layer(inputs, context)
    (slope,) = torch.autograd.grad(outputs.sum(), inputs)
    assert torch.allclose(slope.log(), log_slope, atol=1e-7)
    back, log_slope_back = layer.inverse(outputs, context)
    assert torch.allclose(back, inputs, atol=1e-8)
    assert torch.allclose(log_slope_back, -log_slope, atol=1e-6)


@pytest.mark.parametrize(("layer", "size"), LAYERS[:2] + LAYERS[-2:])
def test_zero_parameters_give_the_identity(layer, size):
    assert torch.allclose(layer(INPUTS, given(layer, parameters(size, 1, spread=0)))[0], INPUTS)


@pytest.mark.parametrize(("layer", "size"), LAYERS[-2:])
def test_a_spline_is_smooth_and_survives_extreme_parameters(layer, size):
    fine = torch.linspace(-5, 5, 200_001, dtype=torch.float64)
    assert layer(fine, given(layer, parameters(size, 1)))[1].diff().abs().max() < 0.02
    wild = given(layer, parameters(size, len(INPUTS), spread=100))
    assert torch.allclose(layer.inverse(layer(INPUTS, wild)[0], wild)[0], INPUTS, atol=1e-6)


@pytest.mark.parametrize(
    "layer", [layers.Scale("slot"), layers.SinhArcsinh("slot"), layers.Logit("slot", -6, 6)], ids=type
)
def test_a_layer_is_precise_over_the_whole_range_that_it_admits(layer):
    """At the corners of that range and throughout it, wherever the output is one that a likelihood could favour."""
    low, high = np.array(layer.ranges, float).T[:, :, None]
    shares = np.random.default_rng(0).choice(np.linspace(0, 1, 9), (len(low), 20 * len(INPUTS)))
    raw = low + (high - low) * shares
    assert layer.admits(raw) and not layer.admits(raw + 0.1) and not layer.admits(raw - 0.1)
    context = given(layer, torch.from_numpy(raw))
    inputs = INPUTS.repeat(20).requires_grad_()
    outputs, log_slope = layer(inputs, context)
    (slope,) = torch.autograd.grad(outputs.sum(), inputs)
    finite = outputs.abs() < 1e100
    assert finite.double().mean() > 0.9
    assert torch.allclose(slope.log()[finite], log_slope[finite], atol=1e-5)
    assert torch.allclose(layer.inverse(outputs, context)[0][finite], inputs[finite], atol=1e-5)


def test_the_likelihood_is_nil_outside_that_range():
    outputs = {"scale": np.zeros((1, 1)), "tails": np.array([[0.0], [-40], [0]])}
    assert Chain(-6, 6)(outputs, INPUTS.numpy())[0] == np.inf


@pytest.mark.parametrize(("layer", "size"), LAYERS)
def test_few_rows_get_the_same_answers_as_many(layer, size):
    context = given(layer, parameters(size, 1))
    assert len(INPUTS[::100]) < layers.MANY_ROWS <= len(INPUTS)
    for way in layer.forward, layer.inverse:
        few, _ = way(INPUTS[::100], context)
        many, _ = way(INPUTS, context)
        assert torch.allclose(few, many[::100], rtol=1e-12, atol=1e-12)
