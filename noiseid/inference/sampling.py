"""Importance sampling: open noises are drawn, but each observation is solved for a noise of its own.

The draws are stratified, and a row's depend on the seed and on its own values alone. So its answer is
the same whichever rows stand beside it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from noiseid.inference.batch import Batch, Effort
from noiseid.inference.outcome import Attempt, Outcome
from noiseid.inference.outside import WITNESSES
from noiseid.inference.particles import LEAST_WEIGHT, runs
from noiseid.inference.predict import predict
from noiseid.inference.weighted import Weighted
from noiseid.model import measure
from noiseid.model.distinct import firsts, groups
from noiseid.model.errors import Undecided, listing
from noiseid.model.kind import Array, Columns, some, take
from noiseid.model.mechanism import Pieces, Sampler
from noiseid.model.posterior import Posterior
from noiseid.model.query import Ref
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.inversion import slope
from noiseid.symbolic.laws import declared

MAX_DRAWS = 2_000_000
MAX_WORK = 100_000_000
"""No row gets more draws if that would take more values than this."""
MIN_EFFECTIVE = 100
"""A row gets more draws until this many, or a quarter of those asked for if that is fewer, are effective."""
MORE = 8
"""Each round has this many times the draws of the last."""
PROBE_DRAWS = 16
"""Enough to show that an answer is uncertain, or that the evidence is possible."""
PARTICLES, ENTRIES = 200_000, 1_600_000
"""Rows are sampled in parts with at most this many particles, and this many entries in one variable's column."""
FEW_ATOMS = 16
"""Evidence picks among all the values of a noise that has no more than this."""
LEAST_RANK = 1e-16
"""No uniform draw is nearer than this to 0 or 1."""


def sample(batch: Batch, effort: Effort) -> Attempt:
    """Leaves no row: one that it cannot answer is refused."""
    batch = batch.in_floats()
    none_left = np.zeros(len(batch), bool)
    if not effort.draws:
        for outcome in probe(batch[:1], effort.seed):
            if outcome.uncertain:
                return Attempt([outcome], none_left)
    draws = effort.draws or PROBE_DRAWS
    return Attempt(list(_rounds(batch, draws, effort.seed, min(MIN_EFFECTIVE, draws / 4))), none_left)


def probe(batch: Batch, seed: int) -> list[Outcome]:
    """A few draws that give each row's evidence. A row for which none is found is refused."""
    return list(_rounds(batch.in_floats(), PROBE_DRAWS, seed, needed=1))


