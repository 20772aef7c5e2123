"""Bayes-ball on the twin network, in time that follows the part of the graph that the query touches.

No counterfactual copy is observed, so a ball that goes down into one never comes back. The walk
therefore has two legs: up the copies from the targets, then around the factual world.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Set
from dataclasses import dataclass
from itertools import chain

from noiseid.model.model import Model, reach
from noiseid.model.query import Query, World
from noiseid.symbolic.actions import new_parents


@dataclass(frozen=True)
class Observed:
    """The variables in `names`, or all but those."""

    names: frozenset[str]
    all_but: bool = False

    def __call__(self, name: str) -> bool:
        return (name in self.names) != self.all_but

    def among(self, variables: Set[str]) -> Set[str]:
        return variables - self.names if self.all_but else variables & self.names

    def without(self, variables: Set[str]) -> Observed:
        return Observed(self.names | variables if self.all_but else self.names - variables, self.all_but)


@dataclass(frozen=True)
class Copies:
    """The first leg."""

    changed: tuple[Set[str], ...]
    """For each world, the variables that need a copy there."""
    original: Set[str]
    """Those of them whose original mechanism runs again."""
    read: Set[str]
    """The factual variables that the copies and the targets read."""
    noises: Set[str]
    """The noises that new equations use."""


@dataclass(frozen=True)
class Marks:
    """The second leg."""

    top: Set[str]
    """The factual variables whose mechanism is needed."""
    columns: Set[str]


def copies(model: Model, query: Query) -> Copies:
    wanted: list[set[str]] = [set() for _ in query.worlds]
    wanted[-1].update(query.targets)
    for name, world in chain.from_iterable(quantity.inputs.values() for quantity in query.quantities.values()):
        wanted[world].add(name)
    changed: list[Set[str]] = [frozenset()] * len(wanted)
    original: set[str] = set()
    noises: set[str] = set()
    for world in range(len(wanted) - 1, 0, -1):
        actions = query.worlds[world]
        changed[world] = between = _between(model, actions, wanted[world])
        rerun = between - actions.keys()
        above = wanted[world]
        for name in between & actions.keys():
            action = actions[name]
            if action.rule is None:
                continue
            noises.update(action.rule.noises)
            if action.kind == "semi-soft":
                wanted[action.source].update(action.rule.parents)
                continue
            above.update(parent for parent in action.rule.parents if parent != name)
            if name in action.rule.parents:
                # With no changed parent, the old mechanism gives the factual value: the shift is semi-soft.
                (wanted[0] if between.isdisjoint(model.parents[name]) else rerun).add(name)
        above.update(_step(rerun, model.parents.__getitem__))
        wanted[0] |= above - between
        original |= rerun
    return Copies(tuple(changed), original, wanted[0], noises)


def _between(model: Model, actions: World, targets: Set[str]) -> set[str]:
    """The variables on a directed path from an intervention to a target, after the interventions."""
    if not actions or not targets:
        return set()
    # Descendants of the interventions are the same before and after, so none lies above the first of them.
    # Below, only a new equation can lead back up.
    rewired = {name: new_parents(model, actions, name) for name in actions}
    depth, floor = model.depth, min(map(model.depth.__getitem__, actions))
    ceiling = max(map(depth.__getitem__, chain(targets, *rewired.values())))

    def up(frontier: Set[str]) -> Iterable[str]:
        kept = _step(frontier - rewired.keys(), model.parents.__getitem__)
        return chain(kept, *(rewired[name] for name in frontier & rewired.keys()))

    def down(frontier: Set[str]) -> Iterable[str]:
        return _step(frontier, model.children.__getitem__)

    def sweep(start: Set[str], step: Callable[[Set[str]], Iterable[str]], inside: Set[str]) -> set[str]:
        seen, frontier = set[str](), start & inside
        while frontier:
            seen |= frontier
            frontier = (set(step(frontier)) & inside) - seen
        return seen

    # Search from both ends, the smaller side first, until one is exhausted: it then confines the other.
    above, below = set(targets), set(actions)
    rising, falling = set(above), set(below)
    while rising and falling:
        if len(above) <= len(below):
            rising = {name for name in set(up(rising)) - above if depth[name] >= floor}
            above |= rising
        else:
            falling = {name for name in set(down(falling)) - below if depth[name] <= ceiling}
            below |= falling
    # A path within `above` may enter an intervened variable, but that one is a start anyway.
    return sweep(targets, up, below) if rising else sweep(set(actions), down, above)


def marks(model: Model, observed: Observed, read: Set[str], rerun: Set[str], noises: Collection[str] = ()) -> Marks:
    """Send the ball to the variables `read`, from a child; and to `noises` and the noises of `rerun`."""
    top: set[str] = set()
    bottom: set[str] = set()
    columns: set[str] = set()
    from_child = read
    from_parent = rerun | set(_step(noises, lambda noise: users(model, noise)))
    sharing = {name for names in model.shared.values() for name in names}

    def siblings(names: Set[str]) -> Iterable[str]:
        return (user for name in names & sharing for noise in model.noises(name) for user in users(model, noise))

    from_parent |= set(siblings(rerun))
    while from_child or from_parent:
        seen_above, seen_below = observed.among(from_child), observed.among(from_parent)
        columns |= seen_above
        columns |= seen_below
        rising = ((from_child - seen_above) | seen_below) - top
        falling = ((from_child - seen_above) | (from_parent - seen_below)) - bottom
        top |= rising
        bottom |= falling
        from_child = set(_step(rising, model.parents.__getitem__)) - columns
        from_parent = {*_step(falling, model.children.__getitem__), *siblings(rising)}
    return Marks(top, columns)


def users(model: Model, noise: str) -> list[str]:
    if noise in model.users:
        return model.users[noise]
    stem = noise.removeprefix("e_")
    owners = (stem[: len(stem) - extra] for extra in range(len(stem) - len(stem.rstrip("_")) + 1))
    return [name for name in owners if name in model.parents and noise in model.noises(name)]


def hidden_ancestors(model: Model, marked: Marks, start: Set[str]) -> set[str]:
    """The start, and the unobserved variables reached by walking up from it."""
    hidden = marked.top - marked.columns
    if not hidden:
        return set(start)
    return reach(start, lambda name: (parent for parent in model.parents[name] if parent in hidden))


def _step(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> Iterable[str]:
    return chain.from_iterable(map(neighbours, names))
