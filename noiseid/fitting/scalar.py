"""A whole backend, from a way to fit continuous variables."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.calibration import Calibrated, calibrate
from noiseid.fitting.censored import Censored, fit_censored
from noiseid.fitting.conditioner import LOCATION
from noiseid.fitting.gumbel import GumbelMax, fit_gumbel
from noiseid.fitting.point_mass import PointMass, divide
from noiseid.fitting.recording import recording
from noiseid.fitting.repeats import Rows
from noiseid.fitting.soundness import fault
from noiseid.fitting.tails import MAPPED, Tails, past_bounds, with_tails
from noiseid.fitting.threshold import MOST_CUTS, Threshold, fit_threshold
from noiseid.fitting.ties import Tied, crosses_zero, decided_by_parents, latent_training, with_ties
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Kind
from noiseid.model.mechanism import Backend, Mechanism, State, Training
from noiseid.symbolic.equation import Equation

SMALL_COUNT = 40
"""A count with more distinct values than this is a rounded measurement."""
SECOND_PART = 10
"""The log-likelihood that a two-part mechanism must gain over a censored one, beside one for each weight."""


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
        if shaped := [name for name, kind in training.kinds.items() if kind.shape]:
            raise NoiseIdError(
                f"The backend {self.name!r} cannot fit {training.name}, since {shaped[0]} holds an array "
                "in each row. Use the backend 'flows'."
            )
        kind, values = training.kinds[training.name], training.values
        rows = Rows.of(training)
        # With no parents the order of the levels cannot matter, and thresholds give exact answers.
        if kind.type == "categorical" and len(kind.levels) > (2 if training.parents else MOST_CUTS):
            return fit_gumbel(rows.distinct, self.flexible)
        if kind.levels or (kind.discrete and len(np.unique(values)) <= SMALL_COUNT):
            return self._thresholds(rows)[1]
        if kind.discrete or not np.isin(values, [kind.low, kind.high]).any():
            return self._measurement(rows)
        return self._bounded(rows)

    def _thresholds(self, rows: Rows) -> tuple[Threshold, Mechanism]:
        """The fit, and the mechanism that it gives way to, which is itself if it passes its checks."""
        probit = fit_threshold(rows.distinct, self.flexible)
        return probit, calibrate(probit, rows.examiner(), lambda each: each, not self.fixed_shape)

    def _measurement(self, rows: Rows) -> Mechanism:
        training = rows.distinct
        recorded = recording(training, self.flexible)
        latent = latent_training(training, recorded, self.flexible)
        base, examiner = self._sound(latent), rows.examiner()
        if decided_by_parents(base, latent):
            recorded = recorded.without_edges()
        tied = with_ties(base, training, latent, recorded)
        mechanism = base
        if not isinstance(base, Equation):
            mechanism = calibrate(base, examiner, lambda each: replace(tied, inner=each), not self.fixed_shape)
            mechanism = base if mechanism is base else with_tails(mechanism, latent, MAPPED)
            if crosses_zero(replace(tied, inner=mechanism), examiner.training):
                recorded = replace(recorded, floor=0.0)
                tied = with_ties(base, training, latent, recorded)
        evident = math.isfinite(recorded.floor) or math.isfinite(recorded.ceiling)
        if not recorded.tied and not evident:
            return mechanism
        return past_bounds(replace(tied, inner=mechanism), recorded.floor, recorded.ceiling, float(latent.values.std()))

    def _sound(self, training: Training) -> Mechanism:
        """The backend's own fit with safe tails; or if its arithmetic fails, a location and a scale."""
        mechanism = self.fit_continuous(training)
        examined = Rows(training).examiner().training
        # An equation stays one, for its formulas and exact laws. It treats every noise alike, so needs no tails.
        if not isinstance(mechanism, Equation | Tails):
            mechanism = with_tails(mechanism, training)
        if not fault(mechanism, examined):
            return mechanism
        unbounded = replace(training, kinds={**training.kinds, training.name: Kind()})
        mechanism = with_tails(fit_censored(unbounded, self.flexible), unbounded)
        if problem := fault(mechanism, examined):
            raise NoiseIdError(
                f"Cannot fit {training.name}: even with a simple mechanism, {problem}. "
                "Look for wrong values that are far too large, or give it an equation."
            )
        return mechanism

    def _bounded(self, rows: Rows) -> Mechanism:
        """A censored regression if that does as well, or else one mechanism for the bounds and one for the rest."""
        kind = rows.all.kinds[rows.all.name]
        on_bounds, off_bounds = divide(rows)
        probit, gate = self._thresholds(on_bounds)
        inside = self._measurement(off_bounds)
        two_part = PointMass(inside, gate, np.array([kind.low, kind.high], float))
        if recording(off_bounds.distinct, self.flexible).tied:
            return two_part
        training = replace(rows.distinct, time_budget=off_bounds.all.time_budget)
        censored = with_tails(fit_censored(training, self.flexible), training)
        # The second part must earn its own set of weights, and no stray row may decide.
        values, parents = training.values, training.parents
        gains = two_part.log_prob(values, parents) - censored.log_prob(values, parents)
        if not gains.clip(-20, 20).sum() <= SECOND_PART + probit.conditioner.weights[LOCATION].size:
            return two_part
        examiner = rows.examiner()
        passes = calibrate(censored, examiner, lambda each: each, True) is censored
        # Data that only have a ceiling may still be positive by nature, which the backend's own fit knows.
        return censored if passes and not (values.min() >= 0 and kind.low < 0) else two_part

    def load(self, state: State) -> Mechanism:
        if "gate" in state:
            return PointMass(self.load(state["inside"]), self.load(state["gate"]), state["bounds"])
        tag = state.get("mechanism")
        for wrapper in Tails, Calibrated, Tied:
            if tag == wrapper.TAG:
                return wrapper.load(self.load(state["inner"]), state)
        for shared in Threshold, GumbelMax, Censored:
            if tag == shared.TAG:
                return shared.load(state)
        return self.load_continuous(state)
