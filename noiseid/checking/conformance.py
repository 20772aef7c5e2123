"""The claims that must hold of a backend's mechanisms, tried on a small data set for each kind of variable."""

from __future__ import annotations

import copy
import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import kstest

from noiseid.checking.verdicts import FAILED, HOLDS, Judgement, Report, Violation, ensure
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind, blank
from noiseid.model.law import STANDARD_NORMAL, Law
from noiseid.model.mechanism import Backend, Mechanism, State, Training
from noiseid.model.numbers import close
from noiseid.model.posterior import Posterior
from noiseid.symbolic.equation import Equation

ROWS = 400
"""Of each data set."""
DRAWS = 2_000
"""How many values of one row are set against `log_prob`."""
POSTERIOR_ROUNDS = 5
"""How many times `ROWS` noises are abducted, to compare their law with the prior."""
LEAST_P = 1e-6
MOST_STANDARD_ERRORS = 5
"""These two keep a right backend from failing by chance."""
STEP = 1e-3
"""Of the noise, in a central difference."""
DENSITY_ERROR = 0.01
DENSITY_SHARE = 0.9
"""A density must be this near to the central difference in this share of the draws. Others may be at a kink."""
LEAST_GAIN = 0.1
"""In nats a row: how much better the data must score with their own parents."""
LEAST_LOG_PROB = -50
"""A row counts as no worse than this, so that one wild row does not decide."""
TOLERANCE = 1e-4
"""Networks for arrays compute in single precision."""
REQUIRED = ("continuous", "root")
"""The data sets that a backend may not refuse."""


