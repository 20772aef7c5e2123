"""Why each noise is needed or not, in plain words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from noiseid.model.errors import listing
from noiseid.model.model import reach
from noiseid.planning.bayes_ball import users
from noiseid.planning.plan import Plan
from noiseid.symbolic.actions import new_parents

MAX_LINES = 30
"""Past this many noises, those with the same reason share a line."""
MAX_PATH = 8

_DROPPED = {
    "equations": "by the equations, the answer is the same whatever it is",
    "unit": "for this unit's observed values, the answer is the same whatever it is",
}


class Reasons:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.model, self.actions = plan, plan.model, plan.query.worlds[-1]
        self.changed = plan.copies.changed[-1]
        self.reached = reach(self.actions, self.model.children.__getitem__)

    def question(self) -> str:
        actions = listing(action.text for action in self.actions.values()) if self.actions else "nothing changed"
        return f"Had {actions}, what would {listing(self.plan.query.targets)} have been?"

    def of(self, noise: str) -> tuple[str, str]:
        """The verdict on a noise, and its reason."""
        plan, owners = self.plan, users(self.model, noise)
        if noise in plan.noises:
            return "needed", self._use(noise, owners)
        if noise in plan.prior:
            return "keeps its prior", "the answer depends on it, and the evidence says nothing about it"
        for before, after in zip(plan.stages, plan.stages[1:], strict=False):
            if noise in before.depends_on - after.depends_on:
                return "not needed", _DROPPED[after.level]
        if not plan.stages[-1].marks.top.isdisjoint(owners):
            return "summed out", "it only weighs the evidence about other noises"
        return "not needed", self._unneeded(owners[0])

    def _use(self, noise: str, owners: list[str]) -> str:
        for name in owners:
            if name in self.plan.copies.original:
                return f"{name} is on the path {self._path(name)}"
        for name, action in self.actions.items():
            if name in self.changed and action.rule and noise in action.rule.noises:
                return f"the new equation of {name} uses it, on the path {self._path(name)}"
        return f"{owners[0]} is unobserved, and the answer depends on it"

    def _unneeded(self, name: str) -> str:
        if name not in self.reached:
            return "no intervention reaches its variable, which keeps its value (Theorems 1 and 4)"
        if name not in self.changed:
            return "its variable leads to no target after the interventions (Theorem 2)"
        return {
            "hard": "its variable is set to a value (Theorem 3)",
            "semi-soft": "its variable is set from observed values (Theorem 3)",
            "soft": "its variable's new equation does without it",
        }[self.actions[name].kind]

    @cached_property
    def _links(self) -> tuple[Mapping[str, str | None], Mapping[str, str | None]]:
        """For each changed variable, its next step towards an intervention, and towards a target."""
        above = {
            name: [parent for parent in new_parents(self.model, self.actions, name) if parent in self.changed]
            for name in self.model.ordered(self.changed)
        }
        below = defaultdict(list)
        for name, parents in above.items():
            for parent in parents:
                below[parent].append(name)
        return _tree(self.actions, below), _tree(self.plan.query.targets, defaultdict(list, above))

    def _path(self, name: str) -> str:
        sides = []
        for links in self._links:
            side = [name]
            while (step := links.get(side[-1])) is not None and len(side) <= MAX_PATH // 2:
                side.append(step)
            sides.append(side + ["..."] * (step is not None))
        return " -> ".join(sides[0][::-1] + sides[1][1:])

    def __str__(self) -> str:
        plan, stage = self.plan, self.plan.stages[0]
        noises = list(dict.fromkeys([*stage.noises_of(self.model.ordered(self.model.parents)), *sorted(plan.prior)]))
        needed = [noise for noise in noises if noise in plan.noises]
        rows = [(noise, *self.of(noise)) for noise in needed[:MAX_LINES]]
        if needed[MAX_LINES:]:
            rows.append((f"{len(needed) - MAX_LINES:,} more", "needed", "likewise"))
        groups = defaultdict(list)
        for noise in noises:
            if noise not in plan.noises:
                groups[self.of(noise), noise if len(noises) <= MAX_LINES else ""].append(noise)
        rows += [(listing(group, 2), *reason) for (reason, _), group in groups.items()]
        width = min(max((len(row[0]) for row in rows), default=0), 44)
        return "\n".join([
            self.question(),
            f"Abduct {len(needed):,} of {len(noises):,} noises:",
            *(f"  {noise:{width}}  {verdict}: {reason}" for noise, verdict, reason in rows),
            f"Mechanisms: {listing(self.model.ordered(plan.mechanisms), MAX_LINES)}",
            f"Columns: {listing(self.model.ordered(plan.columns), MAX_LINES)}",
        ])  # fmt: skip


def _tree(roots: Iterable[str], neighbours: Mapping[str, list[str]]) -> dict[str, str | None]:
    """Each variable's next step on a shortest way to a root."""
    queue = list(roots)
    links: dict[str, str | None] = dict.fromkeys(queue)
    for name in queue:
        for other in neighbours[name]:
            if other not in links:
                links[other] = name
                queue.append(other)
    return links
