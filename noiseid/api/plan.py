"""Plans as users see them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from noiseid.api.scm import ModelLike, as_scm
from noiseid.model.model import Names
from noiseid.planning.reasons import Reasons
from noiseid.planning.requisites import Requisites
from noiseid.questions.needs import requisites
from noiseid.questions.question import Wording
from noiseid.symbolic.actions import Interventions

if TYPE_CHECKING:
    from noiseid.api.witness import Witness
    from noiseid.views.picture import Picture


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What a query needs. `plan` gives one; print it for the reason behind each noise.

    >>> found = plan([("Z", "X"), ("Z", "Y"), ("X", "Y")], do=["X"])
    >>> found.noises, found.mechanisms, sorted(found.columns)
    (frozenset({'e_Y'}), frozenset({'Y'}), ['X', 'Y', 'Z'])
    >>> found.sufficient({"e_X", "e_Y"}), found.minimal({"e_X", "e_Y"})
    (True, False)
    """

    _needs: Requisites

    @property
    def noises(self) -> frozenset[str]:
        """The noises to abduct."""
        return self._needs.noises

    @property
    def prior(self) -> frozenset[str]:
        """The noises that the answer depends on and the evidence says nothing about."""
        return self._needs.prior

    @property
    def mechanisms(self) -> frozenset[str]:
        """The variables whose original mechanism is needed."""
        return self._needs.mechanisms

    @property
    def columns(self) -> frozenset[str]:
        """The observed variables that are read."""
        return self._needs.columns

    def sufficient(self, noises: Collection[str]) -> bool:
        """Judge a proposed set of noises to abduct.

        Args:
            noises: Their names.

        Returns:
            Whether abducting them, and leaving the others their priors, is shown to give the answer.
        """
        return self.noises <= self._needs.model.known_noises(noises)

    def minimal(self, noises: Collection[str]) -> bool:
        """Judge whether a proposed set of noises is the least one.

        Args:
            noises: Their names.

        Returns:
            Whether they are sufficient, and none is shown to be dispensable.
        """
        return self.noises == self._needs.model.known_noises(noises)

    def witness(self, noise: str) -> Witness:
        """Prove that the graph makes a noise indispensable.

        Args:
            noise: The name of one that the answer may depend on.

        Returns:
            A model on this graph with two units that differ only in this noise. They give the same evidence, and
            different answers.

        >>> plan([("X", "Y")], do=["X"]).witness("e_Y").answers
        [{'Y': 1}, {'Y': 2}]
        """
        from noiseid.api.witness import witness_for

        return witness_for(self._needs, noise)

    def plot(self) -> Picture:
        """Draw the plan on the graph. It takes the extra "plot".

        Returns:
            A picture, which a notebook shows and `save` writes. Of a large graph it has only the plan's surroundings.

        >>> plan([("X", "Y")], do=["X"]).plot().render("svg")[:5]
        b'<?xml'
        """
        from noiseid.views.graph import draw

        return draw(self._needs)

    def __repr__(self) -> str:
        return str(Reasons(self._needs))

    def _repr_html_(self) -> str | None:
        from noiseid.views.page import fragment

        return fragment("plan", self._needs)


def plan(
    model: ModelLike,
    *,
    do: Interventions = None,
    targets: Names = None,
    evidence: Mapping[Any, Any] | Names = None,
    hidden: Names = None,
) -> Plan:
    """Find the noises, mechanisms and columns that a query needs.

    Args:
        model: A model or a bare graph. Known equations can shrink the plan.
        do: The interventions. A bare name stands for setting it to any value.
        targets: The variables to report; by default the descendants of those intervened on.
        evidence: The observed variables; by default all that are neither latent nor hidden. As a mapping to one
            unit's values, it can shrink the plan for that unit.
        hidden: Variables to treat as unobserved.

    Returns:
        The plan. It suffices for every model on the graph, and for some such model each noise is indispensable.

    Assumes:
        The graph has every edge, and every hidden confounder is declared.

    >>> plan([("Z", "X"), ("X", "Y")], do=["X"], targets="Y").noises
    frozenset({'e_Y'})
    """
    return Plan(requisites(as_scm(model).projection, Wording(do, targets, hidden), evidence))
