"""Hypothesis strategies. Each draws only valid values, so that a failure shrinks to a model that can be sketched."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
from hypothesis import strategies as st

from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import literal
from noiseid.model.model import Model
from noiseid.model.query import Action
from noiseid.symbolic.printing import quote
from noiseid.theorems import terms
from noiseid.theorems.oracle import Oracle
from noiseid.theorems.problem import LABELS, LAWS, NORMAL, UNIFORM, Problem
from noiseid.theorems.terms import RANK, Term, constant

NAMES = "ABCDEFGH"
KINDS = ("hard", "semi-soft", "shift", "own noise", "policy", "fresh noise")
MOST_CANDIDATES = 12
"""Of a user's variables, for further interventions and for new parents."""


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
_DRAWS = (
    "Bernoulli(1/3 if {0} else 2/3)",
    "DiscreteUniform({0}, {0} + 2)",
    "Categorical({{2: 1/3, 0: 2/3 if {0} else 0, 1: 0 if {0} else 2/3}})",
)
FAMILIES = {
    "finite": Family(_WHOLE, _WHOLE, tuple(law for law in LAWS if law not in (NORMAL, UNIFORM, RANK))),
    "gated": Family(("({} - {})", "({}*{})", "({} if {} else 1)"), ("({} + {})", "({}*{})"), ("Bernoulli(1/3)",)),
    "linear": Family(_LINEAR, _LINEAR, (NORMAL,), NORMAL),
    "non-linear": Family((*_SUMS, "({}*({} % 3))", "Max({}, {})"), _ONE_TO_ONE + _TWO_TO_ONE, (NORMAL,)),
    "threshold": Family(_WHOLE, ("({} > {})", "({0} - ({0} > {1}))"), (UNIFORM,)),
    "varying": Family(_WHOLE, _DRAWS, (RANK,)),
}


def pick(draw: st.DrawFn, options: Sequence[Any]) -> Any:
    return options[draw(st.integers(0, len(options) - 1))]


def some(draw: st.DrawFn, names: Sequence[str], one_in: int) -> list[str]:
    """Each with a chance of one in so many. It shrinks to none."""
    return [name for name in names if pick(draw, range(one_in)) == one_in - 1]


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
    graph.add_edges_from(pair for pair in combinations(order, 2) if pick(draw, (False, True, True)))
    return graph


def _combined(draw: st.DrawFn, family: Family, names: Sequence[str], labelled: Collection[str] = ()) -> Term:
    read = [terms.variable(name) for name in names]
    for index, name in enumerate(names):
        if name in labelled:
            read[index] = read[index].then("({} == {})", constant(pick(draw, LABELS)))
    term = read[0] if read else constant(pick(draw, (0, 1, 2)))
    for other in read[1:]:
        term = term.then(pick(draw, family.combine), other)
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
    fresh: str = "new",
) -> dict[str, Action]:
    """On some of the `names`. A new equation may read any of them that leaves the graph acyclic, even a former child.

    `noises` names the variables' own noises. A variable with `levels` is only set to one, and never read.
    `fresh` ends the name of a policy's noise.
    """
    allowed = _among(kinds, KINDS, "interventions")
    first = pick(draw, [name for name in names if graph.succ[name]] or names)
    chosen = {name: pick(draw, allowed) for name in (first, *some(draw, names[:MOST_CANDIDATES], 6))}
    numbers = [name for name in names if name not in levels]
    after = nx.DiGraph(graph)
    after.remove_edges_from(list(graph.in_edges(name for name in chosen if chosen[name] != "shift")))
    actions = {}
    for name, kind in chosen.items():
        number = constant(pick(draw, (0, 1, 0, 2, -1)))
        if name in levels:
            value = pick(draw, levels[name])
            actions[name] = Action("hard", f"{quote(name)} = {literal(value)}", value)
        elif kind == "hard":
            actions[name] = terms.action(name, "hard", number)
        elif kind == "semi-soft":
            read = _combined(draw, family, [name, *some(draw, numbers[:MOST_CANDIDATES], 6)])
            actions[name] = terms.action(name, "semi-soft", read.then("({} + {})", number))
        else:
            below = nx.descendants(after, name) | {name}
            candidates = [other for other in numbers if other not in below][:MOST_CANDIDATES]
            parents = some(draw, candidates, 6 if kind == "shift" else 2)
            after.add_edges_from((parent, name) for parent in parents)
            term = _combined(draw, family, [name, *parents] if kind == "shift" else parents).then("({} + {})", number)
            if kind == "own noise" and name in noises:
                term = term.then(pick(draw, family.attach), terms.noise(noises[name]))
            elif kind == "fresh noise":
                term = term.then(pick(draw, family.combine), terms.noise(f"e_{name}_{fresh}", family.extra))
            actions[name] = terms.action(name, "soft", term)
    return actions


