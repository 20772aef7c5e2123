from fractions import Fraction as F

import pytest
import sympy

import noiseid as ni

EVERYTHING = """
    param a
    Y := a*X^2 + (1 if `a b` == "it's" else -1) + e_Y   # a comment
    `a b` := Categorical({"it's": 0.25, "no": 3/4})
    X := Normal(0, 1); Z := Bernoulli(sigmoid(X)) + Bernoulli(1/2) + U
    W := U
    e_Y, U ~ Laplace(0, 2)
    X, H -> C -> D
    latent H
    C <-> W
    C is ordered("low", "high")
    D is continuous(0, inf)
"""


def test_text_parses_back():
    scm = ni.SCM.parse(EVERYTHING)
    again = ni.SCM.parse(str(scm))
    assert str(again) == str(scm) and dict(again.mechanisms) == dict(scm.mechanisms)
    assert dict(again.kinds) == dict(scm.kinds) and scm.kinds["C"] == ni.Kind("ordered", ("low", "high"))
    assert again.graph.graph["confounded"] == (("C", "W"), ("W", "Z")) and again.graph.nodes["H"]["latent"]
    assert list(scm.mechanisms["Z"].noises) == ["U", "e_Z", "e_Z_2"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("X^2 + 1", 10), ("-X**2", -9), ("2^X^2", 512), ("2^-1", F(1, 2)), ("0.1*X", F(3, 10)), ("1e2/X/2", F(50, 3)),
        ("7 % X", 1), ("1 < X <= 3", 1), ("X != 3 or not X", 0), ("X and 2", 1), ("xor(X, 0, 1)", 0),
        ("1 if X < 0 else 2 if X < 4 else 3", 2), ("max(X, 5) - Min(X, 1, 2) + abs(-X)", 7), ("floor(X/2)", 1),
        ("sqrt(X + 6)", 3), ("1/(X - 3) if X != 3 else 0", 0), ("sigmoid(X - 3)", F(1, 2)),
    ],
)  # fmt: skip
def test_expressions_mean_what_they_say(expression, value):
    scm = ni.SCM.parse(f"X := e_X; Y := {expression}")
    assert scm.counterfactual({}, do="X = 3", targets="Y") == {"Y": value}
    assert scm.counterfactual({}, do={"X": 3.0}, targets="Y")["Y"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no variables"),
        ("X := e_X\nY := 2*X +", "line 2"),
        ("dosage := e_dosage; Y := dose", "Did you mean 'dosage'"),
        ("X := 1; X := 2", "two equations"),
        ("X := Y; Y := X", "cycle: . -> . -> ."),
        ("X := Norml(0, 1)", "Did you mean 'Normal'"),
        ("X := Normal(0)", r"Normal\(mean, sd\)"),
        ("X := Normal(0, -1)", "positive"),
        ("X := Bernoulli(2)", "from 0 to 1"),
        ("X := Categorical({1: 0.5, 2: 0.6})", "sum to 1"),
        ("X := e_X; e_X ~ 2*Normal(0, 1)", "single law"),
        ("X := e_X; X ~ Normal(0, 1)", "X := Normal"),
        ("X := 1/0", "undefined"),
        ('X := 1 - "a"', "not computed with"),
        ('X := Categorical({"a": 1/4, "b": 3/"a"})', "probabilities"),
        pytest.param(" -> ".join(",".join(f"{v}{i}" for i in range(3_000)) for v in "ab"), "edges", id="dense"),
        ("X := 9**9**9", "too large"),
        ("X := 1e999999999", "digits"),
        ("X := " + "exp(" * 500 + "e_X" + ")" * 500, "nests"),
        ("X := __import__('os')", "no function"),
        ("X := e_X; Y := e_Y; X -> Y", "does not use"),
        ('S := Categorical({"male": 1/2, "female": 1/2}); Y := S == "mael"', "Did you mean 'male'"),
        ("X -> Y; latent Z", "no equation or edge"),
        ("X -> Y; Y is binary", "no kind"),
    ],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        ni.SCM.parse(text)


def test_a_parent_that_cancels_stays_in_the_graph():
    assert list(ni.SCM.parse("X := e_X; Y := X/X + e_Y").graph.edges) == [("X", "Y")]


def test_a_wide_sum_evaluates():
    names = [f"X{i}" for i in range(1_200)]
    scm = ni.SCM.parse(f"{', '.join(names)}\nY := {' + '.join(names)} + e_Y")
    assert scm.counterfactual(dict.fromkeys([*names, "Y"], 1.0), do="X7 = 3") == {"Y": 3}


def test_sympy_symbols_match_by_name():
    x, a = sympy.Symbol("X", positive=True), sympy.Symbol("a")
    gate = sympy.Piecewise((a * x, x > 1), (0.5, True))
    scm = ni.SCM({x: sympy.Symbol("e_X"), "Y": gate + sympy.Symbol("e_Y")}, params=[a])
    assert scm.counterfactual({"X": 0, "Y": 1}, do={x: 2}) == {"Y": 2 * a + F(1, 2)}
    assert scm.counterfactual({"X": 0, "Y": 1}, do={"Y": ni.SemiSoft(sympy.Symbol("Y") + x + 1)}) == {"Y": 2}
