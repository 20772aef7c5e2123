"""`noiseid answer --report`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from noiseid.api.pictures import report
from noiseid.cli.answering import Job
from noiseid.data.frames import File
from noiseid.data.rows import table
from noiseid.model.errors import NoiseIdError, require
from noiseid.views.picture import form_of
from noiseid.views.terminal import note


def prepare(path: Path | None, train: str | None) -> None:
    """Refuse before the work, and not after it."""
    if path is None:
        raise NoiseIdError(f"--train {train} serves only the report. Add --report out.html, or leave it out.")
    form_of(path, ("html", "htm"))
    for module in "jinja2", "matplotlib", "pygraphviz":
        require(module, "plot")


def write(job: Job, unit: dict[str, Any] | None, train: str | None, path: Path) -> None:
    sources = [job.path and job.data, train and table(job.scm.model, train, job.names)]
    rows, training = (each.table if isinstance(each, File) else each.source if each else None for each in sources)
    evidence, data = (rows, training) if unit is None else (unit, training or rows)
    page = report(
        job.scm,
        evidence,
        do=job.do,
        targets=job.targets,
        data=data,
        hidden=job.hidden,
        backend=job.backend,
        seed=job.seed,
    )
    page.save(path)
    note(f"Wrote {path}.")
