"""A flow's layers, as nflows transforms from value to noise.

Each takes its parameters from the context: one row for each parameter, one column for each input.
"""

from __future__ import annotations

import torch
from nflows.transforms import Transform
from nflows.transforms.splines import unconstrained_rational_quadratic_spline
from torch import Tensor

Result = tuple[Tensor, Tensor]
"""The outputs, and the log of their slope."""

BINS = 8
BOUND = 4.0


def capped(raw: Tensor, cap: float = 5) -> Tensor:
    return cap * torch.tanh(raw / cap)


def asinh(x: Tensor) -> Result:
    """With the reciprocal of its slope. Several times faster than torch's own."""
    root = torch.sqrt(x * x + 1)
    sign = torch.ones_like(x).copysign(x.detach())
    return torch.log(x * sign + root) * sign, root


class Layer(Transform):  # type: ignore[misc]
    """Only `forward` needs to give the slope."""

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        raise NotImplementedError

    def inverse(self, inputs: Tensor, context: Tensor) -> Result:
        outputs = self.undo(inputs, context)
        return outputs, -self.forward(outputs, context)[1]


class Shift(Layer):
    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        return inputs - context[0], inputs.new_zeros(())

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        return inputs + context[0]


class Scale(Layer):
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

    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        skew, (power, width) = context[0], torch.exp(context[1:])
        lean = torch.exp(skew)
        stretch = (lean + 1 / lean) / 2
        angle, root = asinh(inputs * stretch / width + lean - stretch)
        grown = torch.exp(power * (angle - skew))
        mean = (grown + 1 / grown) / 2
        return (grown - mean) * width / power, torch.log(mean * stretch / root)

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        skew, (power, width) = context[0], torch.exp(context[1:])
        angle, _ = asinh(inputs * power / width)
        return (torch.sinh((angle / power + skew).clamp(-300, 300)) - skew.sinh()) * width / skew.cosh()


class Logit(Layer):
    """A logit between learnt bounds, with unit slope at zero. It runs straight outside the data's range.

    The parameters are the logs of the gaps between that range and the bounds. As a gap grows the logit
    turns into a shifted logarithm, and as both do, into the identity.
    """

    def __init__(self, least: float, most: float) -> None:
        super().__init__()
        self.least, self.most = least, most

    def _reaches(self, context: Tensor) -> Result:
        gaps = torch.exp(context)
        return gaps[0] - self.least, gaps[1] + self.most

    def forward(self, inputs: Tensor, context: Tensor) -> Result:
        (down, up), inside = self._reaches(context), inputs.clamp(self.least, self.most)
        below, above = torch.log(1 + inside / down), torch.log(1 - inside / up)
        log_slope = -below - above
        return (below - above) * down * up / (down + up) + (inputs - inside) * torch.exp(log_slope), log_slope

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        down, up = self._reaches(context)
        inside = (down + up) * torch.sigmoid(inputs * (down + up) / (down * up) + torch.log(down / up)) - down
        inside = inside.clamp(self.least, self.most)
        reached, log_slope = self.forward(inside, context)
        return inside + (inputs - reached) * torch.exp(-log_slope)


class QuadraticSpline(Layer):
    """nflows' rational quadratic spline (Durkan et al., 2019), made the identity at zero parameters."""

    size = 3 * BINS - 1

    def forward(self, inputs: Tensor, context: Tensor, inverse: bool = False) -> Result:
        widths, heights, slopes = capped(context).T.split(BINS, dim=1)
        slopes = torch.log(torch.expm1(torch.exp(slopes) * (1 - 1e-3)))
        outputs, log_slope = unconstrained_rational_quadratic_spline(
            inputs, widths, heights, slopes, inverse=inverse, tail_bound=BOUND
        )
        return outputs, log_slope + 0 * context[0]  # backward() fails if no input is within the bound

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        return self.forward(inputs, context, inverse=True)[0]


class LinearSpline(Layer):
    """The rational linear spline (Dolatabadi et al., 2020): two homographic pieces in each bin.

    The parameters are those of `QuadraticSpline`, and then where each bin's pieces meet.
    """

    size = 4 * BINS - 1

    def forward(self, inputs: Tensor, context: Tensor, inverse: bool = False) -> Result:
        widths, heights, slopes, meetings = capped(context).split([BINS, BINS, BINS - 1, BINS])
        shares = torch.nn.functional.pad(torch.stack([widths, heights]).softmax(dim=1), (0, 0, 1, 0))
        xs, ys = BOUND * (2 * shares.cumsum(dim=1) - 1)
        slopes, inside = torch.nn.functional.pad(slopes, (0, 0, 1, 1)).exp(), inputs.clamp(-BOUND, BOUND)
        at = ((ys if inverse else xs)[1:-1] <= inside).sum(dim=0, keepdim=True)
        (x0, x1), (y0, y1), (d0, d1) = (knots.gather(0, torch.cat([at, at + 1])) for knots in (xs, ys, slopes))
        share = torch.sigmoid(meetings.gather(0, at)[0])
        # The pieces are weighted means of their ends. These weights give the bin its two outer slopes.
        w1 = torch.sqrt(d0 / d1)
        wm = (share * d0 + (1 - share) * w1 * d1) * (x1 - x0) / (y1 - y0)
        xm, ym = x0 + share * (x1 - x0), ((1 - share) * y0 + share * w1 * y1) / (1 - share + share * w1)
        points = torch.stack([torch.stack(each) for each in [(x0, xm, x1), (y0, ym, y1), (w1**0, wm, w1)]])
        if inverse:  # the inverse of such a piece is one too, with the reciprocal weights
            points = torch.stack([points[1], points[0], 1 / points[2]])
        (xa, xb), (ya, yb), (wa, wb) = torch.where(inside < points[0, 1], points[:, :2], points[:, 1:])
        left, right = wa * (xb - inside), wb * (inside - xa)
        log_slope = torch.log(wa * wb * (xb - xa) * (yb - ya)) - 2 * torch.log(left + right)
        return (left * ya + right * yb) / (left + right) + inputs - inside, log_slope

    def undo(self, inputs: Tensor, context: Tensor) -> Tensor:
        return self.forward(inputs, context, inverse=True)[0]
