"""Whether evidence is possible anywhere in a model, and not only in the part that a question reads."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from noiseid.checking.verdicts import FAILED, UNDECIDED, Finding
from noiseid.inference.engine import Enumeration
from noiseid.inference.gaussian import condition
from noiseid.inference.sampling import sample
from noiseid.inference.solving import STATES, Evidence, batch
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.model import Model
from noiseid.model.query import Query
from noiseid.planning.network import Network, abducting
from noiseid.planning.plan import Plan

CLAIM = "The evidence is possible"


class _Whole(Plan):
    """Abducts for every observed variable whose mechanism, and whose hidden ancestors' mechanisms, are known."""

    @cached_property
    def network(self) -> Network:
        return abducting(self.model, self.model.mechanisms, self.unit.keys())


def possible(model: Model, evidence: Evidence, seed: int) -> Finding:
    plan = _Whole(model, Query(({}, {}), ()), evidence.observed, evidence.unit or {})
    unchecked = [name for name in plan.unit if name not in plan.network.nodes]
    method = "abducting every noise"
    try:
        rows = batch(plan, evidence, np.arange(1))
        if Enumeration(rows, STATES["unit"]).run() is None and condition(rows) is None:
            method = "sampling every noise"
            list(sample(rows.in_floats(), 1_000, seed, needed=1))
    except NoiseIdError as error:
        return Finding(CLAIM, method, FAILED if "is impossible" in str(error) else UNDECIDED, str(error))
    if unchecked:
        return Finding(CLAIM, method, UNDECIDED, f"The model lacks the mechanisms that give {listing(unchecked)}.")
    return Finding(CLAIM, method)
