"""The default backend: conditional normalising flows, each as simple as its data allow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from noiseid.fitting.scalar import ScalarBackend
from noiseid.fitting.tails import NORMAL, SHAPED, with_tails
from noiseid.model.mechanism import Backend, Mechanism, State, Training
from noiseid_flows.flow import Flow
from noiseid_flows.reins import Reined, reined
from noiseid_flows.training import fit_flow


@dataclass(frozen=True)
class Flows(Backend):
    """Flows of one `family` for continuous variables, or with None, of whichever the data support."""

    name: str
    family: str | None = None
    arrays: Literal["flow", "vae"] = "flow"

    @property
    def _scalars(self) -> ScalarBackend:
        return ScalarBackend(self.name, self._fit_flow, self._load_flow, fixed_shape=bool(self.family))

    def _fit_flow(self, training: Training) -> Mechanism:
        flow = fit_flow(training, self.family)
        normal = not self.family and {slot for slot, _ in flow.conditioner.weights} <= {"location", "scale", "hidden"}
        return with_tails(reined(flow, training), training, NORMAL if normal else SHAPED)

    def _load_flow(self, state: State) -> Mechanism:
        if state["mechanism"] == Reined.TAG:
            return Reined.load(Flow.load(state["inner"]), state)
        return Flow.load(state)

    def fit(self, training: Training) -> Mechanism:
        if any(kind.shape for kind in training.kinds.values()):
            from noiseid_flows.arrays import fit_array

            return fit_array(training, kind=self.arrays)
        return self._scalars.fit(training)

    def load(self, state: State) -> Mechanism:
        if state.get("shaped"):
            from noiseid_flows.arrays import load_array

            return load_array(state)
        return self._scalars.load(state)


backend = Flows("flows")
affine = Flows("affine", "affine")
quadratic_spline = Flows("quadratic-spline", "quadratic")
linear_spline = Flows("linear-spline", "linear")
vae = Flows("vae", arrays="vae")