def _rounds(batch: Batch, draws: int, seed: int, needed: float) -> Iterator[Outcome]:
    """Sample each row, and again with more draws while fewer than `needed` are effective."""
    width = max((math.prod(batch.kind(ref).shape) for ref in batch.network.nodes), default=1)
    step = max(1, min(PARTICLES, ENTRIES // width) // draws)
    last = draws >= MAX_DRAWS or MORE * draws * width * len(batch.network.nodes) > MAX_WORK
    for start in range(0, len(batch), step):
        part = batch[start : start + step]
        belief = Sampling(part, draws, seed)
        poor = np.ones(len(part), bool)
        for outcome in predict(belief).outcomes:
            good = outcome.draws >= needed
            poor = ~np.isin(part.ids, outcome.row[good])
            yield outcome[good]
        if batch.caveats.refusals:
            poor &= ~batch.caveats.blank[part.ids]
        if some(poor) and last:
            _refuse_unlikely(part[poor], belief.culprit, f"{needed:g} of {draws:,}")
        elif some(poor):
            yield from _rounds(part[poor], min(draws * MORE, MAX_DRAWS), seed, needed)


def _refuse_unlikely(batch: Batch, culprit: Ref | None, share: str) -> None:
    error = Undecided(
        f"The evidence{batch.where(batch.ids[0])} is impossible, or too unlikely to sample: fewer than {share} draws "
        f"fit {culprit.name if culprit else 'it'}. Check the values, or observe more of the hidden variables."
    )
    batch.caveats.refuse(error, batch.ids, forgivable=culprit is None or batch.fitted(culprit))


class Solutions(NamedTuple):
    """Ways in which particles give an observed value."""

    particles: Array
    logs: Array
    point: Array
    """Whether each log-weight is that of a density."""
    noises: Columns


class Sampling(Weighted):
    def __init__(self, batch: Batch, draws: int, seed: int) -> None:
        super().__init__(batch, copies=draws)
        self.draws = draws
        self.streams = np.random.default_rng(seed)
        self.rng = self.streams.spawn(1)[0]
        self.hashes = _hashes(batch, seed)
        self.culprit: Ref | None = None
        """The last evidence that no draw of some row gave."""
        self.random: set[Ref] = set()
        """The noises and nodes that some draw bears on."""

    def uniforms(self, count: int) -> Array:
        """A Latin hypercube, shifted for each row by its own hash."""
        strata = self.rng.permuted(np.broadcast_to(np.arange(self.draws), (count, self.draws)), axis=1).T
        odd = self.rng.integers(2**63, size=count, dtype=np.uint64) * 2 + 1
        shift = self.hashes[:, None] * odd / 2.0**64
        ranks = (strata / self.draws + shift[:, None, :]).reshape(-1, count)[self.table.slot]
        ranks -= ranks >= 1
        return np.asarray(np.clip(ranks, LEAST_RANK, 1 - LEAST_RANK, out=ranks))

    def resolve(self, noise: Ref, for_evidence: bool = False) -> None:
        table = self.table
        law = declared(noise.name, self.laws[noise])
        self.random.add(noise)
        if for_evidence and law.finite and len(law.atoms) <= FEW_ATOMS:
            self.enumerate(noise, law)  # the evidence picks among them, and `passed` keeps one
            return
        ranks = self.uniforms(math.prod(law.shape)).reshape(-1, *law.shape)
        if noise in table.values:
            table.values[noise] = measure.truncated(law, *self.span(noise), ranks)
            del table.uppers[noise]
        else:
            drawn = law.quantile(ranks)
            table.values[noise] = drawn if drawn.dtype == object else drawn.astype(float)

    def take_sampler(self, noise: Ref, sampler: Sampler) -> None:
        self.table.values[noise] = sampler(self.uniforms)
        self.random.add(noise)

    def unexplained(self, ref: Ref, rows: Array, because: str) -> None:
        """Other draws might explain it, so this is no proof unless no draw bore on it."""
        if self.random.isdisjoint(self.network.nodes[ref].inputs.values()):
            super().unexplained(ref, rows, because)
        self.culprit = ref

    def prepare(self, ref: Ref) -> bool:
        for noise in filter(self.is_open, self.network.nodes[ref].noises.values()):
            self.resolve(noise)
        return True

    def witnesses(self, particles: Array) -> Array:
        return particles & (self.table.slot % self.draws < max(WITNESSES, self.draws // 8))

    def passed(self, ref: Ref) -> None:
        table = self.table
        node = self.network.nodes[ref]
        branched = some(table.slot[1:] == table.slot[:-1])
        factual = Ref(ref.name)
        if ref in self.network.twins and factual in table and not some(self.changed(ref)):  # it was copied
            if factual in self.random:
                self.random.add(ref)
        elif branched or not self.random.isdisjoint(node.inputs.values()):
            self.random.update(node.noises.values() if ref in self.network.evidence else [ref])
        super().passed(ref)
        if branched:
            self._keep_one_branch()
        # A stream for each node keeps the later draws the same, whether or not some row branched here.
        self.rng = self.streams.spawn(1)[0]

    def _keep_one_branch(self) -> None:
        """Of the particles into which a draw has branched, keep one, with the weight of them all."""
        table = self.table
        starts, counts = runs(table.slot)
        fewest = np.repeat(np.minimum.reduceat(table.densities, starts), counts)
        weight = np.where(table.densities == fewest, np.maximum(table.weight, LEAST_WEIGHT), 0)
        total = np.add.reduceat(weight, starts)
        below = np.cumsum(weight / np.repeat(total, counts))
        chosen = np.searchsorted(below, np.arange(len(starts)) + self.uniforms(1)[starts, 0])
        table.select(np.clip(chosen, starts, starts + counts - 1))
        table.weight = total

    def outcome(self) -> Outcome:
        table = self.table
        for noise in self.lawless:
            declared(noise.name, None)
        table.normalise()
        effective = np.zeros(len(self.batch))
        effective[table.row] = 1 / table.by_row(np.add, table.weight**2)
        table.merge()
        outcome = super().outcome()
        untouched = [label for label, ref in self.network.outputs.items() if ref not in self.random]
        return replace(
            outcome, draws=effective[table.row], untouched=dict.fromkeys(untouched, np.ones(len(table), bool))
        )

    # Evidence that no one noise is sure to account for

    def observe(self, ref: Ref) -> None:
        node = self.network.nodes[ref]
        equation = node.equation
        if equation is None or self.noise_to_solve(ref) in equation.additive:
            super().observe(ref)
            return
        free = [name for name, noise in node.noises.items() if noise not in self.table and not self.finite(noise)]
        drawn = [name for name, source in node.inputs.items() if source in self.table and self._diffuse(source)]
        lawful = all(equation.noises[name] for name in free)
        if free and len(free) + len(drawn) > 1 and lawful and equation.additive.isdisjoint(free):
            self._solve_for_each(ref, equation, free, drawn)
        else:
            super().observe(ref)

    def _diffuse(self, ref: Ref) -> bool:
        """Whether a drawn value varies continuously, in some row."""
        table = self.table
        if ref not in self.random or table[ref].dtype != float or table[ref].ndim > 1:
            return False
        distinct = np.bincount(table.row[firsts(groups(table.row, table[ref]))])
        return bool(distinct.max(initial=0) > max(self.draws / 10, FEW_ATOMS / 2))

    def _solve_for_each(self, ref: Ref, equation: Equation, free: list[str], drawn: list[str]) -> None:
        """Solve for each of the free noises in turn, with the others drawn.

        In Max(A, B), solving for A alone would miss every unit whose value is B. Each solution counts by its
        noise's share of the squared gradient, so that together they cover the level set once.
        """
        table = self.table
        node = self.network.nodes[ref]
        for noise in filter(self.is_open, node.noises.values()):
            self.resolve(noise, for_evidence=True)
        inputs = self.inputs(ref)
        no_say = _steepness(equation, free, inputs, len(table)) == 0
        if some(no_say & (_steepness(equation, drawn, inputs, len(table)) > 0)):
            raise Undecided(
                f"The observed {ref.name} may follow from {listing(drawn)} alone, which is unobserved, and "
                f"sampling cannot weigh that. Give {ref.name} an added noise, or observe {listing(drawn)}."
            )
        parts = [self._solutions(equation, table[ref], inputs, name, free) for name in free]
        particles = np.concatenate([part.particles for part in parts])
        order = np.argsort(particles, kind="stable")
        table.select(particles[order])
        for name in free:
            table.values[node.noises[name]] = np.concatenate([part.noises[name] for part in parts])[order]
        table.densities = table.densities + np.concatenate([part.point for part in parts])[order]
        table.reweigh(np.concatenate([part.logs for part in parts])[order])

    def _solutions(self, equation: Equation, value: Array, inputs: Columns, name: str, free: list[str]) -> Solutions:
        law = declared(name, equation.noises[name])
        others = {other: column for other, column in inputs.items() if other != name}
        pieces = cast(Pieces, Posterior.of(equation, value, others).pieces)  # as the noise is not just added
        logs, point = measure.log_weights(law, pieces)
        solved = pieces.low.copy()
        ranks = self.uniforms(1)[pieces.rows[~point], 0]
        solved[~point] = measure.truncated(law, pieces.low[~point], pieces.high[~point], ranks)
        found = take(others, pieces.rows) | {name: solved}
        own = _steepness(equation, [name], found, len(logs))
        total = _steepness(equation, free, found, len(logs))
        with np.errstate(divide="ignore", invalid="ignore"):
            logs += np.log(np.where(total > 0, own / total, 1 / len(free)))
        return Solutions(pieces.rows, logs, point, found)


class Independent(Sampling):
    """One draw for each row, unrelated to the others."""

    def __init__(self, batch: Batch, seed: int) -> None:
        super().__init__(batch, 1, seed)

    def uniforms(self, count: int) -> Array:
        return np.maximum(self.rng.random((len(self.table), count)), LEAST_RANK)


def _steepness(equation: Equation, names: list[str], point: Columns, count: int) -> Array:
    """The squared gradient in these inputs."""
    squares = (np.nan_to_num(equation.evaluate(slope(equation.expr, name), point)) ** 2 for name in names)
    return sum(squares, np.zeros(count))


def _hashes(batch: Batch, seed: int) -> Array:
    """Of each row's observed values."""
    from pandas.util import hash_array  # slow to import

    hashes = np.full(len(batch), seed + 1, np.uint64)
    for name in sorted(batch.network.columns):
        column = batch.given[Ref(name)].reshape(len(batch), -1)
        flat = column[:, 0] if column.shape[1] == 1 else column.sum(axis=1)
        hashes = hash_array(hashes ^ hash_array(flat))
    return hashes
