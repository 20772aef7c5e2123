"""The mechanism of a vector or an image. Its noise is a network's code, then what the code leaves over."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns, take
from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism, Sampler, State, Training
from noiseid_flows.arrays.flow import ContinuousFlow
from noiseid_flows.arrays.generative import Generative
from noiseid_flows.arrays.parents import Parents
from noiseid_flows.arrays.scaling import Scaling, array_bounds, ridge, thinning
from noiseid_flows.arrays.training import split, to_array, train
from noiseid_flows.arrays.vae import Autoencoder

ARCHITECTURES: Mapping[str, type[Generative]] = {"flow": ContinuousFlow, "vae": Autoencoder}
HELD_OUT_ONE_IN = 10
MOST_HELD_OUT = 512
"""One row in that many is held out to validate the network, up to this many."""
LEAST_UNIT = 1e-100
"""What a residual of 1 is worth where the data were constant."""


@dataclass(frozen=True)
class Shaped(Mechanism):
    """value = clip(clip(line(parents) + decode(code, parents)) + residual), so abduction loses nothing."""

    name: str
    noise: str
    architecture: str
    inputs: Parents
    scaling: Scaling
    line: Array
    """A vector's regression on the flat features, which the network corrects. An image's has no columns."""
    bounds: tuple[float, float]
    network: Generative
    steps: int = 0

    @property
    def parents(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def noises(self) -> Mapping[str, Law]:
        return {self.noise: Law("Normal", (0, 1), (self.network.code_size + self.scaling.layout.size,))}

    @property
    def assumption(self) -> str:
        return f"the code that {self.network.title} gives it, and the detail that the code leaves out"

    def _line(self, flat: Array) -> Array | float:
        if not self.line.size:
            return 0.0
        return np.asarray(flat @ self.line).reshape(-1, *self.scaling.layout.shape)

    def batch(self, value: Array, inputs: Columns) -> list[Array]:
        """The value as the network sees it, then the parents."""
        read = self.inputs.read(inputs, len(value))
        return [self.scaling.shrink(value - self._line(read[0])), *read]

    def _decode(self, code: Array, inputs: Columns) -> Array:
        read = self.inputs.read(inputs, len(code))
        tensor, *parents = self.network.tensors([code, *read])
        grids = to_array(self.network.decode(tensor, parents))
        return np.asarray(np.clip(self.scaling.restore(grids) + self._line(read[0]), *self.bounds))

    @property
    def _unit(self) -> Array:
        """What a residual of 1 is worth, for each value. Where the data were constant it is next to nothing."""
        spread = np.maximum(self.scaling.spread * to_array(self.network.blur()), LEAST_UNIT)
        return self.scaling.layout.from_grid(np.broadcast_to(spread, self.scaling.layout.grid)[None])

    def predict(self, inputs: Columns) -> Array:
        code, residual = np.split(inputs[self.noise], [self.network.code_size], axis=1)

        def run(rows: slice) -> Array:
            mean = self._decode(code[rows], take(inputs, rows))
            return np.asarray(np.clip(mean + residual[rows].reshape(mean.shape) * self._unit, *self.bounds))

        return self.network.in_batches(len(code), run)

    def abduct(self, value: Array, inputs: Columns) -> Array | Sampler:
        least = value.min()
        most = value.max()
        low, high = self.bounds
        if not (low <= least <= most <= high and np.isfinite([least, most]).all()):
            raise NoiseIdError(
                f"{self.name} runs from {least:g} to {most:g} here, but its mechanism keeps it from {low:g} to "
                f"{high:g}. Scale it as the training data were, or fit again with wider bounds in kinds=."
            )

        def noise(draws: Array) -> Array:
            def run(rows: slice) -> Array:
                columns = take(inputs, rows)
                draw, grid, *parents = self.network.tensors([draws[rows], *self.batch(value[rows], columns)])
                code = to_array(self.network.encode(grid, parents, draw))
                residual = (value[rows] - self._decode(code, columns)) / self._unit
                return np.hstack([code, residual.reshape(len(code), -1)])

            return self.network.in_batches(len(value), run)

        if self.network.certain:
            return noise(np.zeros((len(value), 0)))
        return lambda uniforms: noise(ndtri(uniforms(self.network.code_size)))

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        """An estimate, of the density before clipping."""

        def run(rows: slice) -> Array:
            grid, *parents = self.network.tensors(self.batch(value[rows], take(inputs, rows)))
            return to_array(self.network.log_prob(grid, parents))

        spread = np.broadcast_to(self.scaling.spread, self.scaling.layout.grid)
        logs = self.network.in_batches(len(value), run) - np.log(spread[spread > 0]).sum()
        low, high = self.bounds
        inside = ((low <= value) & (value <= high)).reshape(len(value), -1).all(axis=1)
        return np.where(inside, logs, -np.inf)

    def state(self) -> State:
        return {
            "shaped": "array",
            "name": self.name,
            "noise": self.noise,
            "kind": self.architecture,
            "line": self.line,
            "steps": self.steps,
            "inputs": self.inputs.state(),
            "scaling": self.scaling.state(),
            "bounds": np.array(self.bounds),
            "weights": self.network.weights(),
        }

    @classmethod
    def load(cls, state: State) -> Shaped:
        inputs = Parents.load(state["inputs"])
        scaling = Scaling.load(state["scaling"])
        network = ARCHITECTURES[state["kind"]](scaling.layout, inputs)
        network.place(state["weights"])
        low, high = state["bounds"].tolist()
        return cls(
            state["name"],
            state["noise"],
            state["kind"],
            inputs,
            scaling,
            state["line"],
            (low, high),
            network,
            state["steps"],
        )

    def __str__(self) -> str:
        layout = self.scaling.layout
        weights = sum(each.numel() for each in self.network.parameters())
        sides = "x".join(map(str, layout.shape))
        return f"{self.network.title} over {layout.form}s of {sides}: {weights:,} weights, {self.steps:,} steps"


def fit_shaped(training: Training, architecture: str) -> Shaped:
    values = training.values
    inputs = Parents.of(training)
    line, scaling = _line_and_scaling(training, inputs)
    bounds = array_bounds(values, training.kinds[training.name])
    network = ARCHITECTURES[architecture](scaling.layout, inputs)
    mechanism = Shaped(training.name, training.noise, architecture, inputs, scaling, line, bounds, network)

    def batches(at: Array) -> list[Array]:
        return mechanism.batch(values[at], take(training.parents, at))

    rows, held_out = split(training, min(len(values) // HELD_OUT_ONE_IN, MOST_HELD_OUT))
    steps = train(network, batches, rows, held_out, training)
    return replace(mechanism, steps=steps)


def _line_and_scaling(training: Training, inputs: Parents) -> tuple[Array, Scaling]:
    """A vector's regression on the flat features, and the scaling of its residuals. An image is scaled as it is."""
    scaling = Scaling.of(training.values)
    layout = scaling.layout
    if layout.image:
        return np.zeros((inputs.width, 0)), scaling
    some = training.part(thinning(len(training.values), max(inputs.width, layout.size)))
    targets = some.values.reshape(-1, layout.size).astype(float)
    line, spread = ridge(inputs.flat(some.parents, len(targets)), targets)
    spread = np.where(scaling.spread > 0, spread[:, None, None], 0.0)
    return line, Scaling(layout, np.zeros_like(spread), spread)
