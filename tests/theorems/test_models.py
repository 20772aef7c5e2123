"""verify on a given model, and witnesses."""

from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import noiseid as ni
from noiseid.cli.main import app
from noiseid.inference import formulas
from noiseid.planning.bayes_ball import Observed
from noiseid.questions.question import Question
from noiseid.theorems import inspection
from noiseid.theorems.claims import ENGINE

EXAMPLE = "X := e_X + 1; Y := X^2 + e_Y; Z := 2*Y + X + e_Z; e_X, e_Y, e_Z ~ DiscreteUniform(-5, 5)"
LINEAR = "X := e_X; W := 2*X + e_W; Y := X + 3*W + e_Y; e_X, e_W, e_Y ~ Normal(0, 1)"
LABELS = 's := Categorical({"m": 1/2, "f": 1/2}); Y := "hi" if (s == "m") + Normal(0, 1) > 0 else "lo"'
FORMULA, POSSIBLE = "The formula is the full answer", "The evidence is possible"


def findings(text, **question):
    return {finding.claim: finding for finding in ni.verify(ni.SCM.parse(text), **question).findings}


@pytest.mark.parametrize(
    ("text", "question", "claim", "method"),
    [
        (EXAMPLE, {"do": ["X = 2", "Y := Y + 2"]}, FORMULA, "symbols"),
        (EXAMPLE, {"do": "Y := X + Bernoulli(1/3)", "targets": "Y"}, "The plan is sufficient", "symbols"),
        (EXAMPLE, {"do": "X = 2", "hidden": "Y"}, ENGINE, "enumeration: all 1,331 units"),
        (EXAMPLE, {}, ENGINE, "2 of 2 questions: enumeration"),
        (LINEAR, {"do": "W = 0", "hidden": "W"}, ENGINE, "sampling"),
        (LINEAR, {"do": {"W": np.tanh}}, "Theorem 1: what is not reached stays", "sampling"),
        (LABELS, {"do": "s = f"}, ENGINE, "sampling"),
        ("param a; X := e_X; Y := a*X + e_Y", {"do": "X"}, FORMULA, "symbols"),
        ("A -> B -> C; A <-> C; H -> B; latent H", {"do": "B := B + 1"}, "The plan is sufficient", "on this graph"),
    ],
)
def test_a_model_is_checked_by_the_strongest_method_that_applies(text, question, claim, method):
    found = findings(text, **question)
    assert found[claim].verdict == "holds" and method in found[claim].method
    assert "FAILED" not in {finding.verdict for finding in found.values()}


def test_a_fitted_model_is_checked():
    truth = ni.SCM.parse("X := Normal(0, 1); Y := X + Normal(0, 1) > 0")
    report = ni.verify(ni.fit(truth.graph, truth.sample(300, seed=0), backend="linear"), do="X = 1")
    assert report.passed and (ENGINE, "sampling: 500 units", "holds", "") in report.findings


@pytest.mark.parametrize(("text", "hidden"), [(EXAMPLE, None), (LINEAR, None), (LINEAR, "W"), (LABELS, None)])
def test_an_engine_that_ignores_the_evidence_is_caught(text, hidden, monkeypatch):
    def blind(projection, query, rows, observed):
        return Question(projection, query, rows, Observed(frozenset()))

    monkeypatch.setattr(inspection, "Question", blind)
    assert findings(text, do="s = f" if text == LABELS else "X = 2", hidden=hidden)[ENGINE].verdict == "FAILED"


def test_a_wrong_formula_is_caught(monkeypatch):
    def shifted(network):
        found = formulas.derive(network)
        return replace(found, outputs={name: form + 1 for name, form in found.outputs.items()})

    monkeypatch.setattr(inspection, "derive", shifted)
    assert findings(EXAMPLE, do="Y = 5")[FORMULA].verdict == "FAILED"


@pytest.mark.parametrize(
    ("text", "evidence", "verdict"),
    [
        (EXAMPLE, {"X": 1, "Y": 2, "Z": 4}, "holds"),
        (EXAMPLE, {"X": 1, "Y": 7, "Z": 15}, "FAILED"),
        ("H := Normal(0, 1); X := H; W := 2*H; Y := e_Y; Z := Y + e_Z", {"X": 1, "W": 3, "Y": 0, "Z": 0}, "FAILED"),
        ("H := Bernoulli(1/2); X := H + Bernoulli(1/2); Y := e_Y; Z := Y + e_Z", {"X": 3, "Y": 0, "Z": 0}, "FAILED"),
        ("X := Normal(0, 1)*Normal(0, 1); Y := 0; Z := Y + Normal(0, 1)", {"X": 1, "Y": 0, "Z": 0}, "holds"),
        ("X -> Y; Z := Y + e_Z", {"X": 1, "Y": 0, "Z": 0}, "undecided"),
    ],
)
def test_evidence_is_judged_where_the_question_never_looks(text, evidence, verdict):
    ni.SCM.parse(text).counterfactual(evidence, do="Y = 5", targets="Z")
    assert findings(text, do="Y = 5", targets="Z", evidence=evidence)[POSSIBLE].verdict == verdict


