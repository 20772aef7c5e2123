"""Output that appears whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from noiseid.files.source import PathLike
from noiseid.model.errors import NoiseIdError


@contextmanager
def atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Give a binary file that replaces `path` once the block has ended well.

    An error, a full disk or Ctrl-C leaves the old file as it was. A link is followed, permissions are
    kept, and a device or pipe is written to directly.
    """
    target = Path(path).expanduser()
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            with target.open("wb") as file:  # A folder or a read-only file fails here, with its reason.
                yield file
            return
        target = Path(os.path.realpath(target))
        draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise NoiseIdError(f"Cannot write {path}: {error.strerror or error}. Nothing was replaced.") from None


def refuse_overwrite(output: PathLike | None, *inputs: PathLike | None) -> None:
    """Refuse an output that is one of the inputs, under whatever name or link."""
    for source in filter(None, inputs if output else ()):
        same = False
        with suppress(OSError, ValueError):
            same = Path(source).expanduser().samefile(Path(output or "").expanduser())
        if same and Path(source).expanduser().is_file():
            raise NoiseIdError(f"The output {output} is also an input. Choose another name for it.")
