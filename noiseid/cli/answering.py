"""`noiseid answer`: fit what turns out to be missing, and stream the table through the model."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from noiseid.api.fitting import add, with_absent_latent
from noiseid.api.plans import plan
from noiseid.api.scm import SCM
from noiseid.data.arrays import write_arrays
from noiseid.data.frames import File
from noiseid.data.output import choose, defused, keeps_types, write_table
from noiseid.data.rows import AbsentColumn, Arrays, table, wrap
from noiseid.data.tables import Table
from noiseid.inference.caveats import Caveats
from noiseid.inference.distribution import Distribution
from noiseid.inference.solving import MissingMechanisms
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.numbers import approximate
from noiseid.views.progress import progress
from noiseid.views.terminal import note, say

T = TypeVar("T")


@dataclass
class Job:
    scm: SCM
    path: str | None
    names: list[str] | None
    do: list[str]
    targets: list[str] | None
    hidden: list[str] | None
    backend: str
    seed: int
    draws: int | None
    unfittable: set[str] = field(default_factory=set)
    """The mechanisms that blanks call for, and the data cannot give."""

    @cached_property
    def data(self) -> Arrays:
        return table(self.scm.model, self.path, self.names)

    @cached_property
    def wanted(self) -> set[str]:
        """The columns to parse. Blanks can add to them."""
        return set(plan(self.scm, do=self.do, targets=self.targets, hidden=self.hidden).columns)

    def law(self, evidence: Any) -> Distribution:
        """With its caveats unannounced. Raises what blanks lack, if fitting may yet supply it."""
        rows = wrap(self.scm.model, evidence)
        asked = self.scm._query(rows, self.do, self.targets)
        law = self.scm._unannounced(rows, asked, {}, self.hidden, self.draws, self.seed)
        for error, _ in law.caveats.refusals:
            if isinstance(error, MissingMechanisms) and self.unfittable.isdisjoint(error.names):
                raise error
        return law

    def fit(self, names: list[str]) -> None:
        self.scm = SCM(add(self.scm.model, self.data, names, self.backend, self.seed))
        for name in names:
            note(f"Fitted {name} on {self.scm.model.fits[name].rows:,} rows: {self.scm.mechanisms[name]}")

    def fitting(self, work: Callable[[], T], evidence: dict[str, Any] | None = None) -> T:
        """Do the work, first fitting what the plan needs, and then what blanks make it need."""
        if self.path is None:
            return work()
        self.scm = SCM(with_absent_latent(self.scm.model, self.data, self.hidden))
        observable = self.scm.projection.model
        needed = plan(observable, do=self.do, targets=self.targets, hidden=self.hidden, evidence=evidence).mechanisms
        missing = observable.ordered(needed - observable.mechanisms.keys())
        if missing:
            self.fit(missing)
        while True:
            try:
                return work()
            except MissingMechanisms as error:
                lacking = error.names
            try:
                self.fit(lacking)
            except NoiseIdError:
                if not self.scm.model.fits or not self.unfittable.isdisjoint(lacking):
                    raise
                self.unfittable.update(lacking)

    def answer_unit(self, unit: dict[str, Any], output: Path | None, as_json: bool) -> None:
        law = self.fitting(lambda: self.law(unit), unit)
        law.caveats.announce()
        cells = figures(law)
        if output:
            row = pd.DataFrame([{name: _plain(x) for name, x in (unit | cells).items()}])
            write_table([row if keeps_types(output, None) else defused(row)], output)
        elif as_json:
            say(json.dumps({name: _plain(value) for name, value in cells.items()}))
        else:
            for name, value in cells.items():
                say(f"{name} = {value:.10g}" if isinstance(value, float) else f"{name} = {value}")
        _explain(law)

    def answer_table(self, output: Path | None, as_json: bool) -> None:
        if not isinstance(self.data, File):
            if output is None or output.suffix.lower() != ".npz":
                raise NoiseIdError("Arrays are answered as arrays: add -o answer.npz.")
            law = self.fitting(lambda: self.law(self.data.source))
            law.caveats.announce()
            write_arrays({**self.data.source, **figures(law)}, output)
            _explain(law)
            return
        source, form = self.data.table, "json" if as_json else None
        choose(output, form)
        # Any row may turn out uncertain and add columns, so the answers wait on disk until all are known.
        with tempfile.TemporaryDirectory(prefix="noiseid-") as folder, progress() as show:
            chunks = self.fitting(lambda: self._spool(source, Path(folder), show))
            caveats = Caveats.join([chunk.caveats for chunk in chunks])
            caveats.announce()
            columns = dict.fromkeys(name for chunk in chunks for name in chunk.columns)
            types = self._types(source, blanks=bool(caveats.refusals))
            parts = (_filled(chunk, columns, types) for chunk in chunks)
            typed = self.wanted if keeps_types(output, form) else ()
            source.extend(lambda _: next(parts), output, typed, lambda share: show("Writing", share), form)
        for text in dict.fromkeys(text for chunk in chunks for text in chunk.notes):
            note(text)

    def _spool(self, source: Table, folder: Path, show: Callable[[str, float], None]) -> list[Spooled]:
        """Save each chunk's answers, starting again whenever blanks call for another column."""
        while True:
            try:
                chunks: list[Spooled] = []
                for values, share in source.values(self.wanted):
                    law = self.law(values)
                    for error, _ in law.caveats.refusals:
                        if isinstance(error, AbsentColumn) and error.name in source.columns:
                            raise error
                    chunks.append(_spooled(law, folder / f"{len(chunks)}.npz"))
                    show("Answering", share)
                return chunks
            except AbsentColumn as error:
                if error.name not in source.columns:
                    self.data.column(error.name)
                self.wanted.add(error.name)

    def _types(self, source: Table, blanks: bool) -> dict[str, str]:
        """The answers that are to be written as true and false, and with `blanks` those that are whole numbers."""
        types = {}
        for name, kind in self.scm.kinds.items():
            if source.yes_no(name) and kind.levels == (0, 1):
                types[f"{name}_cf"] = "boolean" if blanks else "bool"
            elif blanks and kind.levels and not kind.labelled and not np.any(np.array(kind.levels) % 1):
                types[f"{name}_cf"] = "Int64"
        return types


