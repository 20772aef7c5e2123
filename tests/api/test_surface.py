"""What holds for every public call and every result."""

import inspect
import multiprocessing
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import Parallel, delayed

import noiseid as ni

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")

TRUTH = ni.SCM.parse("X := Bernoulli(1/2); M := X + Normal(0, 1); Y := Bernoulli(sigmoid(M))")
ROWS = TRUTH.sample(200, seed=0)


def calls():
    functions = [getattr(ni, name) for name in ni.__all__] + [getattr(ni.strategies, n) for n in ni.strategies.__all__]
    for owner in ni.SCM, ni.Plan, ni.Distribution:
        functions += [getattr(owner, name) for name in vars(owner) if not name.startswith("_")]
    return [each for each in functions if inspect.isroutine(each) and hasattr(each, "__qualname__")]


@pytest.mark.parametrize("call", calls(), ids=lambda call: call.__qualname__)
def test_a_call_has_types_and_says_what_it_takes_and_gives(call):
    signature, text = inspect.signature(call), inspect.getdoc(call)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    assert re.findall(r"^    (\w+):", text.partition("Args:")[2].partition("\n\n")[0], re.M) == [
        p.name for p in parameters
    ]
    assert "Returns:" in text or signature.return_annotation == "None"
    assert not {"Any", inspect.Parameter.empty} & {signature.return_annotation, *(p.annotation for p in parameters)}
    owner, _, name = call.__qualname__.rpartition(".")
    assert ">>>" in text or f".{name}(" in inspect.getdoc(getattr(ni, owner))


@pytest.mark.parametrize(
    ("error", "text", "ask"),
    [
        (ni.Uncertain, "X; Y := X*Bernoulli(1/2)", lambda scm: scm.counterfactual({"X": 0, "Y": 0}, do="X = 1")),
        (ni.Uncertain, "X; Y := X + Normal(0, 1)", lambda scm: scm.distribution({}, do="X = 1").value()),
        (ni.Impossible, "X; Y := X + Bernoulli(1/2)", lambda scm: scm.counterfactual({"X": 0, "Y": 3}, do="X = 1")),
        (ni.Undecided, "X; Y := X + e_Y^2", lambda scm: scm.formula(do="X = 1", hidden="Y")),
        (ni.Undecided, "param a; X; Y := (a*X + e_Y)^2", lambda scm: scm.counterfactual({"X": 1, "Y": 4}, do="X = 2")),
        (ni.NotIdentified, "X -> Y; X <-> Y", lambda scm: ni.fit(scm, ROWS, do="X")),
        (ni.NotIdentified, "X; Y := X + e_Y", lambda scm: scm.distribution({}, do="X = 1")),
    ],
)
def test_a_refusal_has_its_class_and_keeps_it_through_a_pickle(error, text, ask):
    with pytest.raises(error) as caught:
        ask(ni.SCM.parse(text))
    assert isinstance(caught.value, ni.NoiseIdError)
    assert repr(pickle.loads(pickle.dumps(caught.value))) == repr(caught.value)


def test_a_typo_is_none_of_those():
    with pytest.raises(ni.NoiseIdError) as caught:
        TRUTH.counterfactual({"X": 0}, do="x = 1")
    assert type(caught.value) is ni.NoiseIdError


@pytest.fixture(scope="module")
def fitted():
    return ni.fit(TRUTH.graph, ROWS)


RESULTS = {
    "model": lambda scm: scm,
    "plan": lambda scm: ni.plan(scm, do={"M": lambda m: m + 1}),
    "witness": lambda scm: ni.plan(scm, do="X").witness("e_M"),
    "distribution": lambda scm: scm.distribution(ROWS, do={"M": lambda m: m + 1}),
    "effect": lambda scm: scm.effect({"M": 1}, do="X := Bernoulli(0.9)", versus="X = 0"),
    "mediation": lambda scm: scm.mediation(ROWS.iloc[0], do="X = 1", mediators="M", target="Y"),
    "audit": lambda scm: scm.audit(ROWS.assign(id=1), lambda rows: rows.M * rows.id, do="X <- 1 - X", fixed="id"),
    "intervals": lambda scm: ni.intervals(scm, ROWS, data=ROWS, do="X = 1", refits=5),
    "check": lambda scm: ni.check(scm, ROWS, do="X"),
    "verify": lambda scm: ni.verify(scm, do="X = 1"),
}


@pytest.mark.parametrize("result", RESULTS)
def test_a_result_survives_a_pickle(fitted, result):
    found = RESULTS[result](fitted)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


def test_so_does_the_picture_of_a_plan():
    picture = ni.plan(TRUTH, do="X").plot()
    assert pickle.loads(pickle.dumps(picture)).render("svg") == picture.render("svg")


@pytest.mark.parametrize("form", ["pandas", "polars", "arrays", "file"])
def test_a_pickled_law_answers_new_events_and_holds_no_other_column(form, tmp_path):
    rows = ROWS[:20].assign(secret="confidential")
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    arrays = {name: column.to_numpy() for name, column in rows.items()}
    evidence = {"pandas": rows, "polars": pl.from_pandas(rows), "arrays": arrays, "file": path}[form]
    law = TRUTH.distribution(evidence, do="X = 1", targets="M")
    packed = pickle.dumps(law)
    expected = law.probability("Y > factual(Y)")
    path.unlink()
    assert b"confidential" not in packed
    assert np.array_equal(pickle.loads(packed).probability("Y > factual(Y)"), expected)


def test_a_law_answers_in_another_process_whose_hashes_differ(tmp_path):
    law = TRUTH.effect({"M": 0, "Y": 0}, do="M = 1", versus="M := Bernoulli(1/2)", targets="Y")
    (tmp_path / "law").write_bytes(pickle.dumps(law))
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).probability('Y > 0 and M == 1'))"
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "law"], capture_output=True, text=True, check=True)
    assert float(run.stdout) == pytest.approx(float(law.probability("Y > 0")))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="it needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_laws_come_back_from_multiprocessing_workers():
    parts = ROWS[:10], ROWS[10:20]
    laws = Parallel(2, backend="multiprocessing")(delayed(TRUTH.distribution)(part, do="X = 1") for part in parts)
    assert pd.concat([law.mean("Y") for law in laws]).equals(TRUTH.distribution(ROWS[:20], do="X = 1").mean("Y"))
