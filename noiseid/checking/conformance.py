"""The laws that a backend's mechanisms must obey, tried on a small data set for each kind of variable."""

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

from noiseid.checking.verdicts import FAILED, HOLDS, Finding, Report, Violation, require
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.measure import truncated
from noiseid.model.mechanism import Backend, Mechanism, Pieces, Training
from noiseid.model.numbers import close
from noiseid.symbolic.equation import Equation

ROWS = 400
DRAWS = 2_000


def trainings(seed: int, time_budget: float | None) -> Iterator[tuple[str, Training]]:
    rng = np.random.default_rng(seed)
    x, group, noise = rng.normal(size=ROWS), rng.choice(np.array(["a", "b"], object), ROWS), rng.normal(size=(ROWS, 3))
    score = 2 * x + (group == "a") + noise[:, 0]
    scores, labels = np.outer(x, [-2, 0, 2]) + noise, ("p", "q", "r")
    parents, kinds = {"X": x, "G": group}, {"X": Kind(), "G": Kind("categorical", ("a", "b"))}
    for label, values, kind, above in [
        ("continuous", 10 + 3 * score - x * noise[:, 0] / 2, Kind(), parents),
        ("root", 5 * noise[:, 0], Kind(), {}),
        ("bounded", np.maximum(score, 0), Kind(low=0), parents),
        ("binary", 1.0 * (score > 0), Kind("categorical", (0.0, 1.0)), parents),
        ("ordered", 1.0 * np.digitize(score, [-1, 1]), Kind("ordered", (0.0, 1.0, 2.0)), parents),
        ("count", 1.0 * rng.poisson(np.exp(score / 3)), Kind("count", low=0), parents),
        ("categorical", np.array(labels, object)[scores.argmax(axis=1)], Kind("categorical", labels), parents),
        ("vector", scores, Kind(shape=(3,)), parents),
        ("vector parent", score, Kind(), {"V": scores}),
    ]:
        known = {"Y": kind} | {name: kinds.get(name, Kind(shape=(3,))) for name in above}
        yield label, Training("Y", "e_Y", values, above, known, seed, time_budget)


