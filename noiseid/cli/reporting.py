"""`noiseid answer --report`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from noiseid.cli.answering import Command
from noiseid.data.forms import table
from noiseid.model.confounding import project
from noiseid.model.errors import NoiseIdError, require
from noiseid.questions.report import report
from noiseid.views.picture import form_of
from noiseid.views.terminal import note


def prepare(path: Path | None, train: str | None) -> None:
    """Refuse before the work, and not after it."""
    if path is None:
        raise NoiseIdError(f"--train {train} serves only the report. Add --report out.html, or leave it out.")
    form_of(path, ("html", "htm"))
    for module in "jinja2", "matplotlib", "pygraphviz":
        require(module, "plot")


def write(command: Command, unit: dict[str, Any] | None, train: str | None, path: Path) -> None:
    """DATA is the evidence, unless a unit is; and it is the training rows, unless `train` names others."""
    rows = command.trainer.rows.source if command.trainer else None
    training = table(command.model, train, command.names).source if train else rows
    evidence: Any = rows if unit is None else unit
    report(project(command.model), evidence, command.wording, training, None, command.backend, command.seed).save(path)
    note(f"Wrote {path}.")
