"""Hidden confounding, however it was declared, as pairs of variables that share a noise with no law.

`A <-> B` is such a pair as it stands. A latent common cause becomes one by latent projection, and so does a noise
that equations share once one of them is to be fitted.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

from noiseid.model.errors import NotIdentified
from noiseid.model.mechanism import Mechanism, untied
from noiseid.model.model import Model, reach
from noiseid.model.query import Query

Pair = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Projection:
    """A model as data can show it: with latent variables projected out of whatever has to be fitted."""

    declared: Model
    model: Model
    """With each latent parent of a variable with no equation replaced by its parents, and with no `<->`.

    Questions are answered on it, as if the `confounded` noises were independent. An answer that is certain then
    holds however they depend on one another. For any other, see `planning.identification`.
    """
    confounded: Mapping[Pair, str]
    """The pairs, in sorted order, whose noises are dependent in a way that no equation states; and why."""
    absorbed: Mapping[str, frozenset[str]]
    """For each variable, the latent ones whose noise has joined its own."""

    @cached_property
    def dependent(self) -> Model:
        """`model` with a `<->` for each confounded pair."""
        return replace(self.model, confounded=frozenset(self.confounded))

    @cached_property
    def untied(self) -> Projection:
        """With each tied unit in the middle of its tie."""
        tied = self.model.mechanisms
        mechanisms = {name: untied(mechanism) for name, mechanism in tied.items()}
        if all(mechanisms[name] is tied[name] for name in tied):
            return self
        return self.with_mechanisms(mechanisms)

    def with_mechanisms(self, mechanisms: Mapping[str, Mechanism]) -> Projection:
        """With these in the place of some that read the same parents and noises."""
        return project(replace(self.declared, mechanisms={**self.declared.mechanisms, **mechanisms}))

    def confounded_ancestor(self, name: str) -> tuple[str, str] | None:
        """An ancestor with which the variable is confounded, and the cause of that."""
        for pair, cause in self.confounded.items():
            if name in pair:
                other = pair[pair[0] == name]
                if other in reach([name], self.model.parents.__getitem__):
                    return other, cause
        return None

    def check_fit(self, names: Collection[str]) -> None:
        """Test A: p(v | parents) is v's mechanism only if v shares no noise with an ancestor."""
        for name in names:
            if name in self.model.latent:
                raise NotIdentified(
                    f"The question needs the mechanism of {name}, which is latent. Give it an equation."
                )
        for name in names:
            if found := self.confounded_ancestor(name):
                ancestor, cause = found
                raise NotIdentified(
                    f"Cannot fit {name}: it is confounded with its ancestor {ancestor} ({cause}), so data "
                    f"alone would mistake that for an effect. Give an equation for {name}, or observe "
                    "the confounder."
                )

    def check_query(self, query: Query) -> None:
        """Evidence on a child says nothing here about a latent variable that its noise has absorbed."""
        if not self.absorbed:
            return
        named = {ref.name for ref in query.variables}
        for world in query.worlds:
            named.update(world.actions, (parent for parent, _ in world.edges))
            for action in world.actions.values():
                named.update(action.rule.parents if action.rule else ())
        for child, latent in self.absorbed.items():
            if asked := sorted(latent & named):
                name = asked[0]
                raise NotIdentified(
                    f"{name} is latent and {child} has no equation in it, so {name} cannot be set, read or asked about."
                )


def project(model: Model) -> Projection:
    if not model.latent and not model.confounded:
        return Projection(model, model, {}, {})
    sources = _latent_sources(model)
    absorbed = {name: frozenset(latent) for name, latent in sources.items() if name not in model.stated}
    parents = dict(model.parents)
    for name, latent in absorbed.items():
        above = (parent for source in (name, *sorted(latent)) for parent in model.parents[source])
        parents[name] = tuple(dict.fromkeys(parent for parent in above if parent not in model.latent))
    independent = replace(model, parents=parents, confounded=frozenset())
    return Projection(model, independent, _confounded(model, sources, absorbed.keys()), absorbed)


def _latent_sources(model: Model) -> dict[str, set[str]]:
    """For each observable child of a latent variable, the latent ones that reach it through no observable one."""

    def latent_parents(name: str) -> list[str]:
        return [parent for parent in model.parents[name] if parent in model.latent]

    children = {child for name in model.latent for child in model.children[name]} - model.latent
    return {name: reach(latent_parents(name), latent_parents) for name in sorted(children)}


def _confounded(model: Model, sources: Mapping[str, set[str]], absorbing: Collection[str]) -> dict[Pair, str]:
    def carriers(name: str) -> list[str]:
        """The observable variables whose noise holds this one's."""
        if name not in model.latent:
            return [name]
        return [child for child, latent in sources.items() if name in latent]

    def unstated(pair: Pair) -> bool:
        """Equations on both sides would say how the two depend on one another."""
        return pair[0] in absorbing or pair[1] in absorbing

    confounded = {}
    for name in sorted(model.latent):
        for pair in filter(unstated, combinations(carriers(name), 2)):
            confounded[pair] = f"by the latent {name}"
    for x, y in sorted(model.sharing):
        for a, b in product(carriers(x), carriers(y)):
            pair = min(a, b), max(a, b)
            if a != b and ((x, y) in model.confounded or unstated(pair)):
                confounded.setdefault(pair, f"{x} <-> {y}")
    return confounded
