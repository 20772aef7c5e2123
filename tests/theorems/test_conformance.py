import pickle
import runpy
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import noiseid as ni
from noiseid.checking import conformance
from noiseid_regression.linear import backend as linear

TRAININGS = cache(lambda: dict(conformance.trainings(0, None)))


def only(monkeypatch, *labels):
    chosen = [(label, TRAININGS()[label]) for label in labels]
    monkeypatch.setattr(conformance, "trainings", lambda *_: chosen)


@pytest.mark.parametrize("name", sorted(entry_points(group="noiseid.backends").names))
def test_the_installed_backends_conform(name, monkeypatch):
    if name != "linear":
        pytest.importorskip("nflows")
    if name not in ("linear", "flows"):  # they share the rest with flows
        only(monkeypatch, "vector" if name == "vae" else "continuous")
    report = ni.check_backend(name)
    assert report.passed, report


@dataclass
class Broken:
    """The linear backend, with one of its mechanisms' attributes replaced."""

    attribute: str
    fault: object

    def fit(self, training):
        right = linear.fit(training)
        names = ("parents", "noises", "predict", "abduct", "log_prob", "cuts", "state")
        parts = {name: getattr(right, name) for name in names}
        return SimpleNamespace(**parts | {self.attribute: self.fault(parts[self.attribute])})

    load = staticmethod(linear.load)


def upside_down(predict):
    return lambda inputs: predict({**inputs, "e_Y": -inputs["e_Y"]})


def by_batch(predict):
    return lambda inputs: predict({**inputs, "X": inputs["X"] - inputs["X"].mean()})


def one_draw(abduct):
    return lambda value, inputs: lambda _: abduct(value, inputs)(lambda count: np.full((len(value), count), 0.5))


@pytest.mark.parametrize(
    ("label", "attribute", "fault", "claim"),
    [
        ("continuous", "parents", lambda parents: parents[1:], "declares"),
        ("continuous", "predict", by_batch, "row by row"),
        ("continuous", "predict", upside_down, "rises"),
        ("continuous", "abduct", lambda f: lambda *args: f(*args) + 0.01, "undoes"),
        ("continuous", "log_prob", lambda f: lambda *args: f(*args) + 0.1, "log_prob"),
        ("continuous", "log_prob", lambda f: lambda value, _: -(value**2), "learns"),
        ("ordered", "predict", lambda f: lambda inputs: f(inputs) - 1, "levels"),
        ("ordered", "log_prob", lambda f: lambda *args: f(*args) / 2, "log_prob"),
        ("ordered", "cuts", lambda f: lambda inputs: f(inputs)[:, 1:], "cuts"),
        ("ordered", "state", lambda f: lambda: {**f(), "heights": f()["heights"] + 0.2}, "load"),
        ("categorical", "abduct", one_draw, "posterior"),
    ],
)
def test_a_broken_mechanism_is_caught(label, attribute, fault, claim, monkeypatch):
    only(monkeypatch, label)
    failures = ni.check_backend(Broken(attribute, fault)).failures
    assert any(claim in finding.claim and "Error" not in finding.detail for finding in failures)


def unseeded(training):
    return linear.fit(replace(training, values=np.random.default_rng().permutation(training.values)))


def spoils_its_data(training):
    training.values[0] = 0
    return linear.fit(training)


def refuses(training):
    raise ni.NoiseIdError("Not today.")


@pytest.mark.parametrize(("fit", "claim"), [(unseeded, "seed"), (spoils_its_data, "side effect"), (refuses, "fits")])
def test_a_broken_fit_is_caught(fit, claim, monkeypatch):
    only(monkeypatch, "continuous")
    assert any(claim in finding.claim for finding in ni.check_backend(SimpleNamespace(fit=fit)).failures)


def test_the_manuals_backend_conforms_and_answers(tmp_path):
    pytest.importorskip("sklearn")
    page = (Path(__file__).parents[2] / "docs" / "backends.md").read_text()
    (script := tmp_path / "kernel.py").write_text(page.split("```python\n")[1].split("```")[0])
    backend = runpy.run_path(script)["backend"]
    assert ni.check_backend(backend).passed
    truth = ni.SCM.parse("X := Normal(0, 1); Y := X^2 + Normal(0, 1)")
    fitted = ni.fit(truth.graph, truth.sample(2_000, seed=0), backend=backend)
    assert fitted.counterfactual({"X": 0, "Y": 1}, do="X = 1")["Y"] == pytest.approx(2, abs=0.2)


def test_a_report_can_be_pickled(monkeypatch):
    only(monkeypatch, "continuous")
    report = ni.check_backend(Broken("predict", upside_down))
    assert report.failures and pickle.loads(pickle.dumps(report)) == report
