"""`noiseid answer`: fit what turns out to be missing, and stream the table through the model."""

from __future__ import annotations

import json
import math
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from noiseid.api.data import AbsentColumn, Arrays, table
from noiseid.api.fitting import add, with_absent_latent
from noiseid.api.frames import File
from noiseid.api.plans import plan
from noiseid.api.scm import SCM
from noiseid.files.arrays import write_arrays
from noiseid.files.output import choose, defused, keeps_types, write_table
from noiseid.files.tables import Table
from noiseid.inference.distribution import Distribution
from noiseid.inference.solving import MissingMechanisms
from noiseid.model.errors import NoiseIdError, NoiseIdWarning, listing, warn
from noiseid.symbolic.evaluation import approximate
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

    @cached_property
    def data(self) -> Arrays:
        return table(self.scm.model, self.path, self.names)

    @cached_property
    def wanted(self) -> set[str]:
        """The columns to parse. Blanks can add to them."""
        return set(plan(self.scm, do=self.do, targets=self.targets, hidden=self.hidden).columns)

    def law(self, evidence: Any) -> Distribution:
        return self.scm.distribution(
            evidence, do=self.do, targets=self.targets, hidden=self.hidden, draws=self.draws, seed=self.seed
        )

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
        while True:
            if missing:
                self.fit(missing)
            try:
                return work()
            except MissingMechanisms as error:
                missing = error.names

    def answer_unit(self, unit: dict[str, Any], output: Path | None, as_json: bool) -> None:
        law = self.fitting(lambda: self.law(unit), unit)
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
            write_arrays({**self.data.source, **figures(law)}, output)
            return _explain(law)
        source, form = self.data.table, "json" if as_json else None
        choose(output, form)
        # Any row may turn out uncertain and add columns, so the answers wait on disk until all are known.
        with tempfile.TemporaryDirectory(prefix="noiseid-") as folder, progress() as show:
            laws = self.fitting(lambda: self._spool(source, Path(folder), show))
            columns = dict.fromkeys(name for names, _ in laws for name in names)
            parts = (_filled(Path(folder) / f"{number}.npz", names, columns) for number, (names, _) in enumerate(laws))
            typed = self.wanted if keeps_types(output, form) else ()
            source.extend(lambda _: next(parts), output, typed, lambda share: show("Writing", share), form)
        for text in dict.fromkeys(text for _, notes in laws for text in notes):
            note(text)
        return None

    def _spool(
        self, source: Table, folder: Path, show: Callable[[str, float], None]
    ) -> list[tuple[list[str], list[str]]]:
        """Save each chunk's answers. Gives their column names and notes, and warns once for the whole table."""
        wanted = self.wanted
        while True:
            found, rows = list[tuple[list[str], list[str]]](), 0
            try:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", NoiseIdWarning)
                    for values, share in source.values(wanted):
                        law = self.law(values)
                        cells = figures(law)
                        for name in filter(source.yes_no, law.targets):
                            if law.model.kind(name).levels == (0, 1):
                                cells[f"{name}_cf"] = cells[f"{name}_cf"].astype(bool)
                        arrays = (np.asarray(column) for column in cells.values())
                        np.savez(
                            folder / f"{len(found)}.npz",
                            *(a.astype(str) if a.dtype == object else a for a in arrays),
                        )
                        found.append((list(cells), list(_notes(law))))
                        rows += len(values)
                        show("Answering", share)
            except AbsentColumn as error:
                if error.name not in source.columns:
                    self.data.column(error.name)
                wanted.add(error.name)
                continue
            _sum_up([str(each.message) for each in caught], rows)
            return found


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


def _filled(path: Path, names: list[str], columns: dict[str, None]) -> pd.DataFrame:
    """A chunk's answers, with the interval or probabilities of a certain value where others have them."""
    with np.load(path) as saved:
        frame = pd.DataFrame(dict(zip(names, saved.values(), strict=True)))
    targets = sorted((name for name in names if name.endswith("_cf")), key=len, reverse=True)
    owner = {column: next(t for t in targets if column.startswith(t)) for column in columns}
    for column in columns.keys() - set(names):
        value, level = frame[owner[column]], column[len(owner[column]) + 3 : -1]
        frame[column] = (value.map(_level) == level).astype(float) if column.endswith(")") else value
    return frame[sorted(columns, key=lambda column: names.index(owner[column]))]


def _sum_up(messages: list[str], rows: int) -> None:
    counts: Counter[str] = Counter()
    for message in messages:
        match = re.fullmatch(r"In ([\d,]+) of [\d,]+ rows (.*)", message, re.DOTALL)
        counts[match[2] if match else message] += int(match[1].replace(",", "")) if match else 0
    for message, count in counts.items():
        warn(f"In {count:,} of {rows:,} rows {message}" if count else message)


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
