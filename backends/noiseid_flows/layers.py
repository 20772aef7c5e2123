"""A flow's layers, as nflows transforms from value to noise.

Each takes its parameters from the context: one row for each parameter, and one column for each
input or one for all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from nflows.transforms import Transform
from nflows.transforms.splines import rational_quadratic_spline
from torch import Tensor
from torch.nn.functional import pad

Result = tuple[Tensor, Tensor]
"""The outputs, and the log of their slope."""

BINS = 8
SPLINE_REACH = 4.0


def asinh(x: Tensor) -> Result:
    """With the reciprocal of its slope. It is faster than torch's own, and keeps its digits near zero."""
    square = x * x
    root = torch.sqrt(square + 1)
    sign = torch.ones_like(x).copysign(x.detach())
    return torch.log1p(x * sign + square / (root + 1)) * sign, root


class Layer(Transform, ABC):  # type: ignore[misc]
    """A transform that can also `undo` itself without working out the slope."""

    ranges: tuple[tuple[float, float], ...] = ()
    """For each parameter, the range in which the arithmetic is precise; none if any value will do."""

    def admits(self, context: Tensor) -> bool:
        rows = zip(context, self.ranges, strict=False)
        return all(low <= row.min() and row.max() <= high for row, (low, high) in rows)

    @abstractmethod
    def undo(self, inputs: Tensor, context: Tensor) -> Tensor: ...

    def inverse(self, inputs: Tensor, context: Tensor) -> Result:
        outputs = self.undo(inputs, context)
        return outputs, -self.forward(outputs, context)[1]


class Shift(Layer):
    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        return inputs - context[0], inputs.new_zeros(())

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        return inputs + context[0]


class Scale(Layer):
    ranges = ((-40, 40),)

    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        log_slope = -context[0]
        return inputs * torch.exp(log_slope), log_slope

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        return inputs * torch.exp(context[0])


class SinhArcsinh(Layer):
    """Skew and tails (Jones and Pewsey, 2009), with Johnson's SU and the log-normal as limits.

    The parameters are the skew, the log of the tails' power, and the log of the width of the straight core.
    It passes through zero with unit slope, which leaves the median and the scale to other layers.
    """

    ranges = ((-6, 6), (-25, 3), (-14, 8))

    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        skew, (power, width) = context[0], torch.exp(context[1:])
        lean = torch.exp(skew)
        stretch = (lean + 1 / lean) / 2
        angle, root = asinh(inputs * stretch / width + (lean - stretch))
        turn = power * (angle - skew)
        # The hyperbolic sine and cosine. With exp in the place of expm1, a tiny power would cancel to 0.
        up, down = torch.expm1(turn), torch.expm1(-turn)
        return (up - down) / 2 * width / power, torch.log((1 + (up + down) / 2) * stretch / root)

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        skew, (power, width) = context[0], torch.exp(context[1:])
        angle, _ = asinh(inputs * power / width)
        return torch.mul(torch.sinh((angle / power + skew).clamp(-300, 300)) - skew.sinh(), width / skew.cosh())


class Tamed(SinhArcsinh):
    """The same, but all rows share one tail beyond SPLINE_REACH.

    Only models saved in version 1 of the format have it.
    """

    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        noise, log_slope = super().forward(inputs, context)
        edge = noise.clamp(-SPLINE_REACH, SPLINE_REACH)
        beyond = torch.log1p((inputs - super().undo(edge, context)).abs())
        return torch.where(noise == edge, noise, edge + edge.sign() * beyond), log_slope.where(noise == edge, -beyond)

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        edge = inputs.clamp(-SPLINE_REACH, SPLINE_REACH)
        return super().undo(edge, context) + edge.sign() * torch.expm1((inputs - edge).abs().clamp(max=300))


class Logit(Layer):
    """A logit between learnt bounds, with unit slope at zero. It runs straight outside the data's range.

    The parameters are the logs of the gaps between that range and the bounds. As a gap grows the logit
    turns into a shifted logarithm, and as both do, into the identity.
    """

    ranges = ((-18, 25), (-18, 25))

    def __init__(self, least: float, most: float) -> None:
        super().__init__()
        self.least, self.most = least, most

    def _reaches(self, context: Tensor) -> Result:
        gaps = torch.exp(context)
        return gaps[0] - self.least, gaps[1] + self.most

    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        (down, up), inside = self._reaches(context), inputs.clamp(self.least, self.most)
        below, above = torch.log1p(inside / down), torch.log1p(-inside / up)
        log_slope = -below - above
        return (below - above) * down * up / (down + up) + (inputs - inside) * torch.exp(log_slope), log_slope

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        down, up = self._reaches(context)
        odds = (inputs * (down + up) / (down * up)).clamp(-300, 300)
        inside = (torch.expm1(odds) / (1 / down + torch.exp(odds) / up)).clamp(self.least, self.most)
        reached, log_slope = self.forward(inside, context)
        return inside + (inputs - reached) * torch.exp(-log_slope)


