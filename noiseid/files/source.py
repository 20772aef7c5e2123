"""Getting at a file's content, within limits, and refusing a file by name."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from noiseid.model.errors import NoiseIdError, suggestion

PathLike = str | os.PathLike[str]

MAX_UNPACKED = 4 * 2**30
"""In bytes."""


@contextmanager
def reading(name: object, what: str = "") -> Iterator[None]:
    """Name the file in every refusal from the block.

    Give `what` around another library's parser: they raise anything on a broken file, and whatever
    they raise then means that the file is no valid `what`.
    """
    try:
        yield
    except NoiseIdError as error:
        raise NoiseIdError(f"Cannot read {name}. {error}") from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise NoiseIdError(f"Cannot read {name}: {error.strerror}.") from None
        if not what or isinstance(error, Warning):
            raise
        raise NoiseIdError(f"Cannot read {name} as {what}: {_reason(error)}.") from None


def _reason(error: Exception) -> str:
    """Another library's error, short enough to end a sentence of ours."""
    reason = str(error) or type(error).__name__
    if isinstance(error, KeyError):
        reason = f"{error} is missing"
    return reason.strip()[:300].rstrip(".")


def existing(path: PathLike) -> Path:
    """The path, if there is something to read at it."""
    file = Path(os.path.expanduser(path))
    if os.path.isdir(file):
        raise NoiseIdError(f"{file} is a folder. Name a file in it.")
    if not os.path.exists(file):
        listable = os.path.isdir(file.parent) and os.access(file.parent, os.R_OK)
        beside = os.listdir(file.parent) if listable else []
        raise NoiseIdError(f"There is no file {file}.{suggestion(file.name, beside)}")
    return file


def encoding(data: bytes) -> str:
    """The first of UTF-8, UTF-16 and Windows-1252 in which these bytes are text.

    >>> encoding("Größe".encode()), encoding("Größe".encode("cp1252"))
    ('utf_8_sig', 'cp1252')
    """
    from charset_normalizer import from_bytes

    # One character is too few for its guesses from language, which misread names among numbers.
    matches = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=100,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    )
    match = matches.best()
    if match is None:
        raise NoiseIdError("It is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return match.encoding.replace("utf_8", "utf_8_sig")


def limit(amount: int, most: int, what: str) -> None:
    """Refuse a file with more than `most` of `what`."""
    if amount > most:
        raise NoiseIdError(f"It has more than {most:,} {what}, which is the limit.")


def archive(path: Path) -> zipfile.ZipFile:
    """Open a zip file that unpacks to no more than the limit."""
    opened = zipfile.ZipFile(path)
    limit(sum(member.file_size for member in opened.infolist()), MAX_UNPACKED, "bytes when unpacked")
    return opened
