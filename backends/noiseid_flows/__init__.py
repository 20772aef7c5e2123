"""The default backend: conditional normalising flows, each as simple as its data allow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from noiseid.fitting.safeguards.tails import NORMAL_TAIL_ROWS, SHAPED_TAIL_ROWS, with_tails
from noiseid.fitting.scalar import ScalarBackend
from noiseid.model.mechanism import Backend, Mechanism, State, Training
from noiseid_flows.flow import Flow
from noiseid_flows.hold import Held, with_hold
from noiseid_flows.training import fit_flow


@dataclass(frozen=True)
class Flows(Backend):
    """Flows of one `family` for continuous variables, or with None, of whichever the data support."""

    name: str
    family: str | None = None
    arrays: Literal["flow", "vae"] = "flow"

    @property
    def _scalars(self) -> ScalarBackend:
        return ScalarBackend(self.name, self._fit_flow, self._load_flow, fixed_shape=self.family is not None)

    def _fit_flow(self, training: Training) -> Mechanism:
        flow = fit_flow(training, self.family)
        # Only a search that was free to shape the noise, and did not, shows that it is normal.
        left_normal = self.family is None and set(flow.conditioner.slots) <= {"location", "scale", "hidden"}
        tail_rows = NORMAL_TAIL_ROWS if left_normal else SHAPED_TAIL_ROWS
        return with_tails(with_hold(flow, training), training, tail_rows)

    def _load_flow(self, state: State) -> Mechanism:
        if state["mechanism"] == Held.TAG:
            return Held.load(Flow.load(state["inner"]), state)
        return Flow.load(state)

    def fit(self, training: Training) -> Mechanism:
        if any(kind.shape for kind in training.kinds.values()):
            from noiseid_flows.arrays import fit_array  # few models need the networks

            return fit_array(training, scalars=backend, architecture=self.arrays)
        return self._scalars.fit(training)

    def load(self, state: State) -> Mechanism:
        if state.get("shaped"):
            from noiseid_flows.arrays import load_array

            return load_array(state, scalars=backend)
        return self._scalars.load(state)


backend = Flows("flows")
affine = Flows("affine", "affine")
quadratic_spline = Flows("quadratic-spline", "quadratic")
linear_spline = Flows("linear-spline", "linear")
vae = Flows("vae", arrays="vae")
