"""The one training loop, and where networks run."""

from __future__ import annotations

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor, nn

from noiseid.model.errors import warn
from noiseid.model.kind import Array
from noiseid.model.mechanism import Training
from noiseid_flows.arrays.networks import Conv, Levels, initialise

STEPS = 10_000
"""The most that are taken with no time budget; fewer for images so large that a batch exceeds `PATCHES`."""
EPOCHS, FEW_STEPS = 200, 1_500
"""Training ends after this many passes over the rows, or this many steps if that is more."""
HASTY = 200
"""A time budget that allows fewer steps brings a warning."""
EXAM = 8
"""The fewest batches of held rows that a check scores."""
PATCHES = 64 * 14 * 14
"""A batch holds about this many patches, so that memory does not grow with the images."""
RATE, DECAY = 6e-3, 0.05

Batches = Callable[[Array], Sequence[Array]]
"""From the positions of some rows to their targets, then what a `Reader` takes."""


class Network(nn.Module, ABC):
    def __init__(self, grids: Sequence[Sequence[int]]) -> None:
        """`grids` are those of all the arrays that a row holds."""
        super().__init__()
        self.patches = max(1, sum(math.prod(Levels(grid).finest[1:]) for grid in grids))
        self.batch = 128 if self.patches == 1 else min(max(PATCHES // self.patches, 4), 64)

    @abstractmethod
    def loss(self, target: Tensor, inputs: Sequence[Tensor], generator: torch.Generator) -> Tensor: ...

    def tensors(self, arrays: Sequence[Array]) -> list[Tensor]:
        # Thousands of spreads from the data a network has nothing to say, and would overflow.
        device = next(self.parameters()).device
        return [torch.from_numpy(array.clip(-1e4, 1e4).astype(np.float32)).to(device) for array in arrays]

    def over(self, rows: int, run: Callable[[slice], Array]) -> Array:
        """Run a function on a few rows at a time, with no gradients."""
        step = 2_048 if self.patches == 1 else self.batch
        with torch.no_grad():
            return np.concatenate([run(slice(at, min(at + step, rows))) for at in range(0, rows, step)])

    def weights(self) -> dict[str, Array]:
        """By torch's names for them, which makes the attribute names of every module keys of the saved format."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def place(self, weights: Mapping[str, Array] | None = None) -> None:
        """Move to the GPU if there is one, with these weights."""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if weights:
            self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().astype(float)


def normal(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, dtype=torch.float32).to(like.device)


def split(training: Training, held: int) -> tuple[Array, Array]:
    """The rows to learn from, and the rows held back."""
    order = np.random.default_rng(training.seed).permutation(len(training.values))
    return order[held:], order[:held]


class Muon:
    """Adam, but a hidden layer moves along its momentum with all singular values set near 1 (Muon).

    torch's own Muon takes no convolutions, and computes in bfloat16, which many processors lack.
    """

    def __init__(self, network: nn.Module) -> None:
        layers = [layer for layer in network.modules() if isinstance(layer, Conv)]
        hidden = [layer.weight for layer in layers if layer.gain and min(layer.weight.shape[:2]) >= 32]
        self.momenta = {weight: torch.zeros_like(weight) for weight in hidden}
        others = [parameter for parameter in network.parameters() if parameter not in self.momenta]
        self.adam = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        for weight, momentum in self.momenta.items():
            if weight.grad is not None:
                direction = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95).flatten(1)
                size = 0.2 * max(direction.shape) ** 0.5  # that of a typical Adam step
                weight.mul_(1 - rate * DECAY).sub_(_orthogonal(direction).reshape(weight.shape), alpha=rate * size)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz iterations, with Muon's coefficients."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.square().sum().sqrt() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def _halved(network: Network) -> torch.autocast:
    """Convolutions train in bfloat16 where the hardware has it. Answers always use float32."""
    device = next(network.parameters()).device.type
    native = torch.cuda.is_bf16_supported(False) if device == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device, torch.bfloat16, enabled=native and network.patches > 1)


@torch.enable_grad()
def train(network: Network, batches: Batches, rows: Array, held: Array, training: Training) -> int:
    """Leave in the network the running average of its weights that did best on the held rows.

    Gives the step at which that was. Without a time budget, the seed decides everything.
    """
    start, budget = time.monotonic(), training.time_budget
    rng, generator = np.random.default_rng(training.seed), torch.Generator().manual_seed(training.seed)
    initialise(network, generator)
    network.place()
    average, optimiser = copy.deepcopy(network), Muon(network)
    steps = max(EPOCHS * len(rows) // network.batch, FEW_STEPS)
    if budget is None:
        steps = min(steps, int(STEPS * min(1, PATCHES / (network.patches * network.batch))))
    interval = min(max(len(rows) // network.batch, 25), 200)
    # A loss is random, so few rows are scored several times over, and at every check with the same draws.
    exam = np.array_split(np.resize(held, max(len(held), EXAM * network.batch)), max(len(held) // network.batch, EXAM))

    def loss(model: Network, part: Array, draws: torch.Generator) -> Tensor:
        target, *inputs = model.tensors(batches(part))
        with _halved(model):
            return model.loss(target, inputs, draws)

    @torch.no_grad()
    def check(step: int) -> tuple[float, int, dict[str, Array]]:
        draws = torch.Generator().manual_seed(training.seed)
        return sum(float(loss(average, part, draws)) for part in exam), step, average.weights()

    best, step = check(0), 0
    while step < 1.5 * best[1] + 10 * interval:
        spent = 0 if budget is None else (time.monotonic() - start) / max(budget, 1e-9)
        if (share := max(step / steps, spent)) >= 1:
            best = min(best, check(step), key=itemgetter(0))
            if spent >= 1 and step < HASTY:
                warn(
                    f"The time budget ended the training of {training.name} after {step} steps, too few for "
                    "it to follow its parents well. Give a larger time_budget, or none."
                )
            break
        training.progress(share)
        network.zero_grad()
        loss(network, rng.choice(rows, network.batch), generator).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        step += 1
        optimiser.step(RATE * min(step / 30, 1, (1 - share) / 0.7))
        for mean, parameter in zip(average.parameters(), network.parameters(), strict=True):
            mean.data.lerp_(parameter.data, 9 / (step + 8))
        if step % interval == 0:
            best = min(best, check(step), key=itemgetter(0))
    network.zero_grad()
    network.place(best[2])
    return best[1]
