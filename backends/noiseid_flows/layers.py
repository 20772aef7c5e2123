"""A flow's layers, as nflows transforms from value to noise.

Each takes its parameters from the context: one row for each parameter, and one column for each input or one for all.
The quadratic spline is nflows' own. nflows has none of the others with parameters that a context sets.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from nflows.transforms import Transform
from nflows.transforms.splines import rational_quadratic_spline
from torch import Tensor
from torch.nn.functional import pad

from noiseid.model.kind import Array

Result = tuple[Tensor, Tensor]
"""The outputs, and the log of their slope."""
LazyResult = tuple[Tensor, Callable[[], Tensor]]
"""The same, for a caller who may not need the slope."""
Prepared = tuple[Tensor, ...]
"""What a layer works out from its parameters alone."""

MOST_LAYER_EXPONENT = 300
"""Its exponential is far from overflowing, even when squared."""
MANY_ROWS = 1_024
"""From here on, the arithmetic takes longer than the calls."""
TAMED_EDGE = 4.0
NO_SLOPE = torch.zeros((), dtype=torch.float64, device="cpu")

BINS = 8
SPLINE_REACH = 4.0
MOST_SPLINE_PARAMETER = 3.5
LEAST_BIN_SHARE = 0.005
"""Parameters are squashed to within that of zero, and a bin has this share of the reach, so its inverse is precise."""


def _asinh(x: Tensor) -> Tensor:
    """torch's own is not vectorised, so on many rows several calls are quicker. They keep their digits near zero."""
    if x.numel() < MANY_ROWS or x.requires_grad:  # through abs, the gradient at zero would be lost
        return x.asinh()
    square = x * x
    root = torch.sqrt(square + 1)
    return torch.log1p(x.abs().addcdiv(square, root + 1)).copysign(x)


class Context(NamedTuple):
    parameters: Mapping[str, Prepared]
    """By each layer's slot."""
    slopes: bool = True
    """If false, every log-slope is given as 0, which spares its work."""


class Layer(Transform, ABC):  # type: ignore[misc]
    """A transform in two steps, so that parameters which all rows share need be prepared only once."""

    ranges: tuple[tuple[float, float], ...] = ()
    """For each parameter, the range in which the arithmetic is precise; none if any value will do."""

    def __init__(self, slot: str) -> None:
        super().__init__()
        self.slot = slot

    def admits(self, parameters: Array) -> bool:
        rows = zip(parameters, self.ranges, strict=False)
        return all(low <= row.min() and row.max() <= high for row, (low, high) in rows)

    @abstractmethod
    def prepare(self, context: Tensor) -> Prepared: ...

    @abstractmethod
    def transform(self, inputs: Tensor, prepared: Prepared) -> LazyResult: ...

    @abstractmethod
    def undo(self, outputs: Tensor, prepared: Prepared) -> Tensor: ...

    def forward(self, inputs: Tensor, context: Context) -> Result:
        outputs, log_slope = self.transform(inputs, context.parameters[self.slot])
        return outputs, log_slope() if context.slopes else NO_SLOPE

    def inverse(self, inputs: Tensor, context: Context) -> Result:
        outputs = self.undo(inputs, context.parameters[self.slot])
        if not context.slopes:
            return outputs, NO_SLOPE
        _, log_slope = self.forward(outputs, context)
        return outputs, -log_slope


class Shift(Layer):
    """The parameter is the location."""

    def prepare(self, context: Tensor) -> Prepared:
        return (context[0],)

    def transform(self, inputs: Tensor, prepared: Prepared) -> LazyResult:
        (location,) = prepared
        return inputs - location, lambda: NO_SLOPE

    def undo(self, outputs: Tensor, prepared: Prepared) -> Tensor:
        (location,) = prepared
        return outputs + location


class Scale(Layer):
    """The parameter is the log of the scale."""

    ranges = ((-40, 40),)

    def prepare(self, context: Tensor) -> Prepared:
        log_scale = context[0]
        return log_scale, log_scale.exp()

    def transform(self, inputs: Tensor, prepared: Prepared) -> LazyResult:
        log_scale, scale = prepared
        return inputs / scale, lambda: -log_scale

    def undo(self, outputs: Tensor, prepared: Prepared) -> Tensor:
        _, scale = prepared
        return outputs * scale


