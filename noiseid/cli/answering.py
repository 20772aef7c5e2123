"""`noiseid answer`, for one unit, for arrays and for a table."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from noiseid.data.arrays import write_arrays
from noiseid.data.forms import Evidence, table
from noiseid.data.frames import File
from noiseid.data.output import defused, keeps_types, write_table
from noiseid.model.confounding import project
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model
from noiseid.model.numbers import approximate
from noiseid.questions.columns import columns, remarks
from noiseid.questions.distribution import Distribution, distribution
from noiseid.questions.fitting import Trainer
from noiseid.questions.question import Wording
from noiseid.questions.stream import Stream
from noiseid.views.terminal import note, say


@dataclass
class Command:
    """The options, and the model as it stands once what it lacked has been fitted."""

    model: Model
    wording: Wording
    path: str | None
    names: list[str] | None
    backend: str
    seed: int
    draws: int | None

    @cached_property
    def trainer(self) -> Trainer | None:
        if self.path is None:
            return None
        return Trainer(table(self.model, self.path, self.names), self.backend, self.seed)

    def answer_unit(self, unit: dict[str, Any], output: Path | None, as_json: bool) -> None:
        law = self._law(unit)
        cells = {str(heading): value for heading, value in columns(law).items()}
        if output:
            row = pd.DataFrame([_plain(unit | cells)])
            write_table([row if keeps_types(output, None) else defused(row)], output)
        elif as_json:
            say(json.dumps(_plain(cells)))
        else:
            for name, value in cells.items():
                say(f"{name} = {value:.10g}" if isinstance(value, float) else f"{name} = {value}")
        for remark in remarks(law):
            note(remark)

    def answer_rows(self, trainer: Trainer, output: Path | None, as_json: bool) -> None:
        if isinstance(trainer.rows, File):
            stream = Stream(self.model, self.wording, trainer, self.draws, self._adopt)
            said = stream.write(output, "json" if as_json else None)
        elif output is None or output.suffix.lower() != ".npz":
            raise NoiseIdError("Arrays are answered as arrays: add -o answer.npz.")
        else:
            arrays = trainer.rows.source
            law = self._law(arrays)
            write_arrays(arrays | {str(heading): values for heading, values in columns(law).items()}, output)
            said = list(remarks(law))
        for remark in said:
            note(remark)

    def _law(self, evidence: Evidence) -> Distribution:
        if self.trainer:
            question = self.trainer.put(self.model, evidence, self.wording)
            self._adopt(question.projection.declared)
        else:
            question = self.wording.put(project(self.model), evidence)
        return distribution(question, self.draws, self.seed)

    def _adopt(self, model: Model) -> None:
        for name, fit in model.fits.items():
            if name not in self.model.fits:
                note(f"Fitted {name} on {fit.rows:,} rows: {model.mechanisms[name]}")
        self.model = model


def _plain(cells: dict[str, Any]) -> dict[str, Any]:
    """Values that JSON can hold."""
    plain: dict[str, Any] = {}
    for name, value in cells.items():
        if isinstance(value, int | str):
            plain[name] = value
        else:
            plain[name] = str(value) if math.isnan(approximate(value)) else float(value)
    return plain
