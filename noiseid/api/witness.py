"""Witnesses as users see them."""

from __future__ import annotations

from noiseid.api.scm import SCM
from noiseid.model.errors import NoiseIdError
from noiseid.planning.reasons import Reasons
from noiseid.planning.requisites import Requisites
from noiseid.theorems import witness


class Witness(witness.Witness):
    """`scm` is a model on the plan's graph, in which two `units` give the `evidence` and different `answers`."""

    @property
    def scm(self) -> SCM:
        return SCM.parse(self.text)


def witness_for(needs: Requisites, noise: str) -> Witness:
    if noise not in needs.stages[0].depends_on:
        needs.model.known_noises(noise)
        raise NoiseIdError(f"{noise} has no witness, since no model needs it: {Reasons(needs).of(noise).because}.")
    observed = frozenset(filter(needs.observed, needs.model.parents))
    return Witness(witness.shape(needs), observed, needs.query.targets, noise)
