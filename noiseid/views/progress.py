"""Progress on standard error, shown only once a job has taken long enough to need it."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from noiseid.views.terminal import note, printable

DELAY = 1.5
"""Seconds before any progress is shown."""
LOG_EVERY = 10
"""Seconds between two lines of a log."""


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Give a function of a step's name and its share done. A terminal gets a bar, and a log a line now and then."""
    due = time.monotonic() + DELAY
    bar = None
    stack = ExitStack()

    def show(step: str, share: float) -> None:
        nonlocal due, bar
        if time.monotonic() < due or (share >= 1 and bar is None):
            return
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        if not interactive:
            due = time.monotonic() + LOG_EVERY
            note(f"{step}: {share:.0%}")
            return
        if bar is None:
            bar = stack.enter_context(_bar())
        bar.update(bar.task_ids[0], description=printable(step), completed=share)

    with stack:
        yield show


def _bar() -> Any:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=1)
    return bar
