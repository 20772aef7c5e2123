"""Why each noise is needed or not, in plain words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from noiseid.model.errors import listing
from noiseid.model.model import reach
from noiseid.model.query import Query
from noiseid.planning.requisites import Requisites, noises_of

MAX_LINES = 30
"""Past this many noises, those with the same reason share a line."""
MAX_PATH = 8
MAX_WIDTH = 44
"""Of the column of noises."""

_DROPPED = {
    "equations": "by the equations, the answer is the same whatever it is",
    "unit": "for this unit's observed values, the answer is the same whatever it is",
}
_REPLACED = {
    "hard": "its variable is set to a value (Theorem 3)",
    "semi-soft": "its variable is set from observed values (Theorem 3)",
    "soft": "its variable's new equation does without it",
}

Links = Mapping[str, str | None]
"""Each variable's next step on a shortest way to some others."""


class Reason(NamedTuple):
    verdict: str
    because: str


def in_words(query: Query) -> str:
    actions = [action.text for action in query.world.actions.values()]
    return f"Had {listing(actions) if actions else 'nothing changed'}, what would {listing(query.targets)} have been?"


class Reasons:
    """For a query about one world."""

    def __init__(self, needs: Requisites) -> None:
        self.needs = needs
        self.model = needs.model
        self.world = needs.query.world
        self.changed = needs.copies.changed.get(self.world, frozenset())
        self.reached = reach(self.world.actions, self.model.children.__getitem__)

    def of(self, noise: str) -> Reason:
        needs = self.needs
        users = self.model.users_of(noise)
        if noise in needs.noises:
            return Reason("needed", self._use(noise, users))
        if noise in needs.prior:
            return Reason("keeps its prior", "the answer depends on it, and the evidence says nothing about it")
        for before, after in pairwise(needs.stages):
            if noise in before.depends_on and noise not in after.depends_on:
                return Reason("not needed", _DROPPED[after.basis])
        if not needs.stages[-1].marks.top.isdisjoint(users):
            return Reason("summed out", "it only weighs the evidence about other noises")
        return Reason("not needed", self._unneeded(users[0]))

    def _use(self, noise: str, users: list[str]) -> str:
        for name in users:
            if name in self.needs.copies.uses.original:
                return f"{name} is on the path {self._path(name)}"
        for name, action in self.world.actions.items():
            if name in self.changed and action.rule and noise in self.model.with_confounders(action.rule.noises):
                return f"the new equation of {name} uses it, on the path {self._path(name)}"
        hidden = [name for name in users if not self.needs.observed(name)]
        return f"{(hidden or users)[0]} is unobserved, and the answer depends on it"

    def _unneeded(self, name: str) -> str:
        if name not in self.reached:
            return "no intervention reaches its variable, which keeps its value (Theorems 1 and 4)"
        if name not in self.changed:
            return "its variable leads to no target after the interventions (Theorem 2)"
        return _REPLACED[self.world.actions[name].kind]

    @cached_property
    def _links(self) -> tuple[Links, Links]:
        """Among the changed variables: towards an intervention, and towards a target."""
        above = defaultdict(list)
        below = defaultdict(list)
        for name in self.model.ordered(self.changed):
            for parent in self.world.parents(self.model, name):
                if parent in self.changed:
                    above[name].append(parent)
                    below[parent].append(name)
        return _tree(self.world.actions, below), _tree(self.needs.query.targets, above)

    def _path(self, name: str) -> str:
        up, down = (_follow(links, name) for links in self._links)
        return " -> ".join([*reversed(up), name, *down])

    def _lines(self, noises: list[str]) -> list[tuple[str, Reason]]:
        needed = [noise for noise in noises if noise in self.needs.noises]
        others = [noise for noise in noises if noise not in self.needs.noises]
        lines = [(noise, self.of(noise)) for noise in needed[:MAX_LINES]]
        if len(needed) > MAX_LINES:
            lines.append((f"{len(needed) - MAX_LINES:,} more", Reason("needed", "likewise")))
        if len(noises) <= MAX_LINES:
            return lines + [(noise, self.of(noise)) for noise in others]
        alike = defaultdict(list)
        for noise in others:
            alike[self.of(noise)].append(noise)
        return lines + [(listing(group, 2), reason) for reason, group in alike.items()]

    def __str__(self) -> str:
        needs, model = self.needs, self.model
        noises = list(dict.fromkeys([*noises_of(model, model.ordered(model.parents)), *sorted(needs.prior)]))
        lines = self._lines(noises)
        width = min(max((len(names) for names, _ in lines), default=0), MAX_WIDTH)
        return "\n".join([
            in_words(needs.query),
            f"Abduct {len(needs.noises):,} of {len(noises):,} noises:",
            *(f"  {names:{width}}  {reason.verdict}: {reason.because}" for names, reason in lines),
            f"Mechanisms: {listing(model.ordered(needs.mechanisms), MAX_LINES)}",
            f"Columns: {listing(model.ordered(needs.columns), MAX_LINES)}",
        ])  # fmt: skip


def _tree(roots: Iterable[str], neighbours: Mapping[str, list[str]]) -> Links:
    queue = list(roots)
    links: dict[str, str | None] = dict.fromkeys(queue)
    for name in queue:
        for other in neighbours[name]:
            if other not in links:
                links[other] = name
                queue.append(other)
    return links


def _follow(links: Links, name: str) -> list[str]:
    """The steps from a variable, which end in dots if they are many."""
    steps: list[str] = []
    step = links.get(name)
    while step is not None:
        if len(steps) == MAX_PATH // 2:
            return [*steps, "..."]
        steps.append(step)
        step = links.get(step)
    return steps
