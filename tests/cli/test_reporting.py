"""`noiseid check`, `plan --draw` and `answer --report`."""

import json

import pytest

import noiseid as ni

TRUTH = ni.SCM.parse("X := Normal(0, 1); W := Normal(2*X, 1); Y := Normal(X + 3*W, 1)")
GRAPH = "X -> W -> Y; X -> Y"

pytestmark = pytest.mark.filterwarnings("default::noiseid.NoiseIdWarning")


@pytest.fixture(autouse=True)
def rows(tmp_path):
    TRUTH.sample(500, seed=0).to_csv(tmp_path / "rows.csv", index=False)


def test_check_exits_with_1_on_a_finding(run):
    assert run("check", GRAPH, "rows.csv", "--backend", "linear")[0] == 0
    status, out, _ = run("check", "X -> W -> Y", "rows.csv", "--backend", "linear", "--json")
    assert status == 1 and json.loads(out)["missing_edges"] == [["X", "Y"]]
    assert run("check", "X -> Q", "rows.csv")[0] == 2


def test_plan_draws_with_no_program_on_the_path(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, out, _ = run("plan", GRAPH, "--do", "W = 1", "--draw", "plan.svg")
    assert status == 0 and "Abduct 1 of 3" in out and "W = 1" in (tmp_path / "plan.svg").read_text()


@pytest.mark.parametrize("given", [[], ["--given", "X=1", "--given", "Y=12"]])
def test_answer_writes_a_report_beside_the_answer(run, tmp_path, given):
    status, out, _ = run(
        "answer", GRAPH, "rows.csv", "--do", "W = 1", "--backend", "linear", "--report", "r.html", *given
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert status == 0 and "Y_cf" in out and "estimation error, 90%" in page and "Passed" in page


def test_a_saved_model_takes_its_training_rows_apart(run, tmp_path):
    ni.fit(GRAPH, "rows.csv", backend="linear").save("m.nid")
    TRUTH.sample(5, seed=1).to_csv("new.csv", index=False)
    question = "answer", "m.nid", "new.csv", "--do", "W = 1", "--report", "r.html"
    assert "Estimation error is not shown" in run(*question)[2]
    assert run(*question, "--train", "rows.csv")[0] == 0
    assert "estimation error, 90%" in (tmp_path / "r.html").read_text("utf-8")


def test_a_bad_name_for_the_report_is_refused_before_any_work(run):
    status, out, err = run("answer", GRAPH, "rows.csv", "--do", "W = 1", "--report", "rows.csv")
    assert (status, out) == (2, "") and ".html" in err
