"""Models that releases saved still open and give their answers.

The files in the folders beside this one are never written again: a change that breaks them needs a migration.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import noiseid as ni

pytestmark = pytest.mark.filterwarnings("ignore::noiseid.NoiseIdWarning")

CASES = {
    f"{path.parent.name}/{name}": case
    for path in sorted(Path(__file__).parent.glob("version*/answers.json"))
    for name, case in json.loads(path.read_text()).items()
}
ROUNDING = 1e-3
"""Networks compute in single precision, which differs between processors."""
SAMPLING = 0.1


def read(name):
    if not name.endswith("/linear"):
        pytest.importorskip("nflows")
    return ni.read(Path(__file__).parent / f"{name}.nid")


def assert_answers(model, case):
    rows = {name: np.array(x, object if isinstance(x[0], str) else float) for name, x in case["rows"].items()}
    for target, answer in case["answers"].items():
        law = model.distribution(rows, do=case["do"], targets=[target])
        if isinstance(answer["value"], dict):
            found = [law.probability({target: level}) for level in answer["value"]]
            expected = list(answer["value"].values())
        else:
            found, expected = law.mean(target), answer["value"]
        room = ROUNDING if answer["exact"] else SAMPLING
        np.testing.assert_allclose(np.asarray(found, float), expected, rtol=room, atol=room, err_msg=target)


@pytest.mark.parametrize("name", CASES)
def test_a_saved_model_gives_its_recorded_answers(name):
    assert_answers(read(name), CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_it_still_does_after_being_saved_again(name, tmp_path):
    read(name).save(tmp_path / "again.nid")
    assert_answers(ni.read(tmp_path / "again.nid"), CASES[name])