def interventions_in(model: Model, kinds: str | Collection[str]) -> st.SearchStrategy[dict[str, Action]]:
    """The same for a user's model, less its vectors and images."""
    scalars = [name for name in model.parents if not model.kind(name).shape]
    own = {name: model.own_noise(name) for name in scalars if model.own_noise(name) in model.noises(name)}
    levels = {name: kind.levels for name, kind in model.kinds.items() if kind.levels}
    return interventions(model.graph, scalars, own, levels, kinds=kinds)


@st.composite
def pairs(draw: st.DrawFn) -> Problem:
    """X causes Y and is set to a value. There are few enough of these to try them all."""
    family = FAMILIES["finite"]
    equations = {"X": terms.noise("e_X"), "Y": terms.variable("X").then(pick(draw, family.attach), terms.noise("e_Y"))}
    law = pick(draw, family.laws)
    value, *unit = (pick(draw, list(LAWS[law])) for _ in range(3))
    oracle = Oracle(equations, {"X": terms.action("X", "hard", constant(value))})
    laws = dict.fromkeys(oracle.noises, law)
    return Problem("finite", oracle, laws, {}, dict(zip(laws, unit, strict=True)), ("X", "Y"), ("Y",))


class _Equations(NamedTuple):
    terms: dict[str, Term]
    laws: dict[str, str]
    """Of the variables' own noises."""
    centres: dict[str, Term]


def _equations(
    draw: st.DrawFn, graph: nx.DiGraph, family: Family, shared: bool, labelled: Collection[str]
) -> _Equations:
    sharing = {noise: some(draw, list(graph), 2) for noise in some(draw, "UV", 4)} if shared else {}
    drawn = _Equations({}, {}, {})
    for name in graph:
        term = _combined(draw, family, list(graph.pred[name]), labelled)
        for noise, users in sharing.items():
            if name in users:
                term = term.then(pick(draw, family.combine), terms.noise(noise))
        noiseless = term.parents and some(draw, [name], 12)
        if not noiseless:
            own = f"e_{name}"
            template = pick(draw, family.attach)
            drawn.laws[own] = pick(draw, family.laws)
            if template in _TWO_TO_ONE:
                drawn.centres[own] = term
            bare = template == "({} + {})" and term.text == "0"
            term = terms.noise(own) if bare else term.then(template, terms.noise(own))
        if name in labelled:
            term = term.then('("hi" if {} > {} else "lo")', constant(0))
        drawn.terms[name] = term
    return drawn


def own_noises(laws: Mapping[str, str]) -> dict[str, str]:
    """For each variable, the noise of its own that a new equation can name."""
    return {name: f"e_{name}" for name in NAMES if laws.get(f"e_{name}", RANK) != RANK}


@st.composite
def problems(
    draw: st.DrawFn,
    families: str | Collection[str] = tuple(FAMILIES),
    kinds: str | Collection[str] = KINDS,
    max_variables: int = 6,
    hidden: bool = True,
    shared: bool = True,
    labels: bool = False,
) -> Problem:
    """A model, interventions, targets, and the evidence of one unit.

    A non-linear model is observed in full and shares no noise, since only then is there an exact answer.
    """
    family_name = pick(draw, _among(families, FAMILIES, "families"))
    family = FAMILIES[family_name]
    graph = draw(graphs(max_variables))
    names = list(graph)
    open_ended = family_name != "non-linear"
    labelled = some(draw, names, 6) if labels and NORMAL not in family.laws else []
    equations, own_laws, centres = _equations(draw, graph, family, shared and open_ended, labelled)
    levels = dict.fromkeys(labelled, LABELS)
    oracle = Oracle(equations, draw(interventions(graph, names, own_noises(own_laws), levels, family, kinds)))
    laws = {noise: own_laws.get(noise, family.extra) for noise in oracle.noises}
    unit = {noise: pick(draw, list(LAWS[law])) for noise, law in laws.items()}
    unseen = some(draw, names, 2) if hidden and open_ended and pick(draw, (False, True)) else []
    observed = tuple(name for name in names if name not in unseen)
    last = [name for name in oracle.rewired if name in oracle.reached][-1]
    targets = tuple(dict.fromkeys([last, *some(draw, names, 6)]))
    return Problem(family_name, oracle, laws, centres, unit, observed, targets, tuple(labelled))
