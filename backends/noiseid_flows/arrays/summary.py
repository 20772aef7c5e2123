"""The mechanism of a scalar with a vector or an image among its parents.

A network sums the parents up in a few numbers, which an ordinary mechanism takes as its parents. That
one is fitted on rows that the network did not learn from, so its noise is not made too small by overfitting.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from noiseid.fitting.encoding import NumericParent
from noiseid.fitting.wrapper import Wrapper
from noiseid.model.distinct import positions
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns, Kind, take
from noiseid.model.mechanism import Backend, Pieces, Sampler, State, Training, flats
from noiseid_flows.arrays.networks import CONTEXT, Conv, ResidualBlock
from noiseid_flows.arrays.parents import ParentEncoder, Parents
from noiseid_flows.arrays.scaling import ridge, thinning
from noiseid_flows.arrays.training import Trainable, split, to_array, train

INNER_ROWS = 0.25
INNER_TIME = 0.1
"""The shares of the rows and of the time budget that go to the ordinary mechanism."""
MOST_VALIDATED = 1_024
"""Of those rows, this many also validate the network."""
HUBER_BEND = 1.5
"""The error, in spreads, beyond which the loss grows only linearly."""
LEAST_SPREAD = 1e-4
"""Added to the regression's spread, which may be zero, before the network starts from its logarithm."""
LEAST_RANGE = 1e-5
"""A summary that varies less than this is constant, and is left out."""


class Summariser(Trainable):
    """Gives the log-odds of each level against the first; with no `levels`, a mean and a log spread."""

    def __init__(self, parents: Parents, levels: int) -> None:
        super().__init__(parents.grids)
        outputs = levels - 1 if levels else 2
        self.levels = levels
        self.reader = ParentEncoder(parents)
        self.block = ResidualBlock(CONTEXT, 1)
        self.head = Conv(CONTEXT, outputs, gain=0)
        self.line = nn.Parameter(torch.zeros(parents.width, outputs, dtype=torch.float32), requires_grad=False)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        vector = self.reader(inputs).vector
        bend: Tensor = self.head(self.block(vector, F.silu(vector))).flatten(1).float()
        straight: Tensor = (inputs[0][..., None] * self.line).sum(dim=1)  # autocast would round a matrix product
        return bend + straight

    def loss(self, target: Tensor, inputs: Sequence[Tensor], generator: torch.Generator) -> Tensor:
        outputs: Tensor = self(inputs)
        if self.levels:
            return F.cross_entropy(F.pad(outputs, (1, 0)), target.long())
        mean, log_spread = outputs.unbind(dim=1)
        # Huber's loss keeps an outlier, or one row that the network is too sure of, from deciding.
        errors = (target - mean) / log_spread.exp()
        return F.huber_loss(errors, torch.zeros_like(errors), delta=HUBER_BEND) + log_spread.mean()


def summaries(network: Summariser, parents: Parents, columns: Columns) -> dict[str, Array]:
    """The network's outputs, as the columns that the ordinary mechanism reads."""

    def run(rows: slice) -> Array:
        read = parents.read(take(columns, rows), rows.stop - rows.start)
        return to_array(network(network.tensors(read)))

    outputs = network.in_batches(len(columns[parents.names[0]]), run)
    label = f"summary of {', '.join(parents.shaped)}"
    return {f"{label} #{number}": column for number, column in enumerate(outputs.T, 1)}


@dataclass(frozen=True)
class Summarised(Wrapper):
    """The inner mechanism reads the scalar parents and the network's summaries."""

    inputs: Parents
    network: Summariser

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return self.inputs.names

    def _extend(self, inputs: Columns) -> Columns:
        return {**inputs, **summaries(self.network, self.inputs, inputs)}

    def predict(self, inputs: Columns) -> Array:
        return self.inner.predict(self._extend(inputs))

    def cuts(self, inputs: Columns) -> Array | None:
        return self.inner.cuts(self._extend(inputs))

    def flats(self, inputs: Columns, low: Array, high: Array) -> Pieces | None:
        return flats(self.inner, self._extend(inputs), low, high)

    def abduct(self, value: Array, inputs: Columns) -> Array | Pieces | Sampler:
        return self.inner.abduct(value, self._extend(inputs))

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        return self.inner.log_prob(value, self._extend(inputs))

    def state(self) -> State:
        return {
            "shaped": "parents",
            "inputs": self.inputs.state(),
            "inner": self.inner.state(),
            "levels": self.network.levels,
            "weights": self.network.weights(),
        }

    @classmethod
    def load(cls, state: State, scalars: Backend) -> Summarised:
        inputs = Parents.load(state["inputs"])
        network = Summariser(inputs, state["levels"])
        network.place(state["weights"])
        return cls(scalars.load(state["inner"]), inputs, network)


def fit_summarised(training: Training, scalars: Backend) -> Summarised:
    values = training.values
    rows, held_out = split(training, int(INNER_ROWS * len(values)))
    if any(len(set(values[part].tolist())) < 2 for part in (rows, held_out)):
        raise NoiseIdError(
            f"{training.name} has one value in nearly all of its {len(values):,} rows, so how it follows "
            "from its parents cannot be learnt. Add rows in which it differs."
        )
    inputs = Parents.of(training)
    network = _trained_summariser(_with_time(training, 1 - INNER_TIME), inputs, rows, held_out)

    columns = take(training.parents, held_out)
    parents = {parent.name: columns[parent.name] for parent in inputs.scalars}
    kinds = {name: training.kinds[name] for name in (training.name, *parents)}
    for name, summary in summaries(network, inputs, columns).items():
        if np.ptp(summary) > LEAST_RANGE:
            parents[name] = summary
            kinds[name] = Kind()
    rest = Training(
        training.name, training.noise, values[held_out], parents, kinds, training.seed, training.time_budget
    )
    return Summarised(scalars.fit(_with_time(rest, INNER_TIME)), inputs, network)


def _with_time(training: Training, share: float) -> Training:
    if training.time_budget is None:
        return training
    return replace(training, time_budget=share * training.time_budget)


def _trained_summariser(training: Training, inputs: Parents, rows: Array, held_out: Array) -> Summariser:
    kind = training.kinds[training.name]
    levels = len(kind.levels) if kind.type == "categorical" else 0
    target = training.values
    if levels or kind.labelled:
        target = positions(kind.levels, target).astype(float)
    network = Summariser(inputs, levels)
    if not levels:
        # A number is standardised, and the network corrects its regression on the flat features.
        target = NumericParent.of(training.name, target).read(target)
        some = rows[thinning(len(rows), inputs.width)]
        line, spread = ridge(inputs.flat(take(training.parents, some), len(some)), target[some, None])
        network.line[:, 0] = torch.from_numpy(line[:, 0])
        network.line[0, 1] = np.log(spread[0] + LEAST_SPREAD)

    def batches(at: Array) -> list[Array]:
        return [target[at], *inputs.read(take(training.parents, at), len(at))]

    train(network, batches, rows, held_out[:MOST_VALIDATED], training)
    return network