class Spooled(NamedTuple):
    """One chunk's answers, whose columns wait in a file."""

    path: Path
    columns: list[str]
    notes: list[str]
    caveats: Caveats


def _spooled(law: Distribution, path: Path) -> Spooled:
    cells = figures(law)
    arrays = (np.asarray(column) for column in cells.values())
    np.savez(path, *(a.astype(str) if a.dtype == object else a for a in arrays))
    return Spooled(path, list(cells), list(_notes(law)), law.caveats)


def figures(law: Distribution) -> dict[str, Any]:
    """The columns that report each target."""
    cells = {}
    for name in law.targets:
        if law.certain(name):
            cells[f"{name}_cf"] = law.value(name)
        elif law.model.kind(name).levels:
            cells[f"{name}_cf"] = law.mode(name)
            cells |= {f"{name}_cf_p({_level(level)})": p for level, p in law.probabilities(name).items()}
        else:
            cells[f"{name}_cf"] = law.mean(name)
            cells |= {f"{name}_cf_low": law.quantile(name, 0.05), f"{name}_cf_high": law.quantile(name, 0.95)}
    return cells


def _level(value: Any) -> str:
    return value if isinstance(value, str) else f"{approximate(value):.15g}"


def _filled(chunk: Spooled, columns: dict[str, None], types: dict[str, str]) -> pd.DataFrame:
    """A chunk's answers, with the interval or probabilities of a certain value where others have them."""
    names = chunk.columns
    with np.load(chunk.path) as saved:
        frame = pd.DataFrame(dict(zip(names, saved.values(), strict=True)))
    targets = sorted((name for name in names if name.endswith("_cf")), key=len, reverse=True)
    owner = {column: next(t for t in targets if column.startswith(t)) for column in columns}
    for column in columns.keys() - set(names):
        value, level = frame[owner[column]], column[len(owner[column]) + 3 : -1]
        frame[column] = (value.map(_level) == level).astype(float) if column.endswith(")") else value
    if chunk.caveats.refusals:
        frame = frame.mask(np.broadcast_to(chunk.caveats.blank[:, None], frame.shape))
    frame = frame.astype({name: dtype for name, dtype in types.items() if name in frame})
    return frame[sorted(columns, key=lambda column: names.index(owner[column]))]


def _plain(value: Any) -> Any:
    """A value that JSON can hold."""
    return value if isinstance(value, int | str) else str(value) if math.isnan(approximate(value)) else float(value)


def _notes(law: Distribution) -> Iterator[str]:
    if uncertain := [name for name in law.targets if not law.certain(name)]:
        yield f"Uncertain, so given as the mean or the likeliest level: {listing(uncertain)}" + (
            "." if law.exact else " (sampled)."
        )
    yield from (f"Assumes that {assumption}." for assumption in law.assumptions)


def _explain(law: Distribution) -> None:
    for text in _notes(law):
        note(text)