class SinhArcsinh(Layer):
    """Skew and tails (Jones and Pewsey, 2009), with Johnson's SU and the log-normal as limits.

    The parameters are the skew, the log of the tails' power, and the log of the width of the straight core.
    The output is `sinh(power * (asinh(offset + gain * input) - skew)) * width / power`. The offset and the gain
    take it through zero with unit slope, which leaves the median and the scale to other layers.
    """

    ranges = ((-6, 6), (-25, 3), (-14, 8))

    def prepare(self, context: Tensor) -> Prepared:
        skew = context[0]
        power, width = context[1:].exp().unbind()
        return skew, power, skew.sinh(), skew.cosh() / width, width / power

    def transform(self, inputs: Tensor, prepared: Prepared) -> LazyResult:
        skew, power, offset, gain, unit = prepared
        angle = _asinh(offset.addcmul(gain, inputs))
        turned = power * (angle - skew)
        return turned.sinh() * unit, lambda: torch.log(turned.cosh() / angle.cosh() * skew.cosh())

    def undo(self, outputs: Tensor, prepared: Prepared) -> Tensor:
        skew, power, offset, gain, unit = prepared
        turned = _asinh(outputs / unit)
        angle = skew.addcdiv(turned, power).clamp(-MOST_LAYER_EXPONENT, MOST_LAYER_EXPONENT)
        return (angle.sinh() - offset) / gain


class Tamed(SinhArcsinh):
    """The same, but all rows share one tail beyond TAMED_EDGE.

    Only models saved in version 1 of the format have it.
    """

    def transform(self, inputs: Tensor, prepared: Prepared) -> LazyResult:
        noise, log_slope = super().transform(inputs, prepared)
        edge = noise.clamp(-TAMED_EDGE, TAMED_EDGE)
        inside = noise == edge
        beyond = torch.log1p((inputs - super().undo(edge, prepared)).abs())
        outputs = torch.where(inside, noise, edge + edge.sign() * beyond)
        return outputs, lambda: torch.where(inside, log_slope(), -beyond)

    def undo(self, outputs: Tensor, prepared: Prepared) -> Tensor:
        edge = outputs.clamp(-TAMED_EDGE, TAMED_EDGE)
        beyond = (outputs - edge).abs().clamp(max=MOST_LAYER_EXPONENT)
        return super().undo(edge, prepared) + edge.sign() * torch.expm1(beyond)


class Logit(Layer):
    """A logit between learnt bounds, with unit slope at zero. It runs straight outside the data's range.

    The parameters are the logs of the gaps between that range and the bounds. As a gap grows the logit
    turns into a shifted logarithm, and as both do, into the identity.
    """

    ranges = ((-18, 25), (-18, 25))

    def __init__(self, slot: str, least: float, most: float) -> None:
        super().__init__(slot)
        self.least = least
        self.most = most

    def prepare(self, context: Tensor) -> Prepared:
        """The distances from zero down and up to the bounds, and the factor that gives unit slope."""
        gap_below, gap_above = context.exp().unbind()
        down = gap_below - self.least
        up = gap_above + self.most
        return down, up, down * up / (down + up)

    def _within_range(self, inside: Tensor, prepared: Prepared) -> Result:
        down, up, unit = prepared
        below = torch.log1p(inside / down)
        above = torch.log1p(-inside / up)
        return (below - above) * unit, -below - above

    def transform(self, inputs: Tensor, prepared: Prepared) -> LazyResult:
        inside = inputs.clamp(self.least, self.most)
        logit, log_slope = self._within_range(inside, prepared)
        return logit.addcmul(inputs - inside, log_slope.exp()), lambda: log_slope

    def undo(self, outputs: Tensor, prepared: Prepared) -> Tensor:
        down, up, unit = prepared
        log_odds = (outputs / unit).clamp(-MOST_LAYER_EXPONENT, MOST_LAYER_EXPONENT)
        inside = log_odds.expm1() / (down.reciprocal() + log_odds.exp() / up)
        inside = inside.clamp(self.least, self.most)
        reached, log_slope = self._within_range(inside, prepared)
        return inside.addcdiv(outputs - reached, log_slope.exp())


class Spline(Layer):
    """Monotone within SPLINE_REACH of zero, and the identity beyond or when all its parameters are zero.

    They are the bins' widths and heights, as logits, and the logs of the slopes between the bins.
    """

    size = 3 * BINS - 1

    @abstractmethod
    def _through(self, inputs: Tensor, prepared: Prepared, inverse: bool) -> Result:
        """For inputs within the reach."""

    def _squashed(self, context: Tensor) -> Tensor:
        return MOST_SPLINE_PARAMETER * torch.tanh(context / MOST_SPLINE_PARAMETER)

    def transform(self, inputs: Tensor, prepared: Prepared) -> LazyResult:
        inside = inputs.nan_to_num().clamp(-SPLINE_REACH, SPLINE_REACH)
        outputs, log_slope = self._through(inside, prepared, inverse=False)
        return outputs + inputs - inside, lambda: log_slope

    def undo(self, outputs: Tensor, prepared: Prepared) -> Tensor:
        inside = outputs.nan_to_num().clamp(-SPLINE_REACH, SPLINE_REACH)
        inputs, _ = self._through(inside, prepared, inverse=True)
        return inputs + outputs - inside


