"""Regressions that need no torch, and the optimiser and structure search that fit them.

`regressions` serves every `ScalarBackend`, and `linear.backend` is the backend "linear". The flows use the search too.
"""

from __future__ import annotations

from noiseid.fitting.backends import Regressions
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid_regression.censored import Censored, fit_censored
from noiseid_regression.gumbel import GumbelMax, fit_gumbel
from noiseid_regression.threshold import Threshold, fit_threshold


class StandardRegressions(Regressions):
    """An ordered probit, a multinomial logit and a censored normal regression."""

    def fit_ordered(self, training: Training, flexible: bool, thorough: bool = True) -> Threshold:
        return fit_threshold(training, flexible, thorough)

    def fit_unordered(self, training: Training, flexible: bool) -> GumbelMax:
        return fit_gumbel(training, flexible)

    def fit_censored(self, training: Training, flexible: bool) -> Censored:
        return fit_censored(training, flexible)

    def load(self, state: State) -> Mechanism | None:
        for mechanism in Threshold, GumbelMax, Censored:
            if state.get("mechanism") == mechanism.TAG:
                return mechanism.load(state)
        return None


regressions = StandardRegressions()