def trainings(seed: int, time_budget: float | None) -> Iterator[tuple[str, Training]]:
    """A data set for each kind of variable, with its label."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROWS)
    group = rng.choice(np.array(["a", "b"], object), ROWS)
    noise = rng.normal(size=(ROWS, 3))
    score = 2 * x + (group == "a") + noise[:, 0]
    vector = np.outer(x, [-2, 0, 2]) + noise
    labels = ("p", "q", "r")
    usual_parents = {"X": x, "G": group}
    parent_kinds = {"X": Kind(), "G": Kind("categorical", ("a", "b")), "V": Kind(shape=(3,))}

    def training(values: Array, kind: Kind, parents: Columns = usual_parents) -> Training:
        kinds = {"Y": kind} | {name: parent_kinds[name] for name in parents}
        return Training("Y", "e_Y", values, parents, kinds, seed, time_budget)

    yield "continuous", training(10 + 3 * score - x * noise[:, 0] / 2, Kind())
    yield "root", training(5 * noise[:, 0], Kind(), {})
    yield "bounded", training(np.maximum(score, 0), Kind(low=0))
    yield "binary", training((score > 0).astype(float), Kind("categorical", (0.0, 1.0)))
    yield "ordered", training(np.digitize(score, [-1, 1]).astype(float), Kind("ordered", (0.0, 1.0, 2.0)))
    yield "count", training(rng.poisson(np.exp(score / 3)).astype(float), Kind("count", low=0))
    yield "categorical", training(np.array(labels, object)[vector.argmax(axis=1)], Kind("categorical", labels))
    yield "vector", training(vector, Kind(shape=(3,)))
    yield "vector parent", training(score, Kind(), {"V": vector})


@dataclass(frozen=True)
class Probe:
    """One fitted mechanism. Each method in `CLAIMS` raises a Violation, or returns whether its claim applies."""

    backend: Backend
    training: Training
    mechanism: Mechanism

    @property
    def kind(self) -> Kind:
        return self.training.kinds["Y"]

    @cached_property
    def law(self) -> Law:
        law = self.mechanism.noises["e_Y"]
        if law is None:
            raise Violation("It must have the training's noise, with a law.")
        return law

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.training.seed)

    def parents(self, rows: Array | slice = slice(None)) -> Columns:
        """Copies, like all that the mechanism is handed, in case it changes them."""
        return {name: values[rows].copy() for name, values in self.training.parents.items()}

    def draw(self, rows: int = ROWS) -> Array:
        return np.asarray(self.law.quantile(self.rng.random((rows, *self.law.shape))))

    def predict(self, noise: Array, rows: Array | slice = slice(None)) -> Array:
        return self.mechanism.predict({**self.parents(rows), "e_Y": noise.copy()})

    def abduct(self, values: Array) -> Array:
        """One draw from each row's posterior."""
        posterior = Posterior.of(self.mechanism, values.copy(), self.parents())
        noise = posterior.draw(self.law, lambda count: self.rng.random((ROWS, count)))
        ensure(not blank(noise).any(), "It finds no noise for a value that is possible.")
        return noise

    def declares_its_inputs(self) -> bool:
        ensure(set(self.mechanism.parents) == set(self.training.parents), "Its parents are not those of the training.")
        ensure(list(self.mechanism.noises) == ["e_Y"] and self.law, "It must have the training's noise, with a law.")
        return True

    def predicts_row_by_row(self) -> bool:
        noise = self.draw()
        inputs = {**self.parents(), "e_Y": noise.copy()}
        values = self.mechanism.predict(inputs)
        ensure(_equal(inputs, {**self.parents(), "e_Y": noise}), "predict changes its inputs.")
        shape = self.training.values.shape
        ensure(values.shape == shape, f"It predicts the shape {values.shape} for {shape}.")
        few = self.rng.permutation(ROWS)[:7]
        ensure(_near(self.predict(noise[few], few), values[few]), "A row's value depends on more than that row.")
        return True

    def stays_in_range(self) -> bool:
        values = self.predict(self.draw())
        kind = self.kind
        if kind.levels:
            ensure(set(values.tolist()) <= set(kind.levels), "It gives a value that is no level.")
            return True
        inside = np.isfinite(values) & (kind.low <= values) & (values <= kind.high)
        ensure(inside.all(), "It leaves the bounds.")
        if kind.discrete:
            ensure((values % 1 == 0).all(), "It gives a count that is not whole.")
        return True

    def abduction_undoes_prediction(self) -> bool:
        self._round_trip(self.predict(self.draw()), scale=1)
        # The data get more slack, since they may lie so deep in a tail that floats cannot tell noises apart.
        data = self.training.values
        self._round_trip(data, scale=1 if self.kind.discrete else 10 * np.ptp(data))
        return True

    def _round_trip(self, values: Array, scale: float) -> None:
        again = self.predict(self.abduct(values))
        ensure(_near(again, values, scale), "The abducted noise gives another value.")

    def posterior_averages_to_prior(self) -> bool:
        if self.kind.shape:  # an autoencoder's posterior is approximate
            return False
        noises = [self.abduct(self.predict(self.draw())) for _ in range(POSTERIOR_ROUNDS)]
        ranks = self.law.call("cdf", np.concatenate(noises))
        p = np.min(kstest(ranks, "uniform").pvalue)
        ensure(p > LEAST_P, "Noise abducted from its own draws has another law.")
        return True

    def rises_with_its_noise(self) -> bool:
        if self.kind.shape or self.kind.discrete:
            return False
        noise = self.draw()
        ensure(self.law == STANDARD_NORMAL, f"Its noise is {self.law}.")
        ensure((self.predict(noise + 0.1) >= self.predict(noise)).all(), "Its value falls as the noise rises.")
        return True

    def log_prob_matches_predict(self) -> bool:
        """An atom's probability is its frequency; elsewhere the density is the noise's, over the slope."""
        if self.kind.shape:
            return False
        x = self.training.parents.get("X")
        central_row = 0 if x is None else abs(x).argmin()
        rows = np.full(DRAWS, central_row)
        noise = self.draw(DRAWS)
        values = self.predict(noise, rows)
        logs = self.mechanism.log_prob(values, self.parents(rows))
        atom = np.full(DRAWS, True) if self.kind.discrete else values == self.kind.low

        _, first, counts = np.unique(values[atom], return_index=True, return_counts=True)
        expected = DRAWS * np.exp(logs[atom][first])
        allowed = MOST_STANDARD_ERRORS * np.sqrt(expected + 1)
        ensure((abs(counts - expected) < allowed).all(), "log_prob is not how often a value comes.")
        if atom.all():
            return True

        slope = abs(self.predict(noise + STEP, rows) - self.predict(noise - STEP, rows)) / (2 * STEP)
        density_ratio = np.exp(logs - self.law.call("logpdf", noise))
        error = abs(density_ratio[~atom] * slope[~atom] - 1)
        ensure(np.quantile(error, DENSITY_SHARE) < DENSITY_ERROR, "log_prob is not the density of the values.")
        return True

    def jumps_only_at_cuts(self) -> bool:
        if not self.kind.discrete:
            return False
        cuts = self.mechanism.cuts(self.parents())
        if cuts is None:
            return False
        a = self.draw()
        b = self.draw()
        no_cut_between = ((cuts < a[:, None]) == (cuts < b[:, None])).all(axis=1)
        same_value = self.predict(a) == self.predict(b)
        ensure(same_value[no_cut_between].all(), "Its value jumps where it declares no cut.")
        return True

    def learns_from_parents(self) -> bool:
        if not self.training.parents:
            return False
        own = self._mean_log_prob(self.parents())
        shuffled = self._mean_log_prob(self.parents(self.rng.permutation(ROWS)))
        ensure(own > shuffled + LEAST_GAIN, "The data score no better with their own parents than with others'.")
        return True

    def _mean_log_prob(self, parents: Columns) -> float:
        logs = self.mechanism.log_prob(self.training.values, parents)
        return float(np.maximum(logs, LEAST_LOG_PROB).mean())

    def reloads(self) -> bool:
        if type(self.mechanism) is Equation:  # it is saved as text, with no backend
            return False
        self._same_as(self.backend.load(_as_if_saved(self.mechanism.state())))
        return True

    def repeats(self) -> bool:
        if self.training.time_budget is not None:
            return False
        handed = copy.deepcopy(self.training)
        before = _global_random_state()
        self._same_as(self.backend.fit(handed))
        ensure(_global_random_state() == before, "fit uses the global random state.")
        same_values = np.array_equal(handed.values, self.training.values)
        ensure(same_values and _equal(handed.parents, self.training.parents), "fit changes its data.")
        return True

    def _same_as(self, other: Mechanism) -> None:
        noise = self.draw()
        values = other.predict({**self.parents(), "e_Y": noise})
        ensure(np.array_equal(values, self.predict(noise)), "They differ.")