class Spline(Layer):
    """Monotone within SPLINE_REACH of zero, and the identity beyond or when all its parameters are zero.

    They are the bins' widths and heights, as logits, and the logs of the slopes between the bins.
    """

    size = 3 * BINS - 1

    @abstractmethod
    def bend(self, inputs: Tensor, slopes: Tensor, extra: Tensor, inverse: bool) -> Result:
        """One bin, or its inverse, stretched to the unit square, with these slopes at its two ends."""

    def forward(self, inputs: Tensor, context: Tensor, inverse: bool = False) -> Result:
        # The caps keep every bin well conditioned, so that its inverse is precise.
        sizes, slopes, extra = (3.5 * torch.tanh(context / 3.5)).tensor_split([2 * BINS, 3 * BINS - 1])
        shares = 0.04 / BINS + 0.96 * sizes.reshape(2, BINS, -1).softmax(dim=1)
        knots = SPLINE_REACH * (2 * pad(shares, (0, 0, 1, 0)).cumsum(dim=1) - 1)
        inside = inputs.nan_to_num().clamp(-SPLINE_REACH, SPLINE_REACH)
        at = (knots[int(inverse), 1:-1] <= inside).sum(dim=0, keepdim=True)

        sides = torch.cat([at, at + 1])

        def pick(table: Tensor, places: Tensor = sides) -> Tensor:
            return table.expand(-1, len(inputs)).gather(0, places)

        (x0, x1), (y0, y1) = pick(knots[int(inverse)]), pick(knots[1 - inverse])
        rise = (y1 - y0) / (x1 - x0)
        ends = pick(pad(slopes, (0, 0, 1, 1))).exp() * (rise if inverse else 1 / rise)
        share = ((inside - x0) / (x1 - x0)).clamp(0, 1)
        bent, log_slope = self.bend(share, ends, pick(extra, at) if len(extra) else extra, inverse)
        return y0 + (y1 - y0) * bent + inputs - inside, log_slope + torch.log(rise)

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        return self.forward(inputs, context, inverse=True)[0]


class QuadraticSpline(Spline):
    """nflows' rational quadratic spline (Durkan et al., 2019). Handing it one bin a row halves its time."""

    def bend(self, inputs: Tensor, slopes: Tensor, extra: Tensor, inverse: bool) -> Result:
        whole, raw = torch.zeros_like(inputs)[:, None], slopes + torch.log(-torch.expm1(-slopes))  # for its softplus
        outputs, log_slope = rational_quadratic_spline(inputs, whole, whole, raw.T, inverse, min_derivative=0)
        return outputs, log_slope


class LinearSpline(Spline):
    """The rational linear spline (Dolatabadi et al., 2020): two homographic pieces in each bin.

    Its extra parameters say where each bin's pieces meet.
    """

    size = 4 * BINS - 1

    def bend(self, inputs: Tensor, slopes: Tensor, extra: Tensor, inverse: bool) -> Result:
        # A piece is a weighted mean of its ends. These weights give the bin its two outer slopes.
        (first, last), x, zero = slopes, torch.sigmoid(extra[0]), torch.zeros_like(inputs)
        weight = torch.sqrt(first / last)
        y, middle = x * weight / (1 - x + x * weight), x * first + (1 - x) * weight * last
        if inverse:  # the inverse of such a piece is one too, with the reciprocal weights
            x, y, middle, weight = y, x, 1 / middle, 1 / weight
        points = torch.stack([zero, x, zero + 1, zero, y, zero + 1, zero + 1, middle, weight]).reshape(3, 3, -1)
        (xa, xb), (ya, yb), (wa, wb) = torch.where(inputs < x, points[:, :2], points[:, 1:])
        left, right = wa * (xb - inputs), wb * (inputs - xa)
        log_slope = torch.log(wa * wb * (xb - xa) * (yb - ya)) - 2 * torch.log(left + right)
        return (left * ya + right * yb) / (left + right), log_slope
