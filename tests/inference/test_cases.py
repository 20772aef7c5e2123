"""Small problems whose right answers are known."""

import math
from fractions import Fraction as F

import pandas as pd
import pytest
import sympy

import noiseid as ni

PAPER = ni.SCM.parse("""
    X := e_X + 1
    Y := X^2 + e_Y
    Z := 2*Y + X + e_Z
    e_X, e_Y, e_Z ~ DiscreteUniform(-5, 5)
""")
LINEAR = ni.SCM.parse("X := e_X; W := 2*X + e_W; Y := X + 3*W + e_Y; e_X, e_W, e_Y ~ Normal(0, 1); param a")
UNIT = {"X": 1, "W": 3, "Y": 12}
COIN = "X := Bernoulli(1/2); "


@pytest.mark.parametrize(
    ("seen", "do", "z", "noises"),
    [
        ((1, 2, 4), ["Y = 5"], 10, "Z"),
        ((1, 2, 4), ["Y := X + e_Y"], 4, "YZ"),
        ((2, 5, 11), ["Y := X + e_Y"], 7, "YZ"),
        ((1, 2, 4), ["Y <- Y + 2"], 8, "Z"),
        ((1, 2, 4), ["Y = 5", "X := e_X^2 + 2"], 11, "XZ"),
        ((1, 2, 4), ["X = 2", "Y <- Y + 2"], 9, "Z"),
        ((1, 2, 4), ["X = 2", "Y := Y + 2"], 15, "YZ"),
        ((1, 2, 4), {"X": 2, "Y": lambda y: y + 2}, 15, "YZ"),
        ((1, 2, 4), {"X": 2, "Y": ni.SemiSoft({2: 4})}, 9, "Z"),
        ((1, 2, 4), ["X = 2", "Y := 3*X"], 13, "Z"),
    ],
)
def test_the_papers_first_example(seen, do, z, noises):
    unit = dict(zip("XYZ", seen, strict=True))
    answer = PAPER.counterfactual(unit, do=do, targets="Z")
    assert answer == {"Z": z} and type(answer["Z"]) is int
    assert PAPER.counterfactual(pd.DataFrame([unit]), do=do, targets="Z").Z[0] == z
    assert ni.plan(PAPER, do=do, targets="Z").noises == {f"e_{name}" for name in noises}


def test_a_fresh_noise_keeps_its_prior():
    question = {"do": ["X = 2", "Y := X + Bernoulli(1/3)"], "targets": "Z"}
    assert PAPER.distribution({"X": 1, "Y": 2, "Z": 4}, **question).probabilities() == {
        5: F(2, 3),
        7: F(1, 3),
    }
    assert ni.plan(PAPER, **question).noises == {"e_Z"}
    assert len(ni.plan(PAPER, **question).prior) == 1
    with pytest.raises(ni.NoiseIdError, match=r"Z is uncertain.*distribution"):
        PAPER.counterfactual({"X": 1, "Y": 2, "Z": 4}, **question)


def test_impossible_evidence_is_refused():
    with pytest.raises(ni.NoiseIdError, match="e_Y would be 6"):
        PAPER.counterfactual({"X": 1, "Y": 7, "Z": 15}, do="X = 2")


def test_formulas_are_in_plain_symbols():
    x, y, z, a = sympy.symbols("X Y Z a")
    assert PAPER.formula(do={"Y": 5}, targets=["Z"]) == {"Z": z - 2 * y + 10}
    assert sympy.expand(LINEAR.formula(do="X = a")["Y"] - (y + 7 * (a - x))) == 0
    assert LINEAR.counterfactual(UNIT, do={"X": a})["Y"] == 7 * a + 5
    assert LINEAR.formula(do="X = 2", targets="Y", hidden="W") == {"Y": y - 7 * x + 14}


def test_the_linear_unit():
    assert LINEAR.counterfactual(UNIT, do="X = 2") == {"W": 5, "Y": 19}
    assert LINEAR.counterfactual(UNIT, do="X = 1") == {"W": 3, "Y": 12}
    assert LINEAR.sample(20_000, do="X = 2", seed=0).Y.mean() == pytest.approx(14, abs=0.1)
    for do in ["X = 2", "W = 0"], ["W = 0", "X = 2"]:
        assert LINEAR.counterfactual(UNIT, do=do) == {"Y": 4}
        assert ni.plan(LINEAR, do=do).noises == {"e_Y"}
    with pytest.raises(ni.NoiseIdError, match="X has two interventions"):
        LINEAR.counterfactual(UNIT, do=["X = 1", "X = 2"])