def _as_if_saved(state: State) -> State:
    """The state as it would come back from a file, which holds JSON and numeric arrays."""
    arrays: list[Array] = []

    def pack(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return dict(value)
        ensure(value.dtype.kind in "biuf", "Its state holds an array that is not numeric.")
        arrays.append(value.copy())
        return {"$array": len(arrays) - 1}

    def unpack(found: dict[str, Any]) -> Any:
        return arrays[found["$array"]] if "$array" in found else found

    loaded: State = json.loads(json.dumps(state, default=pack), object_hook=unpack)
    return loaded


def _global_random_state() -> object:
    return random.getstate(), str(np.random.get_state())


def _near(a: Array, b: Array, scale: float = 1) -> bool:
    return a.shape == b.shape and bool(close(a, b, scale, TOLERANCE).all())


def _equal(a: Columns, b: Columns) -> bool:
    return all(np.array_equal(a[name], b[name]) for name in b)


FITS = "It fits, or refuses with a NoiseIdError"
CLAIMS: dict[str, Callable[[Probe], bool]] = {
    "It declares its parents and noise": Probe.declares_its_inputs,
    "It predicts row by row": Probe.predicts_row_by_row,
    "It keeps to levels and bounds": Probe.stays_in_range,
    "Abduction undoes prediction": Probe.abduction_undoes_prediction,
    "The posterior averages to the prior": Probe.posterior_averages_to_prior,
    "It rises with a standard normal noise": Probe.rises_with_its_noise,
    "log_prob matches predict": Probe.log_prob_matches_predict,
    "It jumps only at its cuts": Probe.jumps_only_at_cuts,
    "It learns from its parents": Probe.learns_from_parents,
    "load rebuilds it from its state": Probe.reloads,
    "A seed gives one fit, with no side effect": Probe.repeats,
}


def conformance(backend: Backend, seed: int, time_budget: float | None) -> Report:
    """A backend may refuse any kind but the continuous one."""
    # For each claim, the data sets on which it held, and what went wrong on others.
    held: dict[str, list[str]] = defaultdict(list)
    faults: dict[str, list[str]] = defaultdict(list)
    refused = []
    for label, training in trainings(seed, time_budget):
        try:
            mechanism = backend.fit(copy.deepcopy(training))
        except Exception as error:
            if isinstance(error, NoiseIdError) and label not in REQUIRED:
                refused.append(label)
            else:
                faults[FITS].append(f"{label}: {error!r}")
            continue
        held[FITS].append(label)
        probe = Probe(backend, training, mechanism)
        for claim, holds in CLAIMS.items():
            try:
                if holds(probe):
                    held[claim].append(label)
            except Violation as violation:
                faults[claim].append(f"{label}: {violation}")
            except Exception as error:
                faults[claim].append(f"{label}: {error!r}")

    findings = []
    for claim in (FITS, *CLAIMS):
        method = f"{len(held[claim])} data sets"
        if faults[claim]:
            findings.append(Judgement(claim, method, FAILED, "\n".join(faults[claim])))
        elif claim == FITS:
            note = f"It accepts {listing(held[FITS])}, and refuses {listing(refused)}."
            findings.append(Judgement(claim, method, HOLDS, note))
        elif held[claim]:
            findings.append(Judgement(claim, method, HOLDS))
    return Report(tuple(findings))
