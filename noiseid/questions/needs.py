"""What a question needs, before there are any rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from noiseid.data.rows import Unit
from noiseid.model.confounding import Projection
from noiseid.model.model import Names
from noiseid.planning.bayes_ball import Observed, all_but
from noiseid.planning.requisites import Requisites
from noiseid.questions.question import Wording
from noiseid.symbolic.queries import query


def requisites(projection: Projection, wording: Wording, evidence: Mapping[Any, Any] | Names) -> Requisites:
    """`evidence` is one unit's values, or the observed variables, or None for all that can be."""
    # A fitted mechanism reads the projected parents, and has taken its confounders into its one noise.
    model = projection.model if projection.declared.fits else projection.declared
    asked = query(model, wording.do, wording.targets)
    hidden = model.variables(wording.hidden, "hide")
    if evidence is None:
        return Requisites(model, asked, all_but(model, hidden))
    if isinstance(evidence, Mapping):
        unit = {name: value for name, value in Unit(model, evidence).unit.items() if name not in hidden}
        return Requisites(model, asked, Observed(frozenset(unit)), unit)
    return Requisites(
        model, asked, Observed(frozenset(model.variables(evidence, "observe")) - model.latent - {*hidden})
    )
