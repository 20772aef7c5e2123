"""Answering a file in chunks, in bounded memory, and writing it again with the answers beside its own columns."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noiseid.data.output import choose, keeps_types
from noiseid.data.tables import Table
from noiseid.inference.caveats import Caveats
from noiseid.model.confounding import project
from noiseid.model.model import Model
from noiseid.questions.columns import Heading, columns, remarks, spelt
from noiseid.questions.distribution import Distribution, solved
from noiseid.questions.fitting import Trainer
from noiseid.questions.question import Question, Wording
from noiseid.views.progress import progress


class Spooled(NamedTuple):
    """One chunk's answers, whose columns wait in a file."""

    path: Path
    headings: list[Heading]
    remarks: list[str]
    caveats: Caveats

    @classmethod
    def of(cls, law: Distribution, path: Path) -> Spooled:
        found = columns(law)
        arrays = map(np.asarray, found.values())
        np.savez(path, *(array.astype(str) if array.dtype == object else array for array in arrays))
        return cls(path, list(found), list(remarks(law)), law.caveats)

    def frame(self, headings: list[Heading], types: dict[Heading, str]) -> pd.DataFrame:
        """A certain value gets its interval or its probabilities too, where other chunks have them."""
        with np.load(self.path) as saved:
            own = {heading: pd.Series(values) for heading, values in zip(self.headings, saved.values(), strict=True)}
        for heading in set(headings) - own.keys():
            value = own[Heading(heading.target)]
            own[heading] = (value.map(spelt) == heading.level).astype(float) if heading.role == "probability" else value
        frame = pd.DataFrame({str(heading): own[heading] for heading in headings})
        if self.caveats.refusals:
            frame = frame.mask(np.broadcast_to(self.caveats.blank[:, None], frame.shape))
        return frame.astype({str(heading): dtype for heading, dtype in types.items() if heading in own})


class Stream:
    """A chunk's blanks may call for another column or another mechanism. The chunks then start again."""

    def __init__(
        self, model: Model, wording: Wording, trainer: Trainer, draws: int | None, fitted: Callable[[Model], None]
    ) -> None:
        """The trainer's rows are the file. `fitted` is told of the model whenever it has gained mechanisms."""
        self.projection = project(trainer.prepared(model, wording.hidden))
        self.wording = wording
        self.trainer = trainer
        self.source: Table = trainer.rows.source
        self.draws = draws
        self.fitted = fitted
        self.wanted: set[str] = set()
        """The columns to parse."""
        self.tried: set[str] = set()
        """The mechanisms that have been fitted, or could not be."""

    def write(self, output: Path | None, form: str | None) -> list[str]:
        """Returns the remarks on the answers."""
        choose(output, form)
        # Any row may turn out uncertain and add columns, so the answers wait on disk until all are known.
        with tempfile.TemporaryDirectory(prefix="noiseid-") as folder, progress() as show:
            chunks = None
            while chunks is None:
                chunks = self._spool(Path(folder), lambda share: show("Answering", share))
            caveats = Caveats.join([chunk.caveats for chunk in chunks])
            caveats.announce()
            headings = _in_order([heading for chunk in chunks for heading in chunk.headings])
            types = self._types(blanks=bool(caveats.refusals))
            frames = (chunk.frame(headings, types) for chunk in chunks)
            typed = self.wanted if keeps_types(output, form) else ()
            self.source.extend(lambda _: next(frames), output, typed, lambda share: show("Writing", share), form)
        return list(dict.fromkeys(remark for chunk in chunks for remark in chunk.remarks))

    def _spool(self, folder: Path, show: Callable[[float], None]) -> list[Spooled] | None:
        """Each chunk's answers; or None if they have to start again."""
        chunks: list[Spooled] = []
        for values, share in self.source.values(self.wanted):
            question = self.wording.put(self.projection, values)
            if self._read_more(question) or self._fit_more(question):
                return None
            chunks.append(Spooled.of(solved(question, self.draws, self.trainer.seed), folder / f"{len(chunks)}.npz"))
            show(share)
        return chunks

    def _read_more(self, question: Question) -> bool:
        for name in sorted(question.needs.columns):
            if name not in self.source.columns:
                raise self.trainer.rows.absent(name)
        unread = (question.columns & self.source.columns.keys()) - self.wanted
        self.wanted |= unread
        return bool(unread)

    def _fit_more(self, question: Question) -> bool:
        required = question.needs.missing
        for_blanks = [name for name in question.missing_for_blanks if name not in self.tried]
        if not required and not for_blanks:
            return False
        self.tried.update(required, for_blanks)
        self.projection = project(self.trainer.supply(self.projection.declared, required, for_blanks))
        self.fitted(self.projection.declared)
        return True

    def _types(self, blanks: bool) -> dict[Heading, str]:
        """The answers that are to be written as true and false, and with `blanks` those that are whole numbers."""
        types = {}
        for name, kind in self.projection.model.kinds.items():
            if self.source.yes_no(name) and kind.levels == (0, 1):
                types[Heading(name)] = "boolean" if blanks else "bool"
            elif blanks and kind.levels and not kind.labelled and not np.any(np.array(kind.levels) % 1):
                types[Heading(name)] = "Int64"
        return types


def _in_order(headings: Collection[Heading]) -> list[Heading]:
    """Each once, with those of a target together."""
    targets = list(dict.fromkeys(heading.target for heading in headings))
    return sorted(dict.fromkeys(headings), key=lambda heading: targets.index(heading.target))