def test_one_value_per_row():
    rows = pd.DataFrame([(1, 3, 12), (0, 0, 0)], ["b", "a"], list("XWY"))
    assert LINEAR.counterfactual(rows, do={"X": [2, 1]}).Y.to_dict() == {"b": 19, "a": 7}
    assert LINEAR.counterfactual(rows, do={"X": pd.Series({"a": 1, "b": 2})}).Y.tolist() == [19, 7]
    with pytest.raises(ni.NoiseIdError, match="3 values for 2 rows"):
        LINEAR.counterfactual(rows, do={"X": [2, 1, 0]})


def test_a_hidden_mediator():
    seen = {"X": 1, "Y": 12}
    assert LINEAR.counterfactual(seen, do="X = 2", targets="Y") == {"Y": 19}
    law = LINEAR.distribution(seen, do="X = 2")
    assert law.exact and (law.mean("W"), law.var("W"), law.var("Y")) == (F(11, 2), F(1, 10), 0)
    law = LINEAR.distribution(seen, do="W = 0")
    assert (law.mean("Y"), law.var("Y")) == (F(3, 2), F(9, 10))
    assert law.probability("Y > 3/2") == pytest.approx(0.5, abs=1e-12)
    assert law.probability("Abs(Y - 1.5) < sqrt(0.9)") == pytest.approx(math.erf(0.5**0.5), abs=1e-12)
    assert law.quantile("Y", 0.975) == pytest.approx(1.5 + 1.959964 * 0.9**0.5)
    with pytest.raises(ni.NoiseIdError, match="W is unobserved"):
        LINEAR.counterfactual(seen, do="W = 0")


@pytest.mark.parametrize(
    ("model", "seen", "do", "event", "chance"),
    [
        (COIN + "Y := DiscreteUniform(0, 5) < 1 + 3*X", {"X": 0, "Y": 0}, "X = 1", "Y == 1", F(3, 5)),
        (
            COIN + "Y := (X + Categorical({-2: 1/9, -1: 2/9, 0: 3/9, 1: 2/9, 2: 1/9}))^2",
            {"X": 1, "Y": 1}, "X = 2", "Y == 4", F(3, 4),
        ),
        (COIN + "M := xor(X, Bernoulli(1/4)); Y := M or Bernoulli(1/3)", {"X": 1, "Y": 1}, "X = 0", "Y", F(2, 5)),
        (
            COIN + "M := xor(X, Bernoulli(1/4)); Y := M or Bernoulli(1/3)",
            {"X": 1, "M": 1, "Y": 1}, "X = 0", "Y", F(1, 3),
        ),
        (
            COIN + "Z := Bernoulli(1/3); W := xor(Z, Bernoulli(1/4)); Y := xor(X and Z, Bernoulli(1/10))",
            {"X": 0, "W": 1}, "X = 1", {"Y": 1}, F(29, 50),
        ),
        ("A := Bernoulli(1/2); B := Bernoulli(1/2); C := A or B", {"C": 1}, "B = 0", "A == 1", F(2, 3)),
        ("A := Bernoulli(1/2); B := Bernoulli(1/2); C := A or B", {"C": 1}, "B = 0", "C == 1", F(2, 3)),
        ("C := Bernoulli(1/2); A := C or Bernoulli(1/10); B := C; D := A or B", {"D": 1}, "A = 0", "D == 0", F(1, 11)),
        (
            "U ~ Bernoulli(1/2); X := xor(U, Bernoulli(1/4)); Y := (X and U) or Bernoulli(1/3)",
            {"X": 0, "Y": 0}, "X = 1", "Y == 1", F(1, 4),
        ),
        (COIN + "Y := Uniform(0, 1) < 0.2 + 0.4*X", {"X": 0, "Y": 0}, "X = 1", "Y == 1", F(1, 2)),
        (COIN + "Y := Bernoulli(0.2 + 0.4*X)", {"X": 1, "Y": 1}, "X = 0", "Y == 1", F(1, 3)),
        (COIN + "Y := Bernoulli(0.2 + 0.4*X)", {"X": 1}, "X = 0", "Y < factual(Y)", F(2, 5)),
        (
            COIN + 'Y := Categorical({"a": 0.5 - 0.3*X, "b": 0.3, "c": 0.2 + 0.3*X})',
            {"X": 0, "Y": "b"}, "X = 1", {"Y": "c"}, 1,
        ),
    ],
)  # fmt: skip
def test_uncertain_answers_are_exact(model, seen, do, event, chance):
    scm = ni.SCM.parse(model)
    law = scm.distribution(seen, do=do)
    assert law.exact and law.probability(event) == chance and not isinstance(law.probability(event), float)
    unseen = [name for name in scm.graph if name not in seen]
    table = scm.distribution(pd.DataFrame([seen] * 2), do=do, hidden=unseen)
    assert table.exact and table.probability(event).tolist() == pytest.approx([chance] * 2)


