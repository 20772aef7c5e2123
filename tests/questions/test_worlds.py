"""Questions that span worlds."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import noiseid as ni
from noiseid.data.forms import wrap
from noiseid.model.query import FACTUAL, Query, Ref, World
from noiseid.questions.distribution import solved
from noiseid.questions.question import Question
from noiseid.symbolic.actions import world

COINS = ni.SCM.parse("T := Bernoulli(1/2); Y := 10*T + Bernoulli(1/2)")
POLICIES = {"do": "T := Bernoulli(0.9)", "versus": "T := Bernoulli(0.1)"}
MEDIATED = ni.SCM.parse("X := e_X; M := 2*X + e_M; Y := X + 3*M + e_Y; e_X, e_M, e_Y ~ Normal(0, 1)")
UNIT = {"X": 0, "M": 1, "Y": 5}


def test_two_random_policies_draw_independently():
    law = COINS.effect({}, targets="Y", **POLICIES)
    assert law.exact
    assert law.probabilities() == {10: Fraction(81, 100), 0: Fraction(18, 100), -10: Fraction(1, 100)}
    assert COINS.harm({}, utility="Y", **POLICIES) == Fraction(1, 10)
    assert COINS.necessity_and_sufficiency({}, event="Y >= 10", **POLICIES) == Fraction(81, 100)


@pytest.mark.parametrize("evidence", [{}, {"T": 1, "Y": 10}, pd.DataFrame({"T": [0, 1], "Y": [1, 10]})])
def test_their_effect_is_the_same_for_any_evidence(evidence):
    assert np.asarray(COINS.effect(evidence, targets="Y", **POLICIES).mean(), float) == pytest.approx(8)


def test_continuous_policies_draw_independently_too():
    law = MEDIATED.effect(UNIT, do="M := Normal(1, 3)", versus="M := Normal(0, 4)", targets="Y")
    assert (law.exact, law.mean(), law.var()) == (True, 3, 9 * 25)


def test_one_policy_draws_once_however_it_is_written():
    assert COINS.effect({}, do="T := Bernoulli(1/2)", versus="T := Bernoulli(0.5)", targets="Y").value() == 0


def test_mediation_keeps_each_policys_draw_in_its_nested_world():
    scm = ni.SCM.parse("T := Bernoulli(1/2); M := T; Y := 10*T + M")
    law = scm.mediation({}, mediators="M", target="Y", **POLICIES)
    assert [law.mean(part) for part in ("direct", "indirect", "total")] == [8, Fraction(4, 5), Fraction(44, 5)]
    assert law.probability("direct + indirect == total") == 1


def test_a_mediator_in_the_target_is_the_borrowed_one():
    law = MEDIATED.mediation(UNIT, do="X = 1", mediators="M", target="M + X")
    assert [law.value(part) for part in ("direct", "indirect", "total")] == [1, 2, 3]


def test_a_policys_draw_is_not_a_variables_noise_of_the_same_name():
    scm = ni.SCM.parse("T := Bernoulli(1/2); T_new := Bernoulli(1/2); e_T_new_2 := 1; Y := T + 2*T_new")
    law = scm.distribution({"T_new": 1, "e_T_new_2": 1}, do="T := Bernoulli(1/4)", targets="Y")
    assert law.probabilities() == {2: Fraction(3, 4), 3: Fraction(1, 4)}


def ask(where, unit=UNIT):
    return Question.of(MEDIATED.projection, Query.of(where, ["Y"]), wrap(MEDIATED.model, unit))


@pytest.mark.parametrize(
    ("closed", "value", "noises"),
    [([("X", "Y")], 11, {"e_M", "e_Y"}), ([("X", "M")], 6, {"e_Y"}), ([("X", "M"), ("X", "Y")], 5, set())],
)
def test_an_action_travels_only_along_open_edges(closed, value, noises):
    question = ask(World(world(MEDIATED.model, "X = 1").actions, dict.fromkeys(closed, FACTUAL)))
    assert solved(question).value() == value
    assert question.needs.stages[0].noises == noises


def test_a_redrawn_noise_has_its_prior_and_the_others_stay():
    question = ask(World(redrawn=frozenset(["e_M"])))
    law = solved(question)
    assert (law.mean(), law.var()) == (2, 9)
    assert (question.needs.noises, question.needs.prior) == ({"e_Y"}, {"e_M'"})


def test_worlds_are_values():
    first, second, other = (world(MEDIATED.model, do) for do in (["X = 1", "M = 2"], {"M": 2, "X": 1}, "X = 2"))
    assert len({Ref("Y", first), Ref("Y", second), Ref("Y", other)}) == 2


def test_two_arrays_or_two_callables_are_two_actions():
    rows = pd.DataFrame([UNIT, UNIT])
    assert MEDIATED.effect(rows, do={"M": [1, 2]}, versus={"M": [0, 0]}).mean().tolist() == [3, 6]
    assert MEDIATED.effect(UNIT, do={"M": lambda m: m + 1}, versus={"M": lambda m: m - 1}, targets="Y").mean() == 6


def test_a_label_that_a_variable_lacks_is_refused_in_the_factual_world_too():
    scm = ni.SCM.parse('S := Categorical({"f": 1/2, "m": 1/2}); Y := (S == "m") + Bernoulli(1/2)')
    with pytest.raises(ni.NoiseIdError, match="S has no level 'male'"):
        scm.distribution({}, do="S = f").probability('factual(S) == "male"')


@pytest.mark.parametrize("call", ["effect", "harm", "necessity", "mediation", "audit"])
def test_a_misspelt_option_names_the_call_that_was_made(call):
    with pytest.raises(TypeError, match=rf"SCM\.{call}\(\).*'hiden'"):
        getattr(COINS, call)({}, do="T = 1", hiden="T")


def test_an_audit_takes_rounding_for_no_change():
    scm = ni.SCM.parse("S := Bernoulli(1/2); W := 30000 + 5000*S + Normal(0, 4000)")
    rows = scm.sample(300, seed=0)
    assert scm.audit(rows, lambda seen: seen.W - 5000 * seen.S - 30000, do="S <- 1 - S").fair
    assert scm.audit(rows, lambda seen: seen.W - 4999.999 * seen.S, do="S <- 1 - S").affected == 1


ROWS = pd.DataFrame({"T": [0, 1], "Y": [1, 10]})


@pytest.mark.parametrize(
    "ask",
    [
        lambda: COINS.necessity({}, do="T = 1", versus=None, event="Y > 5"),
        lambda: COINS.effect({}, do="T = 1", targets=3.5),
        lambda: COINS.audit(ROWS, None, do="T = 1"),
        lambda: COINS.audit(ROWS, len, do="T = 1", features=[]),
        lambda: COINS.audit(ROWS[:0], lambda seen: seen.Y, do="T = 1"),
        lambda: ni.intervals(COINS, ROWS, data=ROWS, do="T = 1", level="a"),
    ],
)
def test_a_senseless_argument_is_refused(ask):
    with pytest.raises(ni.NoiseIdError):
        ask()
