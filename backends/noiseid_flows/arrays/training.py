"""The one training loop, and where networks run."""

from __future__ import annotations

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from noiseid.model.errors import warn
from noiseid.model.kind import Array
from noiseid.model.mechanism import Training
from noiseid_flows.arrays.muon import Muon
from noiseid_flows.arrays.networks import Resolutions, initialise

BATCH_PATCHES = 64 * 14 * 14
"""A batch holds about this many patches, so that memory does not grow with the images."""
LEAST_IMAGE_BATCH = 4
MOST_IMAGE_BATCH = 64
VECTOR_BATCH = 128
VECTORS_AT_ONCE = 2_048
"""In answering, where no gradients are kept."""
MOST_INPUT = 1e4
"""Thousands of spreads from the data a network has nothing to say, and would overflow."""

STEPS = 10_000
"""The most that are taken with no time budget; fewer for images so large that a batch exceeds `BATCH_PATCHES`."""
EPOCHS = 200
FEW_STEPS = 1_500
"""Training ends after that many passes over the rows, or this many steps if that is more."""
HASTY_STEPS = 200
"""A time budget that allows fewer steps brings a warning."""

LEARNING_RATE = 6e-3
WARM_UP_STEPS = 30
COOL_DOWN = 0.7
"""The rate rises over that many steps, and falls to zero over this last share of the training."""
MOST_GRADIENT = 1.0
"""A gradient with a greater norm is scaled down to this."""
AVERAGE_POWER = 8
"""In the running average of the weights, a step counts about as its number to this power."""

LEAST_INTERVAL = 25
MOST_INTERVAL = 200
"""The weights are validated once for each pass over the rows, within these bounds on the steps between."""
VALIDATION_BATCHES = 8
"""The fewest batches of held-out rows that a validation scores."""
PATIENCE_FACTOR = 1.5
PATIENCE_INTERVALS = 10
"""Training stops early at that multiple of the best step so far, plus this many intervals."""
LEAST_BUDGET = 1e-9
"""In seconds. It stands in for a budget of zero."""

Batches = Callable[[Array], Sequence[Array]]
"""From the positions of some rows to their targets, then what a `ParentEncoder` takes."""


