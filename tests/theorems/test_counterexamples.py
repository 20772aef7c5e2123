"""Shrunk models on which the search once broke the planner or the engine."""

from fractions import Fraction

import pytest

import noiseid as ni


def test_a_copy_that_the_equations_drop_stays_out_of_the_units_plan():
    scm = ni.SCM.parse("A := e_A; D := A; C := A - D + e_C; B := A - D - C + e_B")
    assert scm.counterfactual(dict.fromkeys("ABCD", 0), do="D := A", targets="B") == {"B": 0}


def test_equations_with_no_noise_plan_none():
    assert not ni.plan(ni.SCM.parse("X := 1; Y := X + 1"), do="X = 2").noises


def test_a_formula_with_nested_sines_is_found_and_squares_still_cancel():
    rungs = [f"A{n + 1} := tanh(A{n} + B{n}) + e_A{n + 1}; B{n + 1} := sin(A{n}*B{n}) + e_B{n + 1}" for n in range(5)]
    ladder = ni.SCM.parse("; ".join(["A0 := e_A0; B0 := e_B0", *rungs]))
    assert len(ladder.formula(do="A0 = 1")) == 10
    circle = ni.SCM.parse("X := e_X; M := X + e_M; Y := sin(M)^2 + cos(M)^2 + X + e_Y")
    assert ni.plan(circle, do="X = 1", targets="Y").noises == {"e_Y"}


def test_shrinking_keeps_thresholds_apart_so_that_they_are_enumerated():
    scm = ni.SCM.parse("""
        B := e_B; E := e_E; C := 0 > e_C; F := B > e_F; D := (C if E else 1) + F > e_D
        e_C, e_D, e_F ~ Uniform(0, 3)
    """)
    law = scm.distribution(dict.fromkeys("BCDEF", 0), do=["B <- B + 1", "C := 1 > e_C"], targets="D")
    assert law.exact and law.mean() == Fraction(1, 6)


@pytest.mark.parametrize("condition", ["DiscreteUniform(B, B + 2) > 1", "Abs(sin(Uniform(0, 3)) - 1/2) < (1 + B)/1000"])
def test_a_label_is_abducted_where_its_condition_has_no_closed_inverse(condition):
    scm = ni.SCM.parse(f'B := Bernoulli(1/2); E := "hi" if {condition} else "lo"')
    law = scm.distribution({"B": 1, "E": "hi"}, do="B = 0", draws=400)
    assert law.probability('E == "hi"') == pytest.approx(1 / 2, abs=0.1)  # four standard errors


def test_a_new_equation_with_its_own_noise_is_still_confounded():
    scm = ni.SCM.parse("A := e_A; B := A + e_B; e_A, e_B ~ Bernoulli(1/2); A <-> B")
    with pytest.raises(ni.NotIdentified):
        scm.distribution({}, do="A := 2*e_A", targets="B")
