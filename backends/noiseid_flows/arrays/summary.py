"""The mechanism of a scalar with a vector or an image among its parents.

A network sums the parents up in a few numbers, which an ordinary mechanism takes as its parents. That
one is fitted on rows that the network did not learn from, so its noise is not made too small by overfitting.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from noiseid.fitting.encoding import Number
from noiseid.model.distinct import positions
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns, Kind, take
from noiseid.model.law import Law
from noiseid.model.mechanism import Backend, Mechanism, Pieces, Sampler, State, Training, flats, untied
from noiseid_flows.arrays.networks import CONTEXT, Block, Conv
from noiseid_flows.arrays.parents import Parents, Reader
from noiseid_flows.arrays.scaling import ridge, sample
from noiseid_flows.arrays.training import Network, array, split, train

MOST_CHECKED = 1_024


class Summariser(Network):
    """Gives the log-odds of each level against the first; with no `levels`, a mean and a log spread."""

    def __init__(self, parents: Parents, levels: int) -> None:
        super().__init__(parents.grids)
        self.levels, outputs = levels, levels - 1 if levels else 2
        self.reader, self.block, self.head = Reader(parents), Block(CONTEXT, 1), Conv(CONTEXT, outputs, gain=0)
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
        return F.huber_loss(errors, torch.zeros_like(errors), delta=1.5) + log_spread.mean()


def summarise(network: Summariser, parents: Parents, columns: Columns) -> dict[str, Array]:
    def run(rows: slice) -> Array:
        return array(network(network.tensors(parents.read(take(columns, rows), rows.stop - rows.start))))

    outputs = network.over(len(columns[parents.names[0]]), run)
    label = f"summary of {', '.join(parents.shaped)}"
    return {f"{label} #{number}": column for number, column in enumerate(outputs.T, 1)}


@dataclass(frozen=True)
class Summarised(Mechanism):
    inputs: Parents
    network: Summariser
    inner: Mechanism

    @property
    def parents(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def noises(self) -> Mapping[str, Law | None]:
        return self.inner.noises

    @property
    def assumption(self) -> str:
        return self.inner.assumption

    def _extend(self, inputs: Columns) -> Columns:
        return {**inputs, **summarise(self.network, self.inputs, inputs)}

    def predict(self, inputs: Columns) -> Array:
        return self.inner.predict(self._extend(inputs))

    def cuts(self, inputs: Columns) -> Array | None:
        return self.inner.cuts(self._extend(inputs))

    def flats(self, inputs: Columns, low: Array, high: Array) -> Pieces | None:
        return flats(self.inner, self._extend(inputs), low, high)

    def untied(self) -> Summarised:
        inner = untied(self.inner)
        return self if inner is self.inner else replace(self, inner=inner)

    def abduct(self, value: Array, inputs: Columns) -> Array | Pieces | Sampler:
        return self.inner.abduct(value, self._extend(inputs))

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        return self.inner.log_prob(value, self._extend(inputs))

    def state(self) -> State:
        network = {"levels": self.network.levels, "weights": self.network.weights()}
        return {"shaped": "parents", "inputs": self.inputs.state(), "inner": self.inner.state(), **network}

    @classmethod
    def load(cls, state: State, scalars: Backend) -> Summarised:
        inputs = Parents.load(state["inputs"])
        network = Summariser(inputs, state["levels"])
        network.place(state["weights"])
        return cls(inputs, network, scalars.load(state["inner"]))

    def __str__(self) -> str:
        return str(self.inner)


def fit_summarised(training: Training, scalars: Backend) -> Summarised:
    values, kind, inputs = training.values, training.kinds[training.name], Parents.of(training)
    levels = len(kind.levels) if kind.type == "categorical" else 0
    target = positions(kind.levels, values).astype(float) if levels or kind.labelled else values
    target = target if levels else Number.of(training.name, target).read(target)
    rows, held = split(training, len(values) // 4)
    if min(len(set(values[part].tolist())) for part in (rows, held)) < 2:
        raise NoiseIdError(
            f"{training.name} has one value in nearly all of its {len(values):,} rows, so how it follows "
            "from its parents cannot be learnt. Add rows in which it differs."
        )
    network = Summariser(inputs, levels)
    if not levels:
        some = rows[sample(len(rows), inputs.width)]
        line, spread = ridge(inputs.flat(take(training.parents, some), len(some)), target[some, None])
        network.line[:, 0], network.line[0, 1] = torch.from_numpy(line[:, 0]), np.log(spread[0] + 1e-4)

    def batches(at: Array) -> list[Array]:
        return [target[at], *inputs.read(take(training.parents, at), len(at))]

    budget = training.time_budget
    train(network, batches, rows, held[:MOST_CHECKED], replace(training, time_budget=budget and 0.9 * budget))
    columns = take(training.parents, held)
    varied = {name: each for name, each in summarise(network, inputs, columns).items() if np.ptp(each) > 1e-5}
    plain = {parent.name: columns[parent.name] for parent in inputs.scalars}
    kinds = {name: training.kinds[name] for name in (training.name, *plain)} | dict.fromkeys(varied, Kind())
    rest = Training(
        training.name, training.noise, values[held], plain | varied, kinds, training.seed, budget and budget / 10
    )
    return Summarised(inputs, network, scalars.fit(rest))
