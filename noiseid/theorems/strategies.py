"""Hypothesis strategies. Each draws only valid values, so that a failure shrinks to a model that can be sketched."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import networkx as nx
from hypothesis import strategies as st

from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import literal
from noiseid.model.query import Action
from noiseid.symbolic.printing import quote
from noiseid.theorems import terms
from noiseid.theorems.oracle import Oracle
from noiseid.theorems.problem import LAWS, NORMAL, UNIFORM, Problem
from noiseid.theorems.terms import Term, constant

NAMES = "ABCDEFGH"
KINDS = ("hard", "semi-soft", "shift", "own noise", "policy", "fresh noise")


@dataclass(frozen=True)
class Family:
    """How parents are combined, how a variable's own noise then joins them, and that noise's laws."""

    combine: tuple[str, ...]
    attach: tuple[str, ...]
    laws: tuple[str, ...]
    extra: str = "Bernoulli(1/3)"
    """The law of a shared or a fresh noise."""


_SUMS = ("({} + {})", "({} - {})")
_LINEAR = (*_SUMS, "({} + 2*{})", "({}/2 + {})")
_WHOLE = (*_SUMS, "({}*{})", "({} >= {})", "({} == {})", "Min({}, {})", "(({} + {}) % 3)", "({} if {} else 1)")
_ONE_TO_ONE = ("({} + {})", "({0} + (1 + Abs({0}))*{1})", "({} + {}**3)", "({0} + {1}**3 + {1})")
_TWO_TO_ONE = ("Abs({} + {})", "(({} + {})**2)")
FAMILIES = {
    "finite": Family(_WHOLE, _WHOLE, tuple(law for law in LAWS if law not in (NORMAL, UNIFORM))),
    "gated": Family(("({} - {})", "({}*{})", "({} if {} else 1)"), ("({} + {})", "({}*{})"), ("Bernoulli(1/3)",)),
    "linear": Family(_LINEAR, _LINEAR, (NORMAL,), NORMAL),
    "non-linear": Family((*_SUMS, "({}*({} % 3))", "Max({}, {})"), _ONE_TO_ONE + _TWO_TO_ONE, (NORMAL,)),
    "threshold": Family(_WHOLE, ("({} > {})", "({0} - ({0} > {1}))"), (UNIFORM,)),
}


def _pick(draw: st.DrawFn, options: Sequence[Any]) -> Any:
    return options[draw(st.integers(0, len(options) - 1))]


def _some(draw: st.DrawFn, names: Sequence[str], one_in: int) -> list[str]:
    return [name for name in names if _pick(draw, range(one_in)) == one_in - 1]


def _among(chosen: str | Collection[str], known: Collection[str], what: str) -> list[str]:
    listed = [chosen] if isinstance(chosen, str) else list(chosen)
    if not listed or not set(listed) <= set(known):
        raise NoiseIdError(f"Choose {what} among {listing(known)}, and not {chosen!r}.")
    return listed


@st.composite
def graphs(draw: st.DrawFn, max_variables: int = 6) -> nx.DiGraph:
    """Acyclic graphs whose causal order need not be that of the names."""
    if not 2 <= max_variables <= len(NAMES):
        raise NoiseIdError(f"max_variables must lie from 2 to {len(NAMES)}, since the oracle enumerates every unit.")
    order = draw(st.permutations(NAMES[: max(draw(st.integers(2, max_variables)) for _ in range(2))]))
    graph = nx.empty_graph(sorted(order), nx.DiGraph)
    graph.add_edges_from(pair for pair in combinations(order, 2) if _pick(draw, (False, True, True)))
    return graph


def _combined(draw: st.DrawFn, family: Family, names: Sequence[str]) -> Term:
    term = terms.variable(names[0]) if names else constant(_pick(draw, (0, 1, 2)))
    for name in names[1:]:
        term = term.then(_pick(draw, family.combine), terms.variable(name))
    return term


@st.composite
def interventions(
    draw: st.DrawFn,
    graph: nx.DiGraph,
    names: Sequence[str],
    noises: Mapping[str, str],
    levels: Mapping[str, Sequence[Any]],
    family: Family = FAMILIES["finite"],
    kinds: Collection[str] = KINDS,
) -> dict[str, Action]:
    """On some of the `names`. A new equation may read any of them that leaves the graph acyclic, even a former child.

    `noises` names the variables' own noises. A variable with `levels` is only set to one, and never read.
    """
    allowed = _among(kinds, KINDS, "interventions")
    first = _pick(draw, [name for name in names if graph.succ[name]] or names)
    chosen = {name: _pick(draw, allowed) for name in (first, *_some(draw, names[:12], 6))}
    numbers, actions, after = [name for name in names if name not in levels], {}, nx.DiGraph(graph)
    after.remove_edges_from(list(graph.in_edges(name for name in chosen if chosen[name] != "shift")))
    for name, kind in chosen.items():
        number = constant(_pick(draw, (0, 1, 0, 2, -1)))
        if name in levels:
            value = _pick(draw, levels[name])
            actions[name] = Action("hard", f"{quote(name)} = {literal(value)}", value)
        elif kind == "hard":
            actions[name] = terms.action(name, "hard", number)
        elif kind == "semi-soft":
            read = _combined(draw, family, [name, *_some(draw, numbers[:12], 6)])
            actions[name] = terms.action(name, "semi-soft", read.then("({} + {})", number))
        else:
            below = nx.descendants(after, name) | {name}
            parents = _some(draw, [n for n in numbers if n not in below][:12], 6 if kind == "shift" else 2)
            after.add_edges_from((parent, name) for parent in parents)
            term = _combined(draw, family, [name] * (kind == "shift") + parents).then("({} + {})", number)
            if kind == "own noise" and name in noises:
                term = term.then(_pick(draw, family.attach), terms.noise(noises[name]))
            elif kind == "fresh noise":
                term = term.then(_pick(draw, family.combine), terms.noise(f"e_{name}_new", family.extra))
            actions[name] = terms.action(name, "soft", term)
    return actions


@st.composite
def pairs(draw: st.DrawFn) -> Problem:
    """X causes Y and is set to a value. There are few enough of these to try them all."""
    family, x, own = FAMILIES["finite"], terms.variable("X"), terms.noise("e_Y")
    equations = {"X": terms.noise("e_X"), "Y": x.then(_pick(draw, family.attach), own)}
    law = _pick(draw, family.laws)
    value, *unit = (_pick(draw, list(LAWS[law])) for _ in range(3))
    oracle = Oracle(equations, {"X": terms.action("X", "hard", constant(value))})
    laws = dict.fromkeys(oracle.noises, law)
    return Problem("finite", oracle, laws, {}, dict(zip(laws, unit, strict=True)), ("X", "Y"), ("Y",))


@st.composite
def problems(
    draw: st.DrawFn,
    families: str | Collection[str] = tuple(FAMILIES),
    kinds: str | Collection[str] = KINDS,
    max_variables: int = 6,
    hidden: bool = True,
    shared: bool = True,
) -> Problem:
    """A model, interventions, targets, and the evidence of one unit. `hidden` and `shared` allow gaps and confounders.

    A non-linear model is observed in full and shares no noise, since only then is there an exact answer.
    """
    label, graph = _pick(draw, _among(families, FAMILIES, "families")), draw(graphs(max_variables))
    family, names, open_ended = FAMILIES[label], list(graph), label != "non-linear"
    sharing = {noise: _some(draw, names, 2) for noise in _some(draw, "UV", 4)} if shared and open_ended else {}
    equations, laws, centres = {}, dict[str, str](), dict[str, Term]()
    for name in names:
        term = _combined(draw, family, list(graph.pred[name]))
        for noise in (noise for noise, users in sharing.items() if name in users):
            term = term.then(_pick(draw, family.combine), terms.noise(noise))
        if not (term.parents and _pick(draw, range(12)) == 11):  # now and then a variable has no noise of its own
            template, own = _pick(draw, family.attach), terms.noise(f"e_{name}")
            laws[f"e_{name}"] = _pick(draw, family.laws)
            centres |= {f"e_{name}": term} if template in _TWO_TO_ONE else {}
            term = own if (template, term.text) == ("({} + {})", "0") else term.then(template, own)
        equations[name] = term
    owners = {name: f"e_{name}" for name in names if f"e_{name}" in laws}
    oracle = Oracle(equations, draw(interventions(graph, names, owners, {}, family, kinds)))
    laws = {noise: laws.get(noise, family.extra) for noise in oracle.noises}
    unit = {noise: _pick(draw, list(LAWS[law])) for noise, law in laws.items()}
    unseen = _some(draw, names, 2) if hidden and open_ended and _pick(draw, (False, True)) else []
    last = [name for name in oracle.rewired if name in oracle.reached][-1]
    targets = dict.fromkeys([last, *_some(draw, names, 6)])
    return Problem(label, oracle, laws, centres, unit, tuple(n for n in names if n not in unseen), tuple(targets))
