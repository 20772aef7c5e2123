"""A whole backend, from a way to fit continuous variables."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.backends import Probit, find_regressions
from noiseid.fitting.safeguards.calibration import Calibrated, calibrate
from noiseid.fitting.safeguards.copies import CountedRows
from noiseid.fitting.safeguards.point_mass import PointMass, split_at_bounds
from noiseid.fitting.safeguards.recording import recording
from noiseid.fitting.safeguards.soundness import fault
from noiseid.fitting.safeguards.tails import MAPPED_TAIL_ROWS, Tails, past_bounds, with_tails
from noiseid.fitting.safeguards.ties import Tied, crosses_zero, decided_by_parents, latent_training, with_ties
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Kind
from noiseid.model.mechanism import Backend, Mechanism, State, Training
from noiseid.symbolic.equation import equation_of

SMALL_COUNT = 40
"""A count with more distinct values than this is a rounded measurement."""
MOST_ROOT_THRESHOLDS = 24
"""A categorical variable with no parents gets thresholds if it has at most this many levels."""
SECOND_PART = 10
"""The log-likelihood that a two-part mechanism must gain over a censored one, beside one for each weight."""
MOST_ROW_GAIN = 20
"""The most that one row counts for in that comparison, so that no outlier decides it."""


@dataclass(frozen=True)
class ScalarBackend(Backend):
    """Adds binary, ordered, count and unordered variables, ties, bounds and safe tails, and checks each fit.

    `fit_continuous` gives a mechanism that rises with one standard normal noise. With `flexible`, the scores of
    discrete variables may bend where the data ask for it, and heaps and rounding are modelled. With
    `fixed_shape`, a noise keeps the shape that was fitted unless that misses the data's means.
    """

    name: str
    fit_continuous: Callable[[Training], Mechanism]
    load_continuous: Callable[[State], Mechanism]
    flexible: bool = True
    fixed_shape: bool = False

    def fit(self, training: Training) -> Mechanism:
        for name, kind in training.kinds.items():
            if kind.shape:
                raise NoiseIdError(
                    f"The backend {self.name!r} cannot fit {training.name}, since {name} holds an array "
                    "in each row. Use the backend 'flows'."
                )
        kind = training.kinds[training.name]
        rows = CountedRows.of(training)
        # With no parents the order of the levels cannot matter, and thresholds give exact answers.
        most_thresholds = 2 if training.parents else MOST_ROOT_THRESHOLDS
        if kind.type == "categorical" and len(kind.levels) > most_thresholds:
            return find_regressions().fit_unordered(rows.distinct, self.flexible)
        if kind.levels or (kind.discrete and len(np.unique(training.values)) <= SMALL_COUNT):
            _, mechanism = self._thresholds(rows)
            return mechanism
        if kind.discrete or not np.isin(training.values, [kind.low, kind.high]).any():
            return self._measurement(rows)
        return self._bounded(rows)

    def _thresholds(self, rows: CountedRows) -> tuple[Probit, Mechanism]:
        """The fit, and the mechanism that it gives way to, which is itself if it passes its checks."""
        probit = find_regressions().fit_ordered(rows.distinct, self.flexible)
        return probit, calibrate(probit, rows.examiner(), check_law=not self.fixed_shape)

    def _measurement(self, rows: CountedRows) -> Mechanism:
        """A continuous mechanism for the latent values, and around it the way in which they were recorded."""
        training = rows.distinct
        recorded = recording(training, self.flexible)
        latent = latent_training(training, recorded, self.flexible)
        base = self._sound(latent)
        if decided_by_parents(base, latent):
            recorded = recorded.without_edges()
        tied = with_ties(base, training, latent, recorded)

        mechanism = base
        if equation_of(base) is None:
            examiner = rows.examiner()
            mechanism = calibrate(base, examiner, check_law=not self.fixed_shape, as_recorded=tied.around)
            if mechanism is not base:
                mechanism = with_tails(mechanism, latent, MAPPED_TAIL_ROWS)
            if crosses_zero(tied.around(mechanism), examiner.training):
                recorded = replace(recorded, floor=0.0)
                tied = with_ties(base, training, latent, recorded)

        bounded = math.isfinite(recorded.floor) or math.isfinite(recorded.ceiling)
        if not recorded.tied and not bounded:
            return mechanism
        return past_bounds(tied.around(mechanism), recorded.floor, recorded.ceiling, float(latent.values.std()))

    def _sound(self, training: Training) -> Mechanism:
        """The backend's own fit with safe tails; or if its arithmetic fails, a location and a scale."""
        mechanism = self.fit_continuous(training)
        # An equation stays one, for its formulas and exact laws. It treats every noise alike, so needs no tails.
        if equation_of(mechanism) is None and not isinstance(mechanism, Tails):
            mechanism = with_tails(mechanism, training)
        examined = CountedRows(training).examiner().training
        if not fault(mechanism, examined):
            return mechanism

        mechanism = self._censored(replace(training, kinds={**training.kinds, training.name: Kind()}))
        problem = fault(mechanism, examined)
        if problem:
            raise NoiseIdError(
                f"Cannot fit {training.name}: even with a simple mechanism, {problem}. "
                "Look for wrong values that are far too large, or give it an equation."
            )
        return mechanism

    def _censored(self, training: Training) -> Mechanism:
        return with_tails(find_regressions().fit_censored(training, self.flexible), training)

    def _bounded(self, rows: CountedRows) -> Mechanism:
        """A censored regression if that does as well, or else one mechanism for the bounds and one for the rest."""
        kind = rows.all.kinds[rows.all.name]
        places, off_bounds = split_at_bounds(rows)
        probit, gate = self._thresholds(places)
        inside = self._measurement(off_bounds)
        two_part = PointMass(inside, gate, np.array([kind.low, kind.high], float))
        if recording(off_bounds.distinct, self.flexible).tied:
            return two_part

        training = replace(rows.distinct, time_budget=off_bounds.all.time_budget)
        # Data that only have a ceiling may still be positive by nature, which the backend's own fit knows.
        if training.values.min() >= 0 and kind.low < 0:
            return two_part
        censored = self._censored(training)
        gains = two_part.log_prob(training.values, training.parents)
        gains = gains - censored.log_prob(training.values, training.parents)
        # The second part must earn its own set of weights.
        as_good = gains.clip(-MOST_ROW_GAIN, MOST_ROW_GAIN).sum() <= SECOND_PART + probit.main_effects
        if as_good and calibrate(censored, rows.examiner(), check_law=True) is censored:
            return censored
        return two_part

    def load(self, state: State) -> Mechanism:
        if "gate" in state:
            return PointMass(self.load(state["inside"]), self.load(state["gate"]), state["bounds"])
        for safeguard in Tails, Calibrated, Tied:
            if state.get("mechanism") == safeguard.TAG:
                return safeguard.load(self.load(state["inner"]), state)
        regression = find_regressions().load(state)
        if regression is not None:
            return regression
        return self.load_continuous(state)
