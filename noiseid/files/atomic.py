"""Output that appears whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from noiseid.files.source import PathLike
from noiseid.model.errors import NoiseIdError

_STANDARD_INPUT = 0
"""Its file descriptor."""


@contextmanager
def atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Give a binary file that replaces `path` once the block has ended well.

    An error, a full disk or Ctrl-C leaves the old file as it was. A link is followed, permissions are
    kept, and a device or pipe is written to directly.
    """
    target = Path(path).expanduser()
    try:
        replaceable = target.is_file() and os.access(target, os.W_OK)
        if replaceable or not target.exists():
            with _replacing(Path(os.path.realpath(target))) as file:
                yield file
        else:
            with target.open("wb") as file:  # A folder or a read-only file fails here, with its reason.
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise NoiseIdError(f"Cannot write {path}: {error.strerror or error}. Nothing was replaced.") from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    short_name = target.name[:40]  # A file's name has a greatest length, and this one gets longer.
    temporary = target.with_name(f".{short_name}.{secrets.token_hex(4)}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def refuse_overwrite(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that is one of the inputs, under whatever name or link, or another of the outputs."""
    sources = [_identity(_STANDARD_INPUT if source == "-" else source) for source in inputs if source]
    written = set()
    for output in filter(None, outputs):
        identity = _identity(output)
        if identity and identity in sources:
            raise NoiseIdError(f"The output {output} is also an input. Choose another name for it.")
        place = os.path.realpath(os.path.expanduser(output))
        if place in written:
            raise NoiseIdError(f"Two outputs would be written to {output}. Choose another name for one.")
        written.add(place)


def _identity(file: PathLike | int) -> tuple[int, int] | None:
    """What all names of a regular file share. None for anything else, such as a pipe or a graph's text."""
    try:
        status = os.stat(file if isinstance(file, int) else os.path.expanduser(file))
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