class QuadraticSpline(Spline):
    """nflows' rational quadratic spline (Durkan et al., 2019)."""

    def prepare(self, context: Tensor) -> Prepared:
        widths, heights, log_slopes = self._squashed(context).tensor_split([BINS, 2 * BINS])
        before_softplus = pad(log_slopes, (0, 0, 1, 1)).exp().expm1().log()
        return widths.T.contiguous(), heights.T.contiguous(), before_softplus.T

    def _through(self, inputs: Tensor, prepared: Prepared, inverse: bool) -> Result:
        outputs, log_slope = rational_quadratic_spline(
            inputs,
            *(parameters.expand(len(inputs), -1) for parameters in prepared),
            inverse=inverse,
            left=-SPLINE_REACH,
            right=SPLINE_REACH,
            bottom=-SPLINE_REACH,
            top=SPLINE_REACH,
            min_bin_width=LEAST_BIN_SHARE,
            min_bin_height=LEAST_BIN_SHARE,
            min_derivative=0,
        )
        return outputs, log_slope


class LinearSpline(Spline):
    """The rational linear spline (Dolatabadi et al., 2020): two homographic pieces in each bin.

    Its extra parameters say where each bin's pieces meet.
    """

    size = 4 * BINS - 1

    def prepare(self, context: Tensor) -> Prepared:
        """The knots on the two axes, the logs of the slopes there, and the extra parameters."""
        logits, log_slopes, extra = self._squashed(context).tensor_split([2 * BINS, Spline.size])
        shares = LEAST_BIN_SHARE + (1 - BINS * LEAST_BIN_SHARE) * logits.reshape(2, BINS, -1).softmax(dim=1)
        ends = pad(shares, (0, 0, 1, 0)).cumsum(dim=1)
        input_knots, output_knots = (SPLINE_REACH * (2 * ends - 1)).unbind()
        return input_knots, output_knots, pad(log_slopes, (0, 0, 1, 1)), extra

    def _through(self, inputs: Tensor, prepared: Prepared, inverse: bool) -> Result:
        source_knots, target_knots, log_slopes, extra = prepared
        if inverse:
            source_knots, target_knots = target_knots, source_knots
        bins = (source_knots[1:-1] <= inputs).sum(dim=0, keepdim=True)
        both_ends = torch.cat([bins, bins + 1])

        def pick(table: Tensor, places: Tensor) -> Tensor:
            return table.expand(-1, len(inputs)).gather(0, places)

        left, right = pick(source_knots, both_ends).unbind()
        bottom, top = pick(target_knots, both_ends).unbind()
        width = right - left
        height = top - bottom
        rise = height / width
        # The slopes are those of the forward map, in a bin that is stretched to the unit square.
        slopes = pick(log_slopes, both_ends).exp()
        slopes = slopes * rise if inverse else slopes / rise
        share = ((inputs - left) / width).clamp(0, 1)
        bent, log_slope = self._bend(share, slopes, pick(extra, bins), inverse)
        return bottom + height * bent, log_slope + rise.log()

    def _bend(self, inputs: Tensor, slopes: Tensor, extra: Tensor, inverse: bool) -> Result:
        """One bin, or its inverse, stretched to the unit square, with these slopes at its two ends."""
        # A piece is a weighted mean of its ends. With a weight of 1 at the bin's start, these give its two slopes.
        first_slope, last_slope = slopes.unbind()
        joint_x = torch.sigmoid(extra[0])
        last_weight = torch.sqrt(first_slope / last_slope)
        joint_y = joint_x * last_weight / (1 - joint_x + joint_x * last_weight)
        joint_weight = joint_x * first_slope + (1 - joint_x) * last_weight * last_slope
        if inverse:  # the inverse of such a piece is one too, with the reciprocal weights
            joint_x, joint_y = joint_y, joint_x
            joint_weight = 1 / joint_weight
            last_weight = 1 / last_weight

        zero = torch.zeros_like(inputs)
        one = torch.ones_like(inputs)
        start = torch.stack([zero, zero, one])
        joint = torch.stack([joint_x, joint_y, joint_weight])
        end = torch.stack([one, one, last_weight])
        in_first_piece = inputs < joint_x
        left_x, left_y, left_weight = torch.where(in_first_piece, start, joint).unbind()
        right_x, right_y, right_weight = torch.where(in_first_piece, joint, end).unbind()

        left_pull = left_weight * (right_x - inputs)
        right_pull = right_weight * (inputs - left_x)
        total = left_pull + right_pull
        determinant = left_weight * right_weight * (right_x - left_x) * (right_y - left_y)
        return (left_pull * left_y + right_pull * right_y) / total, determinant.log() - 2 * total.log()
