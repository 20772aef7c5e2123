"""Which variables a world can change on the way to some targets, in time that follows that part of the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from itertools import chain

from noiseid.model.model import Model
from noiseid.model.query import World

Step = Callable[[str], Iterable[str]]

STEPS_UP = 8
"""The search up takes this many steps for one down, so that the second costs little when both are long."""


def disturbed(model: Model, world: World) -> set[str]:
    """The variables whose own mechanism gets a redrawn noise, or a parent that another world has changed."""
    found = {user for noise in world.redrawn for user in model.users_of(noise)}
    for (parent, child), source in world.edges.items():
        if parent in model.parents[child] and changing(model, source, {parent}):
            found.add(child)
    return found


def changing(model: Model, world: World, targets: Set[str]) -> set[str]:
    """The variables on a directed path in this world from an intervention or a disturbance to a target."""
    starts = world.actions.keys() | disturbed(model, world)
    if not starts or not targets:
        return set()
    up, down, rewired = _steps(model, world)
    # Descendants of the starts are the same before and after the interventions, so none lies above the first of
    # them. Below, only a new equation can lead back up.
    depth = model.depth
    floor = min(map(depth.__getitem__, starts))
    ceiling = max(map(depth.__getitem__, chain(targets, *rewired.values())))

    # Search from both ends until one search is exhausted: what it found then confines the other.
    above = set(targets)
    below = set(starts)
    falling = _search(below, down, depth, 0, ceiling)
    for steps, _ in enumerate(_search(above, up, depth, floor, ceiling), 1):
        if steps % STEPS_UP == 0 and not next(falling, False):
            return _within(below, targets, up)
    # A path within `above` may enter an intervened variable, but that one is a start anyway.
    return _within(above, starts, down)


def _steps(model: Model, world: World) -> tuple[Step, Step, Mapping[str, Iterable[str]]]:
    """To the parents within this world; to the children that it has not cut off; and the parents that differ."""
    rewired = {
        name: [parent for parent in world.parents(model, name) if (parent, name) not in world.edges]
        for name in chain(world.actions, (child for _, child in world.edges))
    }

    def up(name: str) -> Iterable[str]:
        return rewired[name] if name in rewired else model.parents[name]

    def down(name: str) -> Iterable[str]:
        return [child for child in model.children[name] if (name, child) not in world.edges]

    return up, down if world.edges else model.children.__getitem__, rewired


def _search(seen: set[str], step: Step, depth: Mapping[str, int], low: int, high: int) -> Iterator[bool]:
    """Grow `seen` by what steps lead to within these depths, pausing after each variable."""
    queue = list(seen)
    for name in queue:
        for other in step(name):
            if other not in seen and low <= depth[other] <= high:
                seen.add(other)
                queue.append(other)
        yield True


def _within(left: set[str], start: Set[str], step: Step) -> set[str]:
    """What steps lead to without leaving a set, which is used up."""
    queue = list(left.intersection(start))
    left.difference_update(queue)
    for name in queue:
        for other in step(name):
            if other in left:
                left.remove(other)
                queue.append(other)
    return set(queue)
