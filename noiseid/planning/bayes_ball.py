"""Bayes-ball on the twin network, in time that follows the part of the graph that the query touches.

No counterfactual copy is observed, so a ball that goes down into one never comes back. The walk
therefore has two legs: up the copies from the targets, then around the factual world.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, filterfalse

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

    @cached_property
    def hidden(self) -> Set[str]:
        return self.top - self.columns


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
        above.update(filterfalse(between.__contains__, _step(rerun, model.parents)))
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

    def up(name: str) -> Iterable[str]:
        return rewired[name] if name in rewired else model.parents[name]

    # Search from both ends until one search is exhausted: what it found then confines the other. The
    # search down gets an eighth of the steps, so that it costs little when both are long.
    above, below = set(targets), set(actions)
    falling = _search(below, model.children.__getitem__, depth, 0, ceiling)
    for steps, _ in enumerate(_search(above, up, depth, floor, ceiling)):
        if steps % 8 == 7 and not next(falling, False):
            return _within(below, targets, up)
    # A path within `above` may enter an intervened variable, but that one is a start anyway.
    return _within(above, actions.keys(), model.children.__getitem__)


def _search(
    seen: set[str], step: Callable[[str], Iterable[str]], depth: Mapping[str, int], low: int, high: int
) -> Iterator[bool]:
    """Grow `seen` by what steps lead to within these depths, pausing after each variable."""
    queue = list(seen)
    for name in queue:
        for other in step(name):
            if other not in seen and low <= depth[other] <= high:
                seen.add(other)
                queue.append(other)
        yield True


def _within(left: set[str], start: Set[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    """What steps lead to without leaving a set, which is used up."""
    queue = list(left.intersection(start))
    left.difference_update(queue)
    for name in queue:
        for other in step(name):
            if other in left:
                left.remove(other)
                queue.append(other)
    return set(queue)


def marks(model: Model, observed: Observed, read: Set[str], rerun: Set[str], noises: Collection[str] = ()) -> Marks:
    """Send the ball to the variables `read`, from a child; and to `noises` and the noises of `rerun`."""
    top: set[str] = set()
    bottom: set[str] = set()
    columns: set[str] = set()
    from_child = read
    from_parent = rerun | {user for noise in noises for user in users(model, noise)}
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
        from_child = set(filterfalse(columns.__contains__, _step(rising, model.parents)))
        from_parent = {*_step(falling, model.children), *siblings(rising)}
    return Marks(top, columns)


def users(model: Model, noise: str) -> list[str]:
    if noise in model.users:
        return model.users[noise]
    stem = noise.removeprefix("e_")
    owners = (stem[: len(stem) - extra] for extra in range(len(stem) - len(stem.rstrip("_")) + 1))
    return [name for name in owners if name in model.parents and noise in model.noises(name)]


def hidden_ancestors(model: Model, marked: Marks, start: Set[str]) -> set[str]:
    """The start, and the unobserved variables reached by walking up from it."""
    if not marked.hidden:
        return set(start)
    return reach(start, lambda name: filter(marked.hidden.__contains__, model.parents[name]))


def _step(names: Set[str], neighbours: Mapping[str, Iterable[str]]) -> Iterable[str]:
    if len(names) * 3 > len(neighbours):  # going through memory in order is then the quicker way
        return chain.from_iterable(compress(neighbours.values(), map(names.__contains__, neighbours)))
    return chain.from_iterable(map(neighbours.__getitem__, names))
