"""A model as data can show it: with latent variables projected out of whatever has to be fitted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain, combinations

from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model, reach
from noiseid.model.query import Query


@dataclass(frozen=True)
class Projection:
    model: Model
    """With no `<->`, and with each latent parent of a variable with no equation replaced by its parents."""
    confounded: Mapping[tuple[str, str], str]
    """The pairs, in sorted order, whose noises are dependent in a way that no equation states; and why."""
    absorbed: Mapping[str, frozenset[str]]
    """For each variable, the latent ones whose noise has joined its own."""

    def check_fit(self, names: Collection[str]) -> None:
        """Test A: p(v | parents) is v's mechanism only if v shares no noise with an ancestor."""
        for pair, cause in self.confounded.items():
            for name, other in pair, pair[::-1]:
                if name in names and other in reach([name], self.model.parents.__getitem__):
                    raise NoiseIdError(
                        f"Cannot fit {name}: it is confounded with its ancestor {other} ({cause}), so data "
                        f"alone would mistake that for an effect. Give an equation for {name}, or observe "
                        "the confounder."
                    )

    def check_query(self, query: Query) -> None:
        """Evidence on a child says nothing here about a latent variable that its noise has absorbed."""
        if not self.absorbed:
            return
        rules = [action.rule for world in query.worlds for action in world.values() if action.rule]
        read = (name for quantity in query.quantities.values() for name, _ in quantity.inputs.values())
        named = {*query.targets, *read, *chain(*query.worlds, *(rule.parents for rule in rules))}
        for child, latent in self.absorbed.items():
            for name in sorted(latent & named):
                raise NoiseIdError(
                    f"{name} is latent and {child} has no equation in it, so {name} cannot be set, read or asked about."
                )

    def check_joint(self, mechanisms: Collection[str], observed: Callable[[str], bool]) -> None:
        """Test B: where noise stays uncertain, no needed mechanism may share it with another or with evidence."""
        for pair, cause in self.confounded.items():
            for a, b in pair, pair[::-1]:
                if a in mechanisms and (b in mechanisms or observed(b)):
                    raise NoiseIdError(
                        f"{a} and {b} are confounded ({cause}). With discrete or unobserved variables the "
                        "answer depends on how their noises go together, which separate mechanisms do not "
                        "say. Give equations that share a noise"
                        + ("." if b in mechanisms else f", or set {b} aside with hidden={b!r}.")
                    )


def project(model: Model) -> Projection:
    if not model.latent and not model.confounded:
        return Projection(model, {}, {})

    def latent_parents(name: str) -> list[str]:
        return [parent for parent in model.parents[name] if parent in model.latent]

    below = {child for name in model.latent for child in model.children[name]} - model.latent
    sources = {name: reach(latent_parents(name), latent_parents) for name in below}
    absorbed = {name: frozenset(sources[name]) for name in below if name in model.fits or name not in model.mechanisms}
    parents = dict(model.parents)
    for name, hidden in absorbed.items():
        above = (parent for source in (name, *sorted(hidden)) for parent in model.parents[source])
        parents[name] = tuple(dict.fromkeys(parent for parent in above if parent not in model.latent))

    def carriers(name: str) -> list[str]:
        """The observable variables whose noise holds this one's."""
        return sorted(v for v in below if name in sources[v]) if name in model.latent else [name]

    confounded = {}
    for name in sorted(model.latent):
        for a, b in combinations(carriers(name), 2):
            if a in absorbed or b in absorbed:
                confounded[a, b] = f"by the latent {name}"
    for x, y in *sorted(model.confounded), *sorted(model.sharing):
        for a, b in (sorted((a, b)) for a in carriers(x) for b in carriers(y) if a != b):
            if (x, y) in model.confounded or a in absorbed or b in absorbed:
                confounded.setdefault((a, b), f"{x} <-> {y}")
    return Projection(replace(model, parents=parents, confounded=frozenset()), confounded, absorbed)
