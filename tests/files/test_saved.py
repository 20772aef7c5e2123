import hashlib
import json
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pytest

from noiseid.files.models import read_model, write_model
from noiseid.fitting import backends
from noiseid.fitting.fit import fit_mechanisms
from noiseid.model.cpt import ProbabilityTable
from noiseid.model.errors import NoiseIdError, NoiseIdWarning
from noiseid.model.kind import Kind
from noiseid.model.mechanism import Fit
from noiseid.model.model import Model

TEXT = """
param a
`x 1` := Bernoulli(1/3) + Normal(U, 2)
y := a*`x 1` + e_y + U + Gamma(2 + `x 1`^2, 1)
z := C
U ~ Normal(a, sqrt(2))
C ~ Categorical({"it's": 0.25, "b\\"": 3/4})
y -> h, w
h <-> w
latent h
w is count(0, 5)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nid"


def test_every_field_of_a_model_is_kept(path):
    model = read_model(TEXT)
    fit = Fit("linear", 7, {"x 1": (0.1, 2.0)}, {"centre": [0.1]})
    kinds = {**model.kinds, "h": Kind(shape=(2, 3))}
    model = replace(model, kinds=kinds, fits={"y": fit}, exposures=("y",), outcomes=("w", "z"))
    write_model(model, path)
    found = read_model(path)
    for field in (field for field in fields(Model) if field.init):
        assert getattr(found, field.name) == getattr(model, field.name)
        assert getattr(model, field.name), f"this test does not exercise {field.name}"
    first = path.read_bytes()
    write_model(found, path)
    assert path.read_bytes() == first


def test_only_a_nid_file_keeps_a_table_of_probabilities(path):
    table = ProbabilityTable("e_b", ("no", "yes"), {"a": (0.0, 1.0)}, np.array([[0.1, 0.9], [0.3, 0.7]]))
    model = Model({"a": (), "b": ("a",)}, {"b": table})
    write_model(model, path)
    np.testing.assert_equal(read_model(path).mechanisms["b"].state(), table.state())
    with pytest.warns(NoiseIdWarning, match="lack the mechanisms of b"):
        write_model(model, path.with_suffix(".scm"))
    with pytest.raises(NoiseIdError, match="end its name in"):
        write_model(model, path.with_suffix(".pkl"))


def columns(rows):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=rows), rng.choice(np.array(["a", "b", "c"], object), rows)
    y = np.exp(x / 2 + (group == "b") + rng.normal(size=rows) / 3)
    return {"x": x, "group": group, "y": y, "z": (y + rng.normal(size=rows) > 1.5).astype(float)}


def densities(model, data):
    return {name: found.log_prob(data[name], data).tolist() for name, found in model.mechanisms.items()}


PARENTS = {"x": (), "group": ("x",), "y": ("x", "group"), "z": ("y",)}


def fitted(backend, data, parents=PARENTS):
    return fit_mechanisms(Model(PARENTS), data, parents, backend, seed=0, time_budget=2, progress=lambda *_: None)


@pytest.mark.parametrize("backend", ["linear", "flows"])
def test_a_fitted_model_gives_the_same_bits_in_a_new_process(path, backend):
    if backend == "flows":
        pytest.importorskip("nflows")
    data = columns(300)
    model = fitted(backend, data, PARENTS if backend == "linear" else {"y": PARENTS["y"]})
    write_model(model, path)
    code = "import json, runpy, sys; test = runpy.run_path(sys.argv[1]); "
    code += "print(json.dumps(test['densities'](test['read_model'](sys.argv[2]), test['columns'](300))))"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code, __file__, path])) == densities(model, data)


def test_a_saved_model_holds_no_training_rows(path):
    data = columns(5000)
    write_model(fitted("linear", data), path)
    saved = path.read_bytes()
    inner = np.sort(data["y"])[1:-1]  # The least and the greatest are kept, as the range.
    assert len(saved) < 20_000
    assert sum(value.tobytes() in saved or str(value).encode() in saved for value in inner) < 5


@dataclass
class Plugin:
    content: dict

    def state(self):
        return self.content

    @classmethod
    def load(cls, state):
        return cls(state)


def test_another_packages_backend_takes_part(path, monkeypatch):
    state = {"w": [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.array(True)], "b": np.float32(0.5)}
    model = Model({"a": ()}, {"a": Plugin(state)}, fits={"a": Fit("theirs", 1, {})})
    with monkeypatch.context() as installed:
        installed.setattr(backends, "find", {"theirs": Plugin}.get)
        write_model(model, path)
        found = read_model(path).mechanisms["a"].content
        np.testing.assert_equal(found, state)
        assert found["w"][0].dtype == np.float32 and found["w"][1].shape == ()
        with pytest.raises(NoiseIdError, match="Cannot save a set"):
            write_model(replace(model, mechanisms={"a": Plugin({"w": {1}})}), path)
    with pytest.raises(NoiseIdError, match="No backend is called 'theirs'"):
        read_model(path)


def test_a_cut_altered_or_newer_file_is_refused(path):
    write_model(read_model("a := 2*e_a"), path)
    whole = path.read_bytes()
    for at in set(range(len(whole))) - {len("noiseid model ")}:  # every older version is read alike
        for broken in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(broken)
            with pytest.raises(NoiseIdError, match=r"cut short or altered|does not begin|has version"):
                read_model(path)
    path.write_bytes(whole.replace(b"model 3", b"model 4"))
    with pytest.raises(NoiseIdError, match=r"version 4 .* Upgrade"):
        read_model(path)


def test_a_forged_equation_is_not_executed(path):
    write_model(read_model("a := 2*e_a"), path)
    title, _, body = path.read_bytes().split(b"\n", 2)
    body = body.replace(b"2*e_a", b"exit(1)")
    path.write_bytes(b"\n".join([title, hashlib.sha256(body).hexdigest().encode(), body]))
    with pytest.raises(NoiseIdError, match="exit is no function"):
        read_model(path)


@pytest.mark.parametrize("backend", ["linear", "flows"])
def test_version_1_files_still_give_their_answers(backend):
    """These files are never written again: a change that breaks them needs a new version of the format."""
    if backend == "flows":
        pytest.importorskip("nflows")
    recorded = json.loads(Path(__file__).with_name("version1.json").read_text())
    data = {name: np.array(x, object if name == "group" else float) for name, x in recorded["rows"].items()}
    found = densities(read_model(Path(__file__).with_name(f"version1_{backend}.nid")), data)
    assert found == {name: pytest.approx(logs, rel=1e-6) for name, logs in recorded[backend].items()}