@pytest.mark.parametrize("seed", range(3))
def test_evidence_that_is_only_hard_to_sample_is_no_failure(seed):
    scm = ni.SCM.parse("H := Gamma(2, 1); O := H + Uniform(0, 1e-9); X := Normal(0, 1); Y := X + Normal(0, 1)")
    unit = scm.sample(1, seed=seed).iloc[0].drop("H").to_dict()
    assert ni.verify(scm, do="X = 1", evidence=unit).passed


def test_an_action_that_makes_a_value_undefined_decides_nothing():
    found = findings("X := Exponential(1); Y := sqrt(X) + Normal(0, 1)", do={"X": lambda x: x - 1})
    assert found["Theorem 4: clamping changes nothing"].verdict == found[ENGINE].verdict == "undecided"


def test_the_derivation_has_each_step():
    report = ni.verify(ni.SCM.parse(EXAMPLE), do="Y = 5", evidence={"X": 1, "Y": 2, "Z": 4})
    assert [line[15:] for line in report.derivation.splitlines()] == [
        "abduct e_Z",
        "e_Z = -X - 2*Y + Z",
        "Y' = 5",
        "Z' = X + 2*Y' + e_Z",
        "Z' = -2*Y + Z + 10",
        "Z' = 10",
    ]
    assert r"e_{Z} &= - X - 2 Y + Z" in report.latex
    assert r"\text{a\%}" in ni.verify(ni.SCM.parse("`a%` := 1; Y := `a%` + e_Y"), do="a%").latex


def test_the_command_exits_with_1_on_failure(tmp_path):
    (path := tmp_path / "example.scm").write_text(EXAMPLE)
    command = ["verify", str(path), "--do", "Y = 5", "--given", "X=1", "--given", "Z=4", "--given"]
    assert CliRunner().invoke(app, [*command, "Y=2", "--latex"]).stdout.startswith(r"\begin{align*}")
    failed = CliRunner().invoke(app, [*command, "Y=7"])
    assert failed.exit_code == 1 and "e_Y would be 6" in failed.stdout


@pytest.mark.parametrize("bad", [{"do": "X = 1"}, {"models": 0}, {"model": [("X", "Y")], "do": {"X": [1, 2]}}])
def test_a_senseless_request_is_refused(bad):
    with pytest.raises(ni.NoiseIdError):
        ni.verify(**bad)


@pytest.mark.parametrize(
    ("graph", "question"),
    [
        ("A -> B -> C -> D; A -> D", {"do": ["A"]}),
        ("A -> B -> C; A -> C", {"do": {"B": ni.Soft(), "A": ni.SemiSoft()}}),
        ("A -> B -> C", {"do": ["C := e_C + Bernoulli(1/2)", "B := C + e_B"], "targets": "B"}),
        ("H -> `a b` -> M -> Y; H -> Y; M <-> Y; latent H", {"do": "`a b`", "hidden": "M"}),
    ],
)
def test_a_witness_stands_when_its_text_is_parsed_and_run(graph, question):
    scm = ni.SCM.parse(graph)
    plan = ni.plan(scm, **question)
    assert plan.noises
    for noise in plan.noises:
        witness = plan.witness(noise)
        assert set(witness.scm.graph.edges) == set(scm.graph.edges)
        first, second = witness.units
        assert [name for name in first if first[name] != second[name]] == [noise]
        assert witness.answers[0] != witness.answers[1]
        law = witness.scm.distribution(witness.evidence, do=witness.do, targets=witness.targets)
        assert all(law.probability(answer) > 0 for answer in witness.answers)


@pytest.mark.parametrize(("noise", "message"), [("e_X", "set to a value"), ("e_y", "Did you mean 'e_Y'")])
def test_a_noise_that_is_not_needed_has_no_witness(noise, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        ni.plan([("X", "Y")], do=["X"]).witness(noise)


@pytest.mark.parametrize("do", ["X = 1", "M := 2*e_M"])
@pytest.mark.parametrize("hidden", [None, "M", "X"])
def test_equations_with_a_confounder_pass_and_it_has_a_witness(do, hidden):
    scm = ni.SCM.parse("X := e_X; M := X + e_M; Y := M + e_Y; X <-> Y; X <-> M")
    report = ni.verify(scm, do=do, hidden=hidden)
    assert report.passed, report
    first, second = ni.plan(scm, do=do, hidden=hidden).witness("X<->Y").answers
    assert first != second
