"""The plain recipe: a conditional neural spline flow from nflows, trained by Adam. Copy this file and change it."""

from __future__ import annotations

import copy
import math
import time
from dataclasses import asdict, dataclass

import numpy as np
import torch
from nflows import transforms
from torch import Tensor

from noiseid.fitting.conditioner import Conditioner, Fitted
from noiseid.fitting.encoding import MAIN, encode
from noiseid.fitting.link import Link, links
from noiseid.fitting.normal import log_normal
from noiseid.fitting.safeguards.ties import spread_ties
from noiseid.fitting.scalar import ScalarBackend
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import State, Training

HIDDEN_FEATURES = 32
LEARNING_RATE = 3e-3
BATCH_ROWS = 256
HELD_OUT_SHARE = 0.15
STEPS_PER_CHECK = 20
PATIENCE = 10
MOST_CHECKS = 200
"""Training stops after that many checks of the held-out rows with no gain, or this many in all."""


def build(context_features: int, seed: int = 0) -> transforms.Transform:
    """From a value to its noise. The spline is the identity outside its bound, so the affine layer comes first."""
    shape = {"features": 1, "hidden_features": HIDDEN_FEATURES, "context_features": context_features, "num_blocks": 1}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        affine = transforms.MaskedAffineAutoregressiveTransform(**shape)
        spline = transforms.MaskedPiecewiseRationalQuadraticAutoregressiveTransform(
            **shape, num_bins=8, tails="linear", tail_bound=4.0
        )
    return transforms.CompositeTransform([affine, spline]).double()  # a spline's inverse needs the digits


@dataclass(frozen=True)
class NeuralSpline(Fitted):
    link: Link
    transform: transforms.Transform

    @torch.no_grad()
    def _run(self, given: Array, inputs: Columns, inverse: bool = False) -> tuple[Array, Array]:
        step = self.transform.inverse if inverse else self.transform
        outputs = np.empty(len(given))
        log_slopes = np.empty(len(given))
        for rows, design in self.conditioner.design(inputs, len(given)).chunks():
            if design.rows:
                output, log_slope = step(torch.tensor(given[rows, None]), torch.tensor(design[MAIN].T))
                outputs[rows] = output[:, 0].numpy()
                log_slopes[rows] = log_slope.numpy()
        return outputs, log_slopes

    def predict(self, inputs: Columns) -> Array:
        linked, _ = self._run(np.asarray(inputs[self.noise], float), inputs, inverse=True)
        return self.link.invert(linked)

    def abduct(self, value: Array, inputs: Columns) -> Array:
        noise, _ = self._run(self.link.apply(value), inputs)
        return noise

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        noise, log_slope = self._run(self.link.apply(value), inputs)
        logs = log_normal(noise) + log_slope + self.link.log_slope(value)
        return np.where(np.isnan(logs), -np.inf, logs)

    def state(self) -> State:
        weights = {name: tensor.numpy() for name, tensor in self.transform.state_dict().items()}
        return {**super().state(), "link": asdict(self.link), "weights": weights}

    def __str__(self) -> str:
        return "neural spline flow"


def load(state: State) -> NeuralSpline:
    noise, conditioner = Fitted.common(state)
    transform = build(1 + sum(parent.width for parent in conditioner.parents))
    transform.load_state_dict({name: torch.tensor(array) for name, array in state["weights"].items()})
    return NeuralSpline(noise, conditioner, Link(**state["link"]), transform)


@torch.inference_mode(False)
@torch.enable_grad()
def fit(training: Training) -> NeuralSpline:
    """Maximise the likelihood, and keep the weights under which some held-out rows are likeliest."""
    deadline = time.monotonic() + (math.inf if training.time_budget is None else training.time_budget)
    rng = np.random.default_rng(training.seed)
    conditioner = Conditioner(encode(training.parents, training.kinds), {})
    link = links(training.values, training.kinds[training.name])[-1]  # the logarithm or logit, if there is a bound
    values = torch.tensor(link.apply(spread_ties(training.values, link, rng))[:, None])
    context = torch.tensor(conditioner.design(training.parents, len(values))[MAIN].T)
    held_out, rest = np.split(rng.permutation(len(values)), [math.ceil(HELD_OUT_SHARE * len(values))])

    transform = build(context.shape[1], int(rng.integers(2**31)))
    optimiser = torch.optim.Adam(transform.parameters(), LEARNING_RATE)

    def loss(rows: Array) -> Tensor:
        noise, log_slope = transform(values[rows], context[rows])
        return torch.mean(noise[:, 0] ** 2 / 2 - log_slope)

    least_loss = math.inf
    best_check = 0
    best = copy.deepcopy(transform)
    for check in range(MOST_CHECKS):
        for _ in range(STEPS_PER_CHECK):
            optimiser.zero_grad()
            torch.autograd.backward(loss(rng.choice(rest, BATCH_ROWS)))
            torch.nn.utils.clip_grad_norm_(transform.parameters(), 1.0)
            optimiser.step()
        held_out_loss = loss(held_out).item()
        if held_out_loss < least_loss:
            least_loss = held_out_loss
            best_check = check
            best = copy.deepcopy(transform)
        if check - best_check >= PATIENCE or time.monotonic() > deadline:
            break
    return NeuralSpline(training.noise, conditioner, link, best)


backend = ScalarBackend("nflows", fit, load)
