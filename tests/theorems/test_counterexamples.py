"""Shrunk models on which the search once broke the planner or the engine."""

import noiseid as ni


def test_a_copy_that_the_equations_drop_stays_out_of_the_units_plan():
    scm = ni.SCM.parse("A := e_A; D := A; C := A - D + e_C; B := A - D - C + e_B")
    assert scm.counterfactual(dict.fromkeys("ABCD", 0), do="D := A", targets="B") == {"B": 0}
