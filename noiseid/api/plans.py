"""Plans as users see them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from noiseid.api.questions import query
from noiseid.api.scm import ModelLike, as_scm
from noiseid.data.rows import Names, Unit, variables
from noiseid.planning import plan as planning
from noiseid.planning.bayes_ball import Observed
from noiseid.planning.reasons import Reasons
from noiseid.symbolic.actions import Interventions

if TYPE_CHECKING:
    from noiseid.api.verifying import Witness
    from noiseid.views.picture import Picture


class Plan(planning.Plan):
    def __repr__(self) -> str:
        return str(Reasons(self))

    def witness(self, noise: str) -> Witness:
        """An SCM on this graph with two units that differ only in this noise, and in their answers.

        >>> plan([("X", "Y")], do=["X"]).witness("e_Y").answers
        [{'Y': 1}, {'Y': 2}]
        """
        from noiseid.api.verifying import witness_for

        return witness_for(self, noise)

    def plot(self) -> Picture:
        """The plan on the graph; of a large graph, only the plan's surroundings."""
        from noiseid.views.graph import draw

        return draw(self)

    def _repr_html_(self) -> str | None:
        from noiseid.views.page import fragment

        return fragment("plan", self)


def plan(
    model: ModelLike,
    *,
    do: Interventions = None,
    targets: Names = None,
    evidence: Names = None,
    hidden: Names = None,
) -> Plan:
    """Find the noises that the query needs; for some SCM with this graph, each is indispensable.

    `evidence` names the observed variables, by default all but the latent and the `hidden`. As a mapping to
    values, it shrinks the plan for that unit. Known equations shrink it too.

    >>> plan([("Z", "X"), ("X", "Y")], do=["X"], targets="Y").noises
    frozenset({'e_Y'})
    """
    scm = as_scm(model)
    inner = scm.projection.model if scm.model.fits else scm.model
    asked, unseen = query(inner, do, targets), inner.latent.union(variables(inner, hidden, "hide"))
    if isinstance(evidence, Mapping):
        seen = Unit(inner, evidence).evidence(unseen)
        return Plan(inner, asked, seen.observed, seen.unit or {})
    if evidence is None:
        return Plan(inner, asked, Observed(unseen, all_but=True))
    return Plan(inner, asked, Observed(frozenset(variables(inner, evidence, "observe")) - unseen))