@dataclass(frozen=True)
class Probe:
    """Each law raises a Violation, or returns whether it applies to this mechanism."""

    backend: Backend
    training: Training
    mechanism: Mechanism

    @property
    def kind(self) -> Kind:
        return self.training.kinds["Y"]

    @cached_property
    def law(self) -> Any:
        return self.mechanism.noises["e_Y"]

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.training.seed)

    def parents(self, rows: Any = slice(None)) -> Columns:
        return {name: values[rows].copy() for name, values in self.training.parents.items()}

    def draw(self, rows: int = ROWS) -> Array:
        return np.asarray(self.law.quantile(self.rng.random((rows, *self.law.shape))))

    def predict(self, noise: Array, rows: Any = slice(None)) -> Array:
        return self.mechanism.predict({**self.parents(rows), "e_Y": noise.copy()})

    def abduct(self, values: Array) -> Array:
        """One draw from each row's posterior."""
        found = self.mechanism.abduct(values.copy(), self.parents())
        if isinstance(found, Pieces):
            require(len(np.unique(found.rows)) == ROWS, "It finds no noise for a value that is possible.")
            order = self.rng.permutation(len(found.rows))
            chosen = order[np.unique(found.rows[order], return_index=True)[1]]
            return truncated(self.law, found.low[chosen], found.high[chosen], self.rng.random(ROWS))
        return found if isinstance(found, np.ndarray) else found(lambda count: self.rng.random((ROWS, count)))

    def declares(self) -> bool:
        require(set(self.mechanism.parents) == set(self.training.parents), "Its parents are not those of the training.")
        require(list(self.mechanism.noises) == ["e_Y"] and self.law, "It must have the training's noise, with a law.")
        return True

    def row_by_row(self) -> bool:
        noise, rows = self.draw(), self.rng.permutation(ROWS)[:7]
        inputs = {**self.parents(), "e_Y": noise.copy()}
        whole, values = self.mechanism.predict(inputs), self.training.values
        require(_equal(inputs, {**self.parents(), "e_Y": noise}), "predict changes its inputs.")
        require(whole.shape == values.shape, f"It predicts the shape {whole.shape} for {values.shape}.")
        require(_near(self.predict(noise[rows], rows), whole[rows]), "A row's value depends on more than that row.")
        return True

    def in_range(self) -> bool:
        values, kind = self.predict(self.draw()), self.kind
        if kind.levels:
            require(set(values.tolist()) <= set(kind.levels), "It gives a value that is no level.")
        else:
            require((np.isfinite(values) & (kind.low <= values) & (values <= kind.high)).all(), "It leaves the bounds.")
            require(not kind.discrete or not (values % 1).any(), "It gives a count that is not whole.")
        return True

    def round_trip(self) -> bool:
        """The data get more slack, since they may lie so deep in a tail that floats cannot tell noises apart."""
        data = self.training.values
        for values, scale in (self.predict(self.draw()), 1), (data, 1 if self.kind.discrete else 10 * np.ptp(data)):
            require(_near(self.predict(self.abduct(values)), values, scale), "The abducted noise gives another value.")
        return True

    def posterior(self) -> bool:
        """Averaged over the values that a mechanism gives, its posterior is its prior."""
        if self.kind.shape:  # an autoencoder's posterior is approximate
            return False
        ranks = self.law.call("cdf", np.concatenate([self.abduct(self.predict(self.draw())) for _ in range(5)]))
        require(np.min(kstest(ranks, "uniform").pvalue) > 1e-6, "Noise abducted from its own draws has another law.")
        return True

    def rises(self) -> bool:
        if self.kind.shape or self.kind.discrete:
            return False
        noise = self.draw()
        require(self.law == STANDARD_NORMAL, f"Its noise is {self.law}.")
        require((self.predict(noise + 0.1) >= self.predict(noise)).all(), "Its value falls as the noise rises.")
        return True

    def scores(self) -> bool:
        """An atom's probability is its frequency; elsewhere the density is the noise's, over the slope."""
        if self.kind.shape:
            return False
        rows, noise = np.full(DRAWS, abs(self.training.parents.get("X", np.zeros(1))).argmin()), self.draw(DRAWS)
        values = self.predict(noise, rows)
        logs = self.mechanism.log_prob(values, self.parents(rows))
        atom = np.full(DRAWS, True) if self.kind.discrete else values == self.kind.low
        _, first, counts = np.unique(values[atom], return_index=True, return_counts=True)
        expected = DRAWS * np.exp(logs[atom][first])
        require((abs(counts - expected) < 5 * np.sqrt(expected + 1)).all(), "log_prob is not how often a value comes.")
        if not atom.all():
            slope = abs(self.predict(noise + 1e-3, rows) - self.predict(noise - 1e-3, rows))[~atom] / 2e-3
            error = abs(np.exp(logs - self.law.call("logpdf", noise))[~atom] * slope - 1)
            require(np.quantile(error, 0.9) < 0.01, "log_prob is not the density of the values.")
        return True

    def cuts(self) -> bool:
        if not self.kind.discrete or (cuts := self.mechanism.cuts(self.parents())) is None:
            return False
        a, b = self.draw(), self.draw()
        together = ((cuts < a[:, None]) == (cuts < b[:, None])).all(axis=1)
        require((self.predict(a) == self.predict(b))[together].all(), "Its value jumps where it declares no cut.")
        return True

    def learns(self) -> bool:
        if not self.training.parents:
            return False
        right, wrong = (self.parents(rows) for rows in (slice(None), self.rng.permutation(ROWS)))
        score = [np.maximum(self.mechanism.log_prob(self.training.values, p), -50).mean() for p in (right, wrong)]
        require(score[0] > score[1] + 0.1, "The data score no better with their own parents than with others'.")
        return True

    def reloads(self) -> bool:
        if type(self.mechanism) is Equation:  # it is saved as text, with no backend
            return False
        arrays: list[Array] = []

        def pack(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value.item() if isinstance(value, np.generic) else dict(value)
            require(value.dtype.kind in "biuf", "Its state holds an array that is not numeric.")
            arrays.append(value.copy())
            return {"$array": len(arrays) - 1}

        text = json.dumps(self.mechanism.state(), default=pack)
        self._alike(
            self.backend.load(json.loads(text, object_hook=lambda d: arrays[d["$array"]] if "$array" in d else d))
        )
        return True

    def repeats(self) -> bool:
        if self.training.time_budget is not None:
            return False
        training, before = copy.deepcopy(self.training), (random.getstate(), str(np.random.get_state()))
        self._alike(self.backend.fit(training))
        require(before == (random.getstate(), str(np.random.get_state())), "fit uses the global random state.")
        given, kept = ({**each.parents, "Y": each.values} for each in (training, self.training))
        require(_equal(given, kept), "fit changes its data.")
        return True

    def _alike(self, other: Mechanism) -> None:
        noise = self.draw()
        require(np.array_equal(other.predict({**self.parents(), "e_Y": noise}), self.predict(noise)), "They differ.")


def _near(a: Array, b: Array, scale: float = 1) -> bool:
    """Networks for arrays compute in single precision."""
    return a.shape == b.shape and bool(close(a, b, scale, 1e-4).all())


def _equal(a: Columns, b: Columns) -> bool:
    return all(np.array_equal(a[name], b[name]) for name in b)


LAWS: dict[str, Callable[[Probe], bool]] = {
    "It declares its parents and noise": Probe.declares,
    "It predicts row by row": Probe.row_by_row,
    "It keeps to levels and bounds": Probe.in_range,
    "Abduction undoes prediction": Probe.round_trip,
    "The posterior averages to the prior": Probe.posterior,
    "It rises with a standard normal noise": Probe.rises,
    "log_prob matches predict": Probe.scores,
    "It jumps only at its cuts": Probe.cuts,
    "It learns from its parents": Probe.learns,
    "load rebuilds it from its state": Probe.reloads,
    "A seed gives one fit, with no side effect": Probe.repeats,
}
FITS = "It fits, or refuses with a NoiseIdError"


def conformance(backend: Backend, seed: int, time_budget: float | None) -> Report:
    """A backend may refuse any kind but the continuous one."""
    tried, broken, refused = defaultdict(list), defaultdict(list), []
    for label, training in trainings(seed, time_budget):
        claim = FITS
        try:
            probe = Probe(backend, training, backend.fit(copy.deepcopy(training)))
        except Exception as error:
            if isinstance(error, NoiseIdError) and label not in ("continuous", "root"):
                refused.append(label)
            else:
                broken[claim].append(f"{label}: {error!r}")
            continue
        tried[claim].append(label)
        for claim, law in LAWS.items():
            try:
                tried[claim] += [label] * law(probe)
            except Exception as error:
                broken[claim].append(f"{label}: {error if isinstance(error, Violation) else repr(error)}")
    findings = [
        Finding(claim, f"{len(tried[claim])} data sets", FAILED if broken[claim] else HOLDS, "\n".join(broken[claim]))
        for claim in (FITS, *LAWS)
        if tried[claim] or broken[claim]
    ]
    note = f"It accepts {listing(tried[FITS])}, and refuses {listing(refused)}."
    return Report((findings[0]._replace(detail=findings[0].detail or note), *findings[1:]))
