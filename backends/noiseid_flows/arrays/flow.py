"""The invertible kind: a conditional continuous flow, trained by flow matching."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from noiseid_flows.arrays.generative import Generative, row_log_density
from noiseid_flows.arrays.layout import Layout
from noiseid_flows.arrays.networks import CONTEXT, Context, Conv, Down, Up, pixel
from noiseid_flows.arrays.parents import Parents
from noiseid_flows.arrays.training import normal_like

SOLVER_STEPS = 48
WAVES = 8
"""The frequencies of the sines and cosines that tell the network the time."""
EXACT_TRACE = 16
"""Up to this many values, the divergence is computed and not estimated."""
SOLVER_ERROR = 0.01
"""About how far a value is from the decoding of its code, in spreads."""
UNSTRETCHED_SIZE = 49
STRETCH_POWER = 0.25
"""An array with r times that many values meets r to this power times the noise at each time."""
MOST_STATE = 100
"""The network sees a state clipped to this. Far from the data, the solution could otherwise explode."""


class ContinuousFlow(Generative):
    """Learns the mean velocity of cos(angle) * value + sin(angle) * code, as the angle turns by a quarter.

    That velocity is zero for standard normal values, so the untrained network is the identity.
    """

    title = "a continuous flow"
    certain = True

    def __init__(self, layout: Layout, parents: Parents) -> None:
        super().__init__(layout, parents)
        self.code_size = layout.size
        self.clock = Conv(2 * WAVES, CONTEXT)
        self.mix = Conv(CONTEXT, CONTEXT)
        self.down = Down(self.sizes)
        self.up = Up(self.sizes, copies=2)

    def blur(self) -> Tensor:
        """The residual is only the solver's error."""
        return torch.tensor(SOLVER_ERROR)

    def angle(self, time: Tensor) -> Tensor:
        """Many values that vary together show through more noise, so a large array spends longer in it."""
        stretch = max(1, (self.layout.size / UNSTRETCHED_SIZE) ** STRETCH_POWER)
        return torch.atan2(stretch * torch.sin(time * math.pi / 2), torch.cos(time * math.pi / 2))

    def velocity(self, grid: Tensor, time: Tensor, context: Context) -> Tensor:
        phases = pixel(time.reshape(-1, 1) * torch.arange(1, WAVES + 1, device=grid.device) * math.pi)
        clock = self.clock(torch.cat([phases.sin(), phases.cos()], dim=1))
        vector = F.silu(self.mix(F.silu(context.vector + clock)))
        grid = grid.clamp(-MOST_STATE, MOST_STATE)
        maps = self.down(grid, Context(vector, context.maps))
        # The gate passes on detail that is too fine for the network's width.
        gate, shift = self.up(0.0, Context(vector, maps)).chunk(2, dim=1)
        return torch.addcmul(shift, gate, grid)

    def loss(self, target: Tensor, inputs: Sequence[Tensor], generator: torch.Generator) -> Tensor:
        strata = torch.arange(len(target)) + torch.rand(len(target), generator=generator, dtype=torch.float32)
        time = (strata / len(target)).to(target.device)
        angle = pixel(self.angle(time)[:, None])
        code = normal_like(target, generator)
        found = self.velocity(angle.cos() * target + angle.sin() * code, time, self.reader(inputs))
        return F.mse_loss(found, angle.cos() * code - angle.sin() * target)

    def solve(self, state: Tensor, slope: Callable[[Tensor, Tensor], Tensor], start: int) -> Tensor:
        """From time 0 to 1, or from 1 to 0, by the two-step Adams-Bashforth rule."""
        times = torch.linspace(start, 1 - start, SOLVER_STEPS + 1, dtype=torch.float32, device=state.device)
        previous = None
        for time, later in pairwise(times):
            step = self.angle(later) - self.angle(time)
            now = slope(state, time)
            at_midpoint = now
            if previous:
                last_slope, last_step = previous
                at_midpoint = now + (now - last_slope) * step / (2 * last_step)
            state = state + step * at_midpoint
            previous = (now, step)
        return state

    def encode(self, grid: Tensor, inputs: Sequence[Tensor], draw: Tensor) -> Tensor:
        context = self.reader(inputs)
        return self.solve(grid, lambda state, time: self.velocity(state, time, context), 0).flatten(1)

    def decode(self, code: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        grid = code.reshape(-1, *self.layout.grid)
        context = self.reader(inputs)
        return self.solve(grid, lambda state, time: self.velocity(state, time, context), 1)

    def log_prob(self, grid: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """The code's log-density plus the integral of the divergence, which rides along as a last column."""
        context = self.reader(inputs)
        generator = torch.Generator().manual_seed(0)

        def slope(state: Tensor, time: Tensor) -> Tensor:
            if self.layout.size <= EXACT_TRACE:
                probes = torch.eye(self.layout.size).to(state)
            else:  # Hutchinson's estimate, with the same probe for every row
                probes = normal_like(state[:1, :-1], generator).sign()
            with torch.enable_grad():
                at = state[:, :-1].clone().requires_grad_()
                velocity = self.velocity(at.reshape(grid.shape), time, context).flatten(1)
                trace_parts = []
                for probe in probes:
                    (gradient,) = torch.autograd.grad((velocity @ probe).sum(), at, retain_graph=True)
                    trace_parts.append(gradient @ probe)
            return torch.column_stack([velocity, torch.stack(trace_parts).sum(dim=0)])

        end = self.solve(F.pad(grid.flatten(1), (0, 1)), slope, 0)
        return row_log_density(end[:, :-1]) + end[:, -1]
