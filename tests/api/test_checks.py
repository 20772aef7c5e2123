"""`check` passes right models, and names each kind of fault."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import noiseid as ni
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.mechanism import Mechanism


def normal(text):
    """The model, with a standard normal law for each noise named after a variable."""
    noises = ", ".join(f"e_{line.split()[0]}" for line in text.split(";") if f"e_{line.split()[0]}" in line)
    return ni.SCM.parse(f"{text}; {noises} ~ Normal(0, 1)")


def faults(report):
    return {(finding.test, finding.variable) for finding in report.findings}


LINEAR = normal("X := e_X; W := 2*X + e_W; Y := X + 3*W + e_Y")
ROWS = LINEAR.sample(1_000, seed=0)
EXAMPLE = ni.SCM.parse("X := e_X + 1; Y := X^2 + e_Y; Z := 2*Y + X + e_Z; e_X, e_Y, e_Z ~ DiscreteUniform(-5, 5)")


@pytest.mark.parametrize("backend", ["linear", "flows"])
def test_the_edge_left_out_is_named_and_the_true_graph_passes(backend):
    report = ni.check(ni.fit("X -> W -> Y", ROWS, backend=backend), ROWS)
    assert not report.passed and report.missing_edges == [("X", "Y")]
    assert "Add the edge" in repr(report)
    assert ni.check(LINEAR.graph, ROWS, backend=backend).passed


def test_likelihoods_are_near_the_optimum_and_held_out_ones_are_lower():
    line = ni.check(LINEAR.graph, ROWS, backend="linear").table.loc["Y"]
    assert line["held-out"] == pytest.approx(-1.419, abs=0.07)  # three standard errors
    assert line["held-out"] < line["log-lik"] and line["held-out"] == line["linear"]


@pytest.mark.parametrize("effect", ["Z^2 + e_Y", "exp(Z/2)*e_Y", "sin(3*Z) + e_Y", "X*Z + e_Y"])
def test_an_edge_with_no_linear_trace_is_found(effect):
    rows = normal(f"X := e_X; Z := X/3 + e_Z; V := Z + e_V; Y := X + {effect}").sample(1_500, seed=1)
    assert ni.check("X -> Y; X -> Z -> V", rows).missing_edges[0] == ("Z", "Y")


def test_one_missing_edge_is_one_finding_and_edges_are_ranked():
    scm = normal("A := e_A; B := A + e_B; C := B + e_C; D := A + e_D; Y := A + 2*B + 0.4*D + e_Y")
    report = ni.check("A -> B -> C; A -> D; A -> Y", scm.sample(2_000, seed=2), backend="linear")
    assert report.missing_edges == [("B", "Y"), ("D", "Y")]


def test_an_edge_says_whether_it_changes_the_plan():
    scm = normal("A := e_A; X := A + e_X; B := A + e_B; C := A + B + e_C; Y := A + X + e_Y")
    report = ni.check("A -> X, Y; A -> B -> C", scm.sample(1_000, seed=3), do="X", targets="Y", backend="linear")
    found = {frozenset((e.parent, e.child)): e.changes_plan or bool(e.reverse_changes_plan) for e in report.edges}
    assert found == {frozenset("XY"): True, frozenset("AC"): False}


def test_discrete_variables_are_checked_through_randomised_ranks():
    text = "X := Bernoulli(1/2); Z := xor(X, Bernoulli(1/3)); Y := {}"
    scm = ni.SCM.parse(text.format("Bernoulli(0.2 + 0.6*xor(X, Z))"))
    rows = scm.sample(1_500, seed=4)
    assert ni.check(scm, rows).passed
    assert set(ni.check("X -> Z, Y", rows).missing_edges[0]) == {"Z", "Y"}
    assert ("calibration", "Y") in faults(ni.check(ni.SCM.parse(text.format("Bernoulli(0.7 + 0*X + 0*Z)")), rows))


def test_labels_and_blanks_are_checked():
    rng = np.random.default_rng(5)
    x, z = rng.normal(size=(2, 1_200))
    scores = np.c_[x, z + x, -z] + rng.gumbel(size=(1_200, 3))
    rows = pd.DataFrame({"X": x, "Z": z + x, "Y": np.array(["a", "b", "c"])[scores.argmax(axis=1)]})
    rows = rows.mask(rng.random(rows.shape) < 0.1)
    assert ni.check("X -> Z -> Y; X -> Y", rows, backend="linear").passed
    assert set(ni.check("X -> Z, Y", rows, backend="linear").missing_edges[0]) == {"Z", "Y"}


@pytest.mark.parametrize(
    ("equation", "tests"),
    [("X + 3*W + 2*e_Y", {"calibration"}), ("X + 2.8*W + e_Y", {"independence"}), ("X + 2*W + e_Y", {"effectiveness"})],
)
def test_a_wrong_equation_is_a_fault_of_the_mechanism_and_not_of_the_graph(equation, tests):
    rows = ROWS.assign(V=ROWS.W + np.random.default_rng(0).normal(size=len(ROWS)))
    report = ni.check(normal(f"X := e_X; W := 2*X + e_W; V := W + e_V; Y := {equation}"), rows, backend="linear")
    assert {test for test, _ in faults(report)} >= tests
    assert {name for _, name in faults(report)} == {"Y"} and not report.missing_edges


def test_a_small_fit_is_not_blamed_for_its_sampling_error_on_many_new_rows():
    model = ni.fit(LINEAR.graph, ROWS[:100], backend="linear")
    rows = LINEAR.sample(12_000, seed=6)
    assert ni.check(model, rows).passed
    assert ("calibration", "Y") in faults(ni.check(model, rows.assign(Y=rows.Y + 1)))


def test_rounding_is_no_fault():
    rows = normal("X := e_X; Y := 4*X + 3*e_Y").sample(4_000, seed=7).round({"Y": 0})
    assert ni.check("X -> Y", rows, backend="linear").passed


def test_a_column_computed_from_others_is_no_fault():
    assert ni.check("X -> W -> Y; X -> Y", ROWS.assign(Y=ROWS.X + ROWS.W)).passed


def test_a_hidden_variable_with_a_column_has_its_mechanism_checked():
    assert list(ni.check(LINEAR, ROWS, do="W", targets="Y", hidden="W").diagnoses) == ["W", "Y"]


@dataclass(frozen=True)
class Lossy(Mechanism):
    parents = ("X",)
    noises = property(lambda self: {"e_W": STANDARD_NORMAL})

    def predict(self, inputs):
        return 2 * inputs["X"] + inputs["e_W"] / 10

    def abduct(self, value, inputs):
        return value - 2 * inputs["X"]

    def log_prob(self, value, inputs):
        return STANDARD_NORMAL.call("logpdf", self.abduct(value, inputs))


def test_a_mechanism_that_does_not_invert_itself_breaks_composition_and_reversibility():
    model = replace(LINEAR.model, mechanisms={**LINEAR.mechanisms, "W": Lossy()})
    assert faults(ni.check(model, ROWS)) >= {("composition", "W"), ("reversibility", "W")}


class Blind:
    """A backend that ignores the parents."""

    def fit(self, training):
        return ni.SCM.parse(f"W := 0*X + Normal(0, {training.values.std():.3f}); X := e_X").mechanisms["W"]


def test_a_fit_that_loses_to_the_linear_one_is_a_finding():
    assert ("likelihood", "W") in faults(ni.check("X -> W", ROWS, backend=Blind()))


@pytest.mark.parametrize("declared", ["A <-> B", "H -> A, B; latent H"])
def test_declared_confounding_explains_a_dependence(declared):
    rows = normal("H := e_H; A := H + e_A; B := H + e_B; C := A + e_C; X := e_X").sample(800, seed=8).drop(columns="H")
    assert ni.check(ni.SCM.parse(f"A -> C; X -> B; {declared}"), rows, backend="linear").passed
    assert set(ni.check(ni.SCM.parse("A -> C; X -> B"), rows, backend="linear").missing_edges[0]) == {"A", "B"}


def test_what_cannot_be_tested_is_said():
    scm = ni.SCM.parse("latent H; H := Normal(0, 1); X := Normal(H, 1); Y := Normal(2*X + H, 1); Z := Normal(Y, 1)")
    report = ni.check(scm, scm.sample(500, seed=10), backend="linear")
    assert report.passed and list(report.diagnoses) == ["Z"]
    assert "confounded with an ancestor: Y" in repr(report) and "reads the hidden H" in repr(report)


def test_noises_with_no_law_are_still_tested_for_independence():
    assert ni.check(ni.SCM.parse("X := e_X; W := 2*X + e_W"), ROWS).passed
    assert ("independence", "W") in faults(ni.check(ni.SCM.parse("X := e_X; W := X + e_W"), ROWS))


def test_impossible_evidence_is_found_outside_the_plan():
    rows = EXAMPLE.sample(3_000, seed=0)
    assert ni.check(EXAMPLE, rows, do="Y", targets="Z").passed
    rows.loc[2_500] = 1, 7, 15
    (finding,) = ni.check(EXAMPLE, rows, do="Y", targets="Z").findings
    assert "row 2500" in finding.text and "e_Y would be 6" in finding.text


@pytest.mark.parametrize(
    ("text", "possible", "impossible"),
    [
        ("X := e_X; Y := 2*X", {"X": 1, "Y": 2}, {"X": 1, "Y": 3}),
        ("U ~ Bernoulli(1/2); A := U; B := U", {"A": 1, "B": 1}, {"A": 1, "B": 0}),
        ("H := Bernoulli(1/2); Y := H + Bernoulli(1/2)", {"Y": 2}, {"Y": 3}),
        ("H := Normal(0, 1); A := H; B := 2*H", {"A": 1, "B": 2}, {"A": 1, "B": 3}),
        ("X := Exponential(1)", {"X": 0.5}, {"X": -0.5}),
    ],
)
def test_one_unit_is_checked_for_possibility(text, possible, impossible):
    assert ni.check(ni.SCM.parse(text), possible).passed
    assert not ni.check(ni.SCM.parse(text), impossible).passed


def test_only_the_columns_that_a_checked_mechanism_needs_must_be_there():
    report = ni.check("X -> W -> Y -> Q; X -> Y", ROWS, do="X", targets="Y", backend="linear")
    assert report.passed and "readable column: Q" in repr(report)
    with pytest.raises(ni.NoiseIdError, match="no column 'Q'"):
        ni.check("X -> W -> Y -> Q", ROWS, backend="linear")


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        ("X -> Y", ROWS[:10], "at least 30 rows"),
        ("param a; X := e_X; Y := a*X + e_Y", ROWS, "params a"),
        ("X -> Y; X <-> Y", ROWS, "Nothing in this model"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(model, rows, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        ni.check(ni.SCM.parse(model), rows, backend="linear")


def test_false_alarms_are_rare():
    scm = normal("A := e_A; B := A + e_B; C := A + e_C; D := B + C + e_D")
    failures = [not ni.check(scm.graph, scm.sample(200, seed=s), backend="linear", seed=s).passed for s in range(20)]
    assert sum(failures) <= 3  # a rate of 5% exceeds this 2% of the time