class Trainable(nn.Module, ABC):
    """A neural network with a loss, and with a batch size that suits its arrays."""

    def __init__(self, grids: Sequence[Sequence[int]]) -> None:
        """`grids` are those of all the arrays that a row holds."""
        super().__init__()
        self.patches = max(1, sum(math.prod(Resolutions(grid).finest[1:]) for grid in grids))
        if self.patches == 1:
            self.batch = VECTOR_BATCH
        else:
            self.batch = min(max(BATCH_PATCHES // self.patches, LEAST_IMAGE_BATCH), MOST_IMAGE_BATCH)

    @abstractmethod
    def loss(self, target: Tensor, inputs: Sequence[Tensor], generator: torch.Generator) -> Tensor: ...

    def tensors(self, arrays: Sequence[Array]) -> list[Tensor]:
        device = next(self.parameters()).device
        clipped = [array.clip(-MOST_INPUT, MOST_INPUT).astype(np.float32) for array in arrays]
        return [torch.from_numpy(array).to(device) for array in clipped]

    def in_batches(self, rows: int, run: Callable[[slice], Array]) -> Array:
        """Run a function on a few rows at a time, with no gradients."""
        step = VECTORS_AT_ONCE if self.patches == 1 else self.batch
        with torch.no_grad():
            return np.concatenate([run(slice(start, min(start + step, rows))) for start in range(0, rows, step)])

    def weights(self) -> dict[str, Array]:
        """By torch's names for them, which makes the attribute names of every module keys of the saved format."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def place(self, weights: Mapping[str, Array] | None = None) -> None:
        """Move to the GPU if there is one, with these weights."""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if weights:
            self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().astype(float)


def normal_like(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, dtype=torch.float32).to(like.device)


def split(training: Training, held_out: int) -> tuple[Array, Array]:
    """The rows to learn from, and that many that are held out."""
    order = np.random.default_rng(training.seed).permutation(len(training.values))
    return order[held_out:], order[:held_out]


def _has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch has no public way to tell
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _batch_loss(network: Trainable, batch: Sequence[Array], generator: torch.Generator) -> Tensor:
    """Convolutions train in bfloat16 where the hardware has it. Answers always use float32."""
    target, *inputs = network.tensors(batch)
    device = target.device.type
    with torch.autocast(device, torch.bfloat16, enabled=network.patches > 1 and _has_bfloat16(device)):
        return network.loss(target, inputs, generator)


class _Checkpoint(NamedTuple):
    loss: float
    step: int
    weights: dict[str, Array]


class _RunningAverage:
    """The running average of a network's weights, and the best that it has been on the held-out rows."""

    def __init__(self, network: Trainable, batches: Batches, held_out: Array, seed: int) -> None:
        self.network = copy.deepcopy(network)
        self.batches = batches
        self.seed = seed
        # A loss is random, so few rows are scored several times over, and every time with the same draws.
        scored = np.resize(held_out, max(len(held_out), VALIDATION_BATCHES * network.batch))
        self.parts = np.array_split(scored, len(scored) // network.batch)
        self.best = self._checkpoint(0)

    def update(self, network: Trainable, step: int) -> None:
        share = (AVERAGE_POWER + 1) / (step + AVERAGE_POWER)
        for mean, parameter in zip(self.network.parameters(), network.parameters(), strict=True):
            mean.data.lerp_(parameter.data, share)

    def validate(self, step: int) -> None:
        checkpoint = self._checkpoint(step)
        if checkpoint.loss < self.best.loss:
            self.best = checkpoint

    @torch.no_grad()
    def _checkpoint(self, step: int) -> _Checkpoint:
        generator = torch.Generator().manual_seed(self.seed)
        loss = sum(float(_batch_loss(self.network, self.batches(part), generator)) for part in self.parts)
        return _Checkpoint(loss, step, self.network.weights())


def _planned_steps(network: Trainable, rows: int, budget: float | None) -> int:
    steps = max(EPOCHS * rows // network.batch, FEW_STEPS)
    if budget is not None:
        return steps
    affordable = min(1, BATCH_PATCHES / (network.patches * network.batch))
    return min(steps, int(STEPS * affordable))


@torch.enable_grad()
def train(network: Trainable, batches: Batches, rows: Array, held_out: Array, training: Training) -> int:
    """Leave in the network the running average of its weights that did best on the held-out rows.

    Gives the step at which that was. Without a time budget, the seed decides everything.
    """
    start = time.monotonic()
    budget = training.time_budget
    rng = np.random.default_rng(training.seed)
    generator = torch.Generator().manual_seed(training.seed)
    initialise(network, generator)
    network.place()
    optimiser = Muon(network)
    average = _RunningAverage(network, batches, held_out, training.seed)
    steps = _planned_steps(network, len(rows), budget)
    interval = min(max(len(rows) // network.batch, LEAST_INTERVAL), MOST_INTERVAL)

    step = 0
    while step < PATIENCE_FACTOR * average.best.step + PATIENCE_INTERVALS * interval:
        time_spent = 0 if budget is None else (time.monotonic() - start) / max(budget, LEAST_BUDGET)
        done = max(step / steps, time_spent)
        if done >= 1:
            average.validate(step)
            if time_spent >= 1 and step < HASTY_STEPS:
                warn(
                    f"The time budget ended the training of {training.name} after {step} steps, too few for "
                    "it to follow its parents well. Give a larger time_budget, or none."
                )
            break
        training.progress(done)

        step += 1
        network.zero_grad()
        loss = _batch_loss(network, batches(rng.choice(rows, network.batch)), generator)
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(network.parameters(), MOST_GRADIENT, foreach=True)
        optimiser.step(LEARNING_RATE * min(step / WARM_UP_STEPS, 1, (1 - done) / COOL_DOWN))
        average.update(network, step)
        if step % interval == 0:
            average.validate(step)

    network.zero_grad()
    network.place(average.best.weights)
    return average.best.step
