"""The engine's pass with open noises drawn: importance sampling that solves for the noise of each observation.

The draws are stratified, and a row's depend on the seed and on its own values alone. So its answer is
the same whichever rows stand beside it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import cast

import numpy as np
import pandas as pd

from noiseid.inference.batch import Batch, Outcome
from noiseid.inference.engine import Enumeration
from noiseid.inference.noises import upper
from noiseid.inference.outside import WITNESSES
from noiseid.inference.particles import runs
from noiseid.model import measure
from noiseid.model.distinct import firsts, groups
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Pieces, Sampler
from noiseid.planning.network import Node
from noiseid.symbolic import laws as laws_
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.inversion import slope

MAX_DRAWS = 2_000_000
MAX_WORK = 100_000_000
"""No row gets more draws if that would take more values than this."""
MIN_EFFECTIVE = 100
"""A row gets more draws until this many, or a quarter of those asked for if that is fewer, are effective."""
CELLS = 200_000
FEW_ATOMS = 16


class Sampling(Enumeration):
    def __init__(self, batch: Batch, draws: int, seed: int) -> None:
        super().__init__(batch, limit=2**62, copies=draws)
        self.draws, self.streams = draws, np.random.default_rng(seed)
        self.rng = self.streams.spawn(1)[0]
        columns = (batch.given[at].reshape(len(batch), -1) for at in sorted(batch.network.columns))
        self.keys = np.full(len(batch), seed + 1, np.uint64)
        for column in columns:
            flat = column[:, 0] if column.shape[1] == 1 else column.sum(axis=1)
            self.keys = pd.util.hash_array(self.keys ^ pd.util.hash_array(flat))
        self.culprit = ""
        self.random: set[str] = set()
        """The noises and nodes that some draw bears on."""

    def uniforms(self, count: int) -> Array:
        """A Latin hypercube, shifted for each row by its own hash."""
        strata = self.rng.permuted(np.broadcast_to(np.arange(self.draws), (count, self.draws)), axis=1).T
        shift = self.keys[:, None] * (self.rng.integers(2**63, size=count, dtype=np.uint64) * 2 + 1) / 2.0**64
        ranks = (strata / self.draws + shift[:, None, :]).reshape(-1, count)[self.table.slot]
        ranks -= ranks >= 1
        return np.asarray(np.clip(ranks, 1e-16, 1 - 1e-16, out=ranks))

    def resolve(self, noise: str, observed: bool = False) -> None:
        table, law = self.table, laws_.declared(noise, self.laws[noise])
        self.random.add(noise)
        if observed and law.finite and len(law.atoms) <= FEW_ATOMS:
            return super().resolve(noise)  # evidence picks among them, and `tidy` keeps one
        ranks = self.uniforms(math.prod(law.shape)).reshape(-1, *law.shape)
        if noise in table:
            table.values[noise] = measure.truncated(law, *self.span(noise), ranks)
            del table.values[upper(noise)]
        else:
            drawn = law.quantile(ranks)
            table.values[noise] = drawn if drawn.dtype == object else drawn.astype(float)
        return None

    def settle(self, at: str, node: Node) -> dict[str, Array]:
        for noise in filter(self.is_open, node.rule.noises):
            self.resolve(noise)
        return {}

    def abduct_jointly(self, node: Node, rule: Equation) -> bool:
        """Solve for each continuous noise in turn, with the others drawn.

        In Max(A, B), solving for A alone would miss every unit whose value is B. Each solution counts by its
        noise's share of the squared gradient, so that together they cover the level set once.
        """
        table = self.table
        free = [noise for noise in rule.noises if noise not in table and not self.finite(noise)]
        spread = [name for name, at in node.inputs.items() if self._diffuse(at)]
        spread += [noise for noise in rule.noises if noise in table and self._diffuse(noise)]
        if (
            not free
            or len(free) + len(spread) < 2
            or not rule.additive.isdisjoint(free)
            or not all(self.laws[noise] for noise in free)
        ):
            return False
        for noise in filter(self.is_open, rule.noises):
            self.resolve(noise, observed=True)
        inputs, value = self._inputs(node), table[node.name]

        def steepness(names: list[str], point: Columns, rows: int) -> Array:
            squares = (np.nan_to_num(rule.evaluate(slope(rule.expr, name), point)) ** 2 for name in names)
            return sum(squares, np.zeros(rows))

        if ((steepness(free, inputs, len(table)) == 0) & (steepness(spread, inputs, len(table)) > 0)).any():
            raise NoiseIdError(
                f"The observed {node.name} may follow from {listing(spread)} alone, which is unobserved, and "
                f"sampling cannot weigh that. Give {node.name} an added noise, or observe {listing(spread)}."
            )
        parts = []
        for noise in free:
            law = laws_.declared(noise, self.laws[noise])
            pieces = cast(Pieces, rule.abduct(value, {name: x for name, x in inputs.items() if name != noise}))
            logs, point = measure.log_weights(law, pieces)
            found = {name: column[pieces.rows] for name, column in inputs.items()} | {noise: pieces.low.copy()}
            ranks = self.uniforms(1)[pieces.rows[~point], 0]
            found[noise][~point] = measure.truncated(law, pieces.low[~point], pieces.high[~point], ranks)
            own, total = (steepness(names, found, len(logs)) for names in ([noise], free))
            with np.errstate(divide="ignore", invalid="ignore"):
                logs += np.log(np.where(total > 0, own / total, 1 / len(free)))
            parts.append([pieces.rows, logs, point, *(found[name] for name in free)])
        rows, logs, point, *noises = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(rows, kind="stable")
        table.select(rows[order])
        table.values |= {noise: column[order] for noise, column in zip(free, noises, strict=True)}
        table.densities = table.densities + point[order]
        table.reweigh(logs[order])
        return True

    def _diffuse(self, at: str) -> bool:
        """Whether a drawn value varies continuously, in some row."""
        if at not in self.random or self.table[at].dtype != float or self.table[at].ndim > 1:
            return False
        distinct = np.bincount(self.table.row[firsts(groups(self.table.row, self.table[at]))])
        return bool(distinct.max(initial=0) > max(self.draws / 10, 8))

    def draw_posterior(self, noise: str, sampler: Sampler) -> None:
        self.table.values[noise] = sampler(self.uniforms)
        self.random.add(noise)

    def refuse(self, node: Node, rows: Array, because: str) -> None:
        self.culprit = node.name

    def witnesses(self, particles: Array) -> Array | slice:
        return particles & (self.table.slot % self.draws < max(WITNESSES, self.draws // 8))

    def tidy(self, at: str, node: Node, unused: list[str]) -> None:
        """Keep one of the particles into which a draw has branched, with the weight of them all."""
        table = self.table
        branched = (table.slot[1:] == table.slot[:-1]).any()
        if branched or not self.random.isdisjoint([*node.inputs.values(), *node.rule.noises]):
            self.random.update(node.rule.noises if at in self.network.columns else [at])
        table.forget(unused)
        if branched:
            starts, counts = runs(table.slot)
            fewest = np.repeat(np.minimum.reduceat(table.densities, starts), counts)
            weight = np.where(table.densities == fewest, np.maximum(table.weight, 1e-300), 0)
            total = np.add.reduceat(weight, starts)
            below = np.cumsum(weight / np.repeat(total, counts))
            chosen = np.searchsorted(below, np.arange(len(starts)) + self.uniforms(1)[starts, 0])
            table.select(np.clip(chosen, starts, starts + counts - 1))
            table.weight = total
        # A stream for each node keeps the later draws the same, whether or not some row branched here.
        self.rng = self.streams.spawn(1)[0]

    def finish(self) -> Outcome:
        table = self.table
        for noise in self.lawless:
            laws_.declared(noise, None)
        table.normalise()
        effective = np.zeros(len(self.batch))
        effective[table.row] = 1 / table.by_row(np.add, table.weight**2)
        table.merge()
        table.normalise()
        untouched = {
            label: np.ones(len(table), bool) for label, at in self.network.outputs.items() if at not in self.random
        }
        return Outcome(self.batch.ids[table.row], table.weight, table.values, effective[table.row], {}, untouched)


def sample(batch: Batch, draws: int, seed: int, needed: float | None = None) -> Iterator[Outcome]:
    """Sample each row, with more draws for those whose evidence few of them fit."""
    needed = min(MIN_EFFECTIVE, draws / 4) if needed is None else needed
    width = max(math.prod(batch.model.kind(node.name).shape) for node in batch.network.nodes.values())
    step = max(1, CELLS * 8 // (draws * max(width, 8)))
    for start in range(0, len(batch), step):
        part = batch[start : start + step]
        engine = Sampling(part, draws, seed)
        outcome, poor = engine.run(), np.ones(len(part), bool)
        if outcome is not None:
            good = outcome.draws >= needed
            poor = ~np.isin(part.ids, outcome.row[good])
            yield outcome[good]
        if batch.caveats.refusals:
            poor &= ~batch.caveats.blank[part.ids]
        if poor.any() and (draws >= MAX_DRAWS or 8 * draws * width * len(batch.network.nodes) > MAX_WORK):
            error = NoiseIdError(
                f"The evidence{batch.where(part.ids[poor][0])} is impossible, or too unlikely to sample: fewer "
                f"than {needed:g} of {draws:,} draws fit {engine.culprit or 'it'}. Check the values, or observe "
                "more of the hidden variables."
            )
            stated = engine.culprit and engine.culprit not in batch.model.fits
            batch.caveats.refuse(error, part.ids[poor], forgivable=not stated)
        elif poor.any():
            yield from sample(part[poor], min(draws * 8, MAX_DRAWS), seed, needed)
