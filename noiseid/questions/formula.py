"""The answer as a formula in the observed variables."""

from __future__ import annotations

import numpy as np

from noiseid.inference.formulas import derive
from noiseid.model.confounding import Projection
from noiseid.model.errors import NoiseIdError, listing
from noiseid.planning.bayes_ball import all_but
from noiseid.planning.requisites import Requisites
from noiseid.questions.question import Wording
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.queries import query


def formula(projection: Projection, wording: Wording) -> dict[str, Expr]:
    model = projection.model
    asked = query(model, wording.do, wording.targets)
    projection.check_query(asked)
    network = Requisites(model, asked, all_but(model, model.variables(wording.hidden, "hide"))).network
    if unset := [ref.name for ref, value in network.settings.items() if value is None or np.ndim(value)]:
        raise NoiseIdError(f"A formula needs one value or symbol for {listing(unset)}.")
    return {name: ex.export(form) for name, form in derive(network).outputs.items()}
