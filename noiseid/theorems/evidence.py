"""The claim that one unit's evidence is possible."""

from __future__ import annotations

from noiseid.checking.verdicts import FAILED, UNDECIDED, Judgement
from noiseid.inference.possible import require_possible
from noiseid.model.errors import Impossible, NoiseIdError, listing
from noiseid.planning.requisites import Requisites

CLAIM = "The evidence is possible"


def possible(needs: Requisites, seed: int) -> Judgement:
    method = "abducting every noise"
    try:
        sampled, unchecked = require_possible(needs.model, needs.unit, seed)
    except NoiseIdError as error:
        return Judgement(CLAIM, method, FAILED if isinstance(error, Impossible) else UNDECIDED, str(error))
    if sampled:
        method = "sampling every noise"
    if unchecked:
        return Judgement(CLAIM, method, UNDECIDED, f"The model lacks the mechanisms that give {listing(unchecked)}.")
    return Judgement(CLAIM, method)
