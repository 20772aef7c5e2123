from collections import UserDict
from dataclasses import replace

import networkx as nx
import pytest

import noiseid as ni

CHAIN = [("X", "Y"), ("Y", "Z")]


@pytest.mark.parametrize(
    ("do", "noises", "mechanisms", "columns"),
    [
        (["X"], "YZ", "YZ", "XYZ"),
        ("Y", "Z", "Z", "YZ"),
        ({"Y": ni.SemiSoft()}, "Z", "Z", "YZ"),
        ({"Y": ni.Soft()}, "YZ", "YZ", "XYZ"),
        ({"Z": ni.Soft()}, "Z", "Z", "YZ"),
        ("Y := Y + 1", "Z", "Z", "YZ"),
        (["X = 1", "Y = 2", "Z := X + e_Z"], "Z", "Z", "YZ"),
        ("Z = 1", "", "", ""),
        ({}, "", "", "Z"),
    ],
)
def test_plans_on_a_bare_graph(do, noises, mechanisms, columns):
    plan = ni.plan(CHAIN, do=do, targets="Z")
    assert (plan.noises, plan.mechanisms, plan.columns) == ({f"e_{n}" for n in noises}, set(mechanisms), set(columns))


def test_paths_run_in_the_new_graph():
    assert ni.plan(CHAIN, do=["Y = 1", "X := Z + e_X"], targets="X").noises == {"e_X", "e_Z"}
    with pytest.raises(ni.NoiseIdError, match="cycle"):
        ni.plan(CHAIN, do="X := Z", targets="X")


def test_partial_evidence_needs_the_mechanism_of_a_variable_that_was_set():
    plan = ni.plan([("Z", "X"), ("Z", "Y"), ("X", "Y")], do="X", targets="Y", evidence=["X"])
    assert (plan.noises, plan.prior, plan.mechanisms) == ({"e_Z"}, {"e_Y"}, {"X", "Y", "Z"})
    assert "e_X  summed out" in str(plan)


@pytest.mark.parametrize(
    ("equations", "evidence", "level"),
    [
        ("N := M + e_N; Y := N - M + e_Y", None, "by the equations"),
        ("Y := X*M + e_Y", None, "by the equations"),
        ("Y := (M if X > 0 else 1) + e_Y", None, "by the equations"),
        ("Y := sin(M)^2 + cos(M)^2 + (M + 1)^2 - M^2 - 2*M + e_Y", None, "by the equations"),
        ("Z := e_Z; Y := Z*M + e_Y", {"X": 1, "M": 1, "Z": 0, "Y": 2}, "for this unit"),
        ("Z := e_Z; Y := Z*M + e_Y", {"X": 1, "M": 1, "Z": 1, "Y": 2}, None),
        ("Y := M*e_Y", {"X": 0, "M": 0, "Y": 0}, None),
        ("Y := (M > 1000) + e_Y", None, None),
        ("Y := 1e-30*M^2 + M - M + e_Y", None, None),
    ],
)
def test_a_noise_goes_only_on_proof(equations, evidence, level):
    plan = ni.plan(ni.SCM.parse(f"X := e_X; M := X + e_M; {equations}"), do="X = 0", targets="Y", evidence=evidence)
    assert ("e_M" in plan.noises) == (level is None)
    assert f"e_M  {f'not needed: {level}' if level else 'needed'}" in str(plan)


def test_the_reasons_name_a_path_or_a_theorem():
    text = str(ni.plan([*CHAIN, ("W", "Y"), ("Y", "V")], do="X", targets="Z"))
    assert "e_Y  needed: Y is on the path X -> Y -> Z" in text
    assert all(f"(Theorem{which})" in text for which in ("s 1 and 4", " 2", " 3"))


def test_proposed_noises():
    plan = ni.plan(CHAIN, do="X", targets="Z")
    assert plan.sufficient(["e_X", "e_Y", "e_Z"]) and not plan.minimal(["e_X", "e_Y", "e_Z"])
    assert plan.minimal({"e_Y", "e_Z"}) and not plan.sufficient("e_Z")
    with pytest.raises(ni.NoiseIdError, match="no noise 'e_Q'"):
        plan.sufficient(["e_Q"])


def test_a_local_question_looks_at_few_variables():
    looked = set()

    class Watched(UserDict):
        def __getitem__(self, name):
            looked.add(name)
            return self.data[name]

    model = ni.SCM(nx.path_graph(20_000, nx.DiGraph)).model
    watched = replace(model, parents=Watched(model.parents))
    object.__setattr__(watched, "children", Watched(model.children))
    looked.clear()
    assert len(ni.plan(watched, do=[10_000], targets=10_003).noises) == 3 and len(looked) < 10
    assert len(ni.plan(model, do=[0], targets=19_999).noises) == 19_999


def test_deep_models_plan_and_answer_and_refuse_a_huge_formula():
    rungs = (f"A{i + 1} := tanh(A{i} + B{i}) + e_A{i + 1}; B{i + 1} := sin(A{i})*B{i} + e_B{i + 1}" for i in range(200))
    ladder = ni.SCM.parse("A0; B0; " + "; ".join(rungs))
    assert len(ni.plan(ladder, do="A0 = 2", targets="A200").noises) == 399
    assert ladder.counterfactual(dict.fromkeys(ladder.graph, 1), do="A0 = 2", targets="A200")["A200"] == pytest.approx(
        1
    )
    with pytest.raises(ni.NoiseIdError, match="outgrows"):
        ladder.formula(do="A0 = 2", targets="A200")
    chain = ni.SCM.parse("V0; " + "; ".join(f"V{i + 1} := V{i} + e_V{i + 1}" for i in range(2_000)))
    assert chain.counterfactual(dict.fromkeys(chain.graph, 0), do="V0 = 2", targets="V2000") == {"V2000": 2}
