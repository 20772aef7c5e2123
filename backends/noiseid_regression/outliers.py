"""The outlier mixture: while fitting, any row may come from a law with very long tails.

So no structure is built for a few wrong rows.
"""

from __future__ import annotations

import math

import numpy as np

from noiseid.model.kind import Array

OUTLIER_SHARE = 1e-4
"""The prior share of such rows."""
TAIL_POWER = 1.1
TAIL_AREA = 20
"""Their density is (1 + |value|) ** -TAIL_POWER over this, which is the area under that curve."""


def outlier_mixture(logs: Array, values: Array) -> tuple[float, Array]:
    """The mixture's negative log-likelihood, and the square root of the model's responsibility for each row.

    `logs` are the model's log-densities of the values, which are of about unit size.
    """
    as_outlier = math.log(OUTLIER_SHARE / TAIL_AREA) - TAIL_POWER * np.log(1 + abs(values))
    mixed = np.logaddexp(logs, as_outlier)
    return -float(mixed.sum()), np.exp((logs - mixed) / 2)