def test_the_probabilities_of_causation():
    scm = ni.SCM.parse(COIN + "Y := X if T == 1 else T/2; T ~ Categorical({0: 1/4, 1: 1/2, 2: 1/4})")
    question = {"do": "X = 1", "versus": "X = 0", "event": "Y == 1"}
    assert scm.necessity({}, **question) == scm.sufficiency({}, **question) == F(2, 3)
    assert scm.necessity_and_sufficiency({}, **question) == F(1, 2)
    assert scm.harm({}, do="X = 0", versus="X = 1", utility="10*Y") == 5
    assert scm.harm({}, do="X = 1", versus="X = 0", utility="10*Y") == 0


def test_natural_effects():
    scm = ni.SCM.parse(COIN + "M := DiscreteUniform(0, 3) < 1 + 2*X; Y := X + 2*M + 4*X*M + Bernoulli(1/2)")
    effects = scm.mediation({}, do="X = 1", versus="X = 0", mediators="M", target="Y")
    assert [effects.mean(name) for name in ("direct", "indirect", "total")] == [2, 1, 5]
    assert scm.effect({}, do="X = 1", versus="X = 0", targets="Y").probabilities() == {
        1: F(1, 4),
        5: F(1, 4),
        7: F(1, 2),
    }


@pytest.mark.parametrize(
    ("model", "seen", "do", "answer"),
    [
        ("H := X/2 + e_H; Y := 0.7*X + 0.4*H + e_Y", {"X": F(1, 2), "H": 1, "Y": F(3, 2)}, "H = 2", {"Y": F(19, 10)}),
        ("Y := X^2 + (1 + X^2)*e_Y", {"X": 1, "Y": 5}, "X = 2", {"Y": 14}),
        ("S := exp(X + e_S)", {"X": 0, "S": 0.5}, "X = -3", {"S": pytest.approx(0.024894, abs=1e-6)}),
        ("S := exp(X + e_S)", {"X": 0, "S": 2}, "X = -3", {"S": 2 * sympy.exp(-3)}),
        (
            "I := e_I; N := e_N; E := 2*I + e_E; S := E + N + e_S",
            {"I": 1, "N": 0, "E": 3, "S": 4}, "I = 2", {"E": 5, "S": 6},
        ),
        ("Y := Normal(2*X, 1)", {"X": 1, "Y": 3}, "X = 2", {"Y": 5}),
        ("Y := Normal(2*X, 1)", {"X": 1, "Y": 10_000.0}, "X = 2", {"Y": 10_002}),
    ],
)  # fmt: skip
def test_engine_and_formula_agree_on_known_answers(model, seen, do, answer):
    scm = ni.SCM.parse("X := e_X; " + model)
    assert scm.counterfactual(seen, do=do) == answer
    assert {name: float(form.subs(seen)) for name, form in scm.formula(do=do).items()} == pytest.approx(
        {name: float(value) for name, value in scm.counterfactual(seen, do=do).items()}
    )


def test_evidence_that_says_nothing_leaves_the_prior():
    model = "X := e_X; Y := X*e_Y"
    law = ni.SCM.parse(model + "; e_Y ~ Normal(0, 1)").distribution({"X": 0, "Y": 0}, do="X = 1")
    assert law.exact and (law.mean(), law.std()) == (0, 1)
    with pytest.raises(ni.NoiseIdError, match=r"e_Y ~ Normal\(0, 1\)"):
        ni.SCM.parse(model).distribution({"X": 0, "Y": 0}, do="X = 1")


def test_a_typo_is_no_hidden_variable():
    with pytest.raises(ni.NoiseIdError, match="Did you mean 'W'"):
        LINEAR.counterfactual({"X": 1, "w": 3}, do="X = 2")
    with pytest.raises(ni.NoiseIdError, match="no column 'W'"):
        LINEAR.counterfactual(pd.DataFrame({"X": [1], "w": [3], "Y": [12]}), do="X = 2")


@pytest.mark.parametrize("effect", ["H", "tanh(H)"])
@pytest.mark.parametrize("laws", ["", "; e_H, e_X, e_Y ~ Normal(0, 1)", "; e_H, e_X, e_Y ~ Uniform(-2, 2)"])
def test_a_confounder_that_cancels(effect, laws):
    scm = ni.SCM.parse(f"latent H; H := e_H; X := H + e_X; Y := 2*X + {effect} + e_Y{laws}")
    assert scm.counterfactual({"X": 1, "Y": 3}, do="X = 2") == {"Y": 5}
