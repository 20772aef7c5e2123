"""Keep copied rows from passing for independent ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseid.fitting.repeats import FEW_GROUPS, originals
from noiseid.fitting.safeguards.departures import Examiner
from noiseid.model.kind import Array
from noiseid.model.mechanism import Training

MOST_EXAMINED = 2**17
"""The checks read a sample of this many rows."""


@dataclass(frozen=True)
class CountedRows:
    """Training rows, some of which may be copies. A mechanism is fitted on one of each, and checked on all."""

    all: Training
    copies: Array | None = None
    """How many rows each one stands for, which is 0 for a copy. None if no row is one."""

    @classmethod
    def of(cls, training: Training) -> CountedRows:
        parent_groups = math.prod(len(training.kinds[name].levels) or math.inf for name in training.parents)
        columns = {**training.parents, training.name: training.values}
        source = originals(columns, training.kinds, few_groups=parent_groups <= FEW_GROUPS)
        copies = np.bincount(source, minlength=len(source))
        if copies.all():
            return cls(training)
        return cls(training, copies)

    def where(self, kept: Array) -> CountedRows:
        if self.copies is None:
            return CountedRows(self.all.part(kept))
        return CountedRows(self.all.part(kept), self.copies[kept])

    @cached_property
    def distinct(self) -> Training:
        if self.copies is None:
            return self.all
        return self.all.part(self.copies > 0)

    def examiner(self) -> Examiner:
        rows = len(self.all.values)
        design_effect = 1.0
        if self.copies is not None:
            design_effect = float(self.copies @ self.copies / rows)  # Kish's formula
        if rows <= MOST_EXAMINED:
            return Examiner(self.all, design_effect)
        # A sample holds fewer of each row's copies.
        return Examiner(self.all.sample(MOST_EXAMINED), 1 + (design_effect - 1) * MOST_EXAMINED / rows)
