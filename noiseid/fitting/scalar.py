"""A whole backend, from a way to fit continuous variables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from noiseid.fitting.censored import Censored
from noiseid.fitting.gumbel import GumbelMax, fit_gumbel
from noiseid.fitting.point_mass import PointMass, fit_point_mass
from noiseid.fitting.threshold import MOST_CUTS, Threshold, fit_threshold
from noiseid.model.errors import NoiseIdError
from noiseid.model.mechanism import Backend, Mechanism, State, Training


@dataclass(frozen=True)
class ScalarBackend(Backend):
    """Adds binary, ordered, count and unordered variables, and point masses at bounds.

    `fit_continuous` gives a mechanism that rises with one standard normal noise. With `flexible`, the
    scores of discrete variables may bend where the data ask for it; without, they are linear.
    """

    name: str
    fit_continuous: Callable[[Training], Mechanism]
    load_continuous: Callable[[State], Mechanism]
    flexible: bool = True

    def fit(self, training: Training) -> Mechanism:
        if shaped := [name for name, kind in training.kinds.items() if kind.shape]:
            raise NoiseIdError(
                f"The backend {self.name!r} cannot fit {training.name}, since {shaped[0]} holds an array "
                "in each row. Use the backend 'flows'."
            )
        kind = training.kinds[training.name]
        if not kind.discrete:
            return fit_point_mass(training, self.fit_continuous, self.flexible)
        # With no parents the order of the levels cannot matter, and thresholds give exact answers.
        if kind.type == "categorical" and len(kind.levels) > (2 if training.parents else MOST_CUTS):
            return fit_gumbel(training, self.flexible)
        return fit_threshold(training, self.flexible)

    def load(self, state: State) -> Mechanism:
        if "gate" in state:
            return PointMass(Threshold.load(state["gate"]), self.load(state["inside"]), state["bounds"])
        shared: dict[str, Callable[[State], Mechanism]] = {
            Threshold.TAG: Threshold.load,
            GumbelMax.TAG: GumbelMax.load,
            Censored.TAG: Censored.load,
        }
        return shared.get(state.get("mechanism", ""), self.load_continuous)(state)
