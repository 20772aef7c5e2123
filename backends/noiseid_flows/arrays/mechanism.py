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
from noiseid_flows.arrays.scaling import Scaling, bounds, ridge, sample
from noiseid_flows.arrays.training import array, split, train
from noiseid_flows.arrays.vae import Autoencoder

NETWORKS: Mapping[str, type[Generative]] = {"flow": ContinuousFlow, "vae": Autoencoder}
MOST_HELD = 512


@dataclass(frozen=True)
class Shaped(Mechanism):
    """value = clip(clip(line(parents) + decode(code, parents)) + residual), so abduction loses nothing."""

    name: str
    noise: str
    kind: str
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
        return (flat @ self.line).reshape(-1, *self.scaling.layout.shape) if self.line.size else 0.0

    def batch(self, value: Array, inputs: Columns) -> list[Array]:
        """The value as the network sees it, then the parents."""
        read = self.inputs.read(inputs, len(value))
        return [self.scaling.shrink(value - self._line(read[0])), *read]

    def _decode(self, code: Array, inputs: Columns) -> Array:
        read = self.inputs.read(inputs, len(code))
        tensor, *parents = self.network.tensors([code, *read])
        grids = array(self.network.decode(tensor, parents))
        return np.asarray(np.clip(self.scaling.restore(grids) + self._line(read[0]), *self.bounds))

    @property
    def _unit(self) -> Array:
        """What a residual of 1 is worth, for each value. Where the data were constant it is next to nothing."""
        spread = np.maximum(self.scaling.spread * array(self.network.blur()), 1e-100)
        return self.scaling.layout.from_grid(np.broadcast_to(spread, self.scaling.layout.grid)[None])

    def predict(self, inputs: Columns) -> Array:
        code, residual = np.split(inputs[self.noise], [self.network.code_size], axis=1)

        def run(rows: slice) -> Array:
            mean = self._decode(code[rows], take(inputs, rows))
            return np.asarray(np.clip(mean + residual[rows].reshape(mean.shape) * self._unit, *self.bounds))

        return self.network.over(len(code), run)

    def abduct(self, value: Array, inputs: Columns) -> Array | Sampler:
        least, most, (low, high) = value.min(), value.max(), self.bounds
        if not (low <= least <= most <= high and np.isfinite([least, most]).all()):
            raise NoiseIdError(
                f"{self.name} runs from {least:g} to {most:g} here, but its mechanism keeps it from {low:g} to "
                f"{high:g}. Scale it as the training data were, or fit again with wider bounds in kinds=."
            )

        def noise(draws: Array) -> Array:
            def run(rows: slice) -> Array:
                columns = take(inputs, rows)
                draw, grid, *parents = self.network.tensors([draws[rows], *self.batch(value[rows], columns)])
                code = array(self.network.encode(grid, parents, draw))
                residual = (value[rows] - self._decode(code, columns)) / self._unit
                return np.hstack([code, residual.reshape(len(code), -1)])

            return self.network.over(len(value), run)

        if self.network.certain:
            return noise(np.zeros((len(value), 0)))
        return lambda uniforms: noise(ndtri(uniforms(self.network.code_size)))

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        """An estimate, of the density before clipping."""

        def run(rows: slice) -> Array:
            grid, *parents = self.network.tensors(self.batch(value[rows], take(inputs, rows)))
            return array(self.network.log_prob(grid, parents))

        spread = np.broadcast_to(self.scaling.spread, self.scaling.layout.grid)
        inside = ((self.bounds[0] <= value) & (value <= self.bounds[1])).reshape(len(value), -1).all(axis=1)
        return np.where(inside, self.network.over(len(value), run) - np.log(spread[spread > 0]).sum(), -np.inf)

    def state(self) -> State:
        plain = {"name": self.name, "noise": self.noise, "kind": self.kind, "line": self.line, "steps": self.steps}
        parts = {"inputs": self.inputs.state(), "scaling": self.scaling.state(), "bounds": np.array(self.bounds)}
        return {"shaped": "array", **plain, **parts, "weights": self.network.weights()}

    @classmethod
    def load(cls, state: State) -> Shaped:
        inputs, scaling = Parents.load(state["inputs"]), Scaling.load(state["scaling"])
        network = NETWORKS[state["kind"]](scaling.layout, inputs)
        network.place(state["weights"])
        names, (low, high) = (state["name"], state["noise"], state["kind"]), state["bounds"].tolist()
        return cls(*names, inputs, scaling, state["line"], (low, high), network, state["steps"])

    def __str__(self) -> str:
        layout, weights = self.scaling.layout, sum(each.numel() for each in self.network.parameters())
        sides = "x".join(map(str, layout.shape))
        return f"{self.network.title} over {layout.form}s of {sides}: {weights:,} weights, {self.steps:,} steps"


def fit_shaped(training: Training, kind: str) -> Shaped:
    values, inputs = training.values, Parents.of(training)
    scaling, line = Scaling.of(values), np.zeros((inputs.width, 0))
    if not scaling.layout.image:
        some = sample(len(values), max(inputs.width, scaling.layout.size))
        targets = values[some].reshape(-1, scaling.layout.size).astype(float)
        line, spread = ridge(inputs.flat(take(training.parents, some), len(targets)), targets)
        scaling = Scaling(scaling.layout, 0 * scaling.centre, spread[:, None, None] * (scaling.spread > 0))
    network, ends = NETWORKS[kind](scaling.layout, inputs), bounds(values, training.kinds[training.name])
    mechanism = Shaped(training.name, training.noise, kind, inputs, scaling, line, ends, network)
    rows, held = split(training, min(len(values) // 10, MOST_HELD))
    steps = train(network, lambda at: mechanism.batch(values[at], take(training.parents, at)), rows, held, training)
    return replace(mechanism, steps=steps)
