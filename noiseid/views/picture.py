"""What every picture and page can do."""

from __future__ import annotations

import base64
import os
import textwrap
from abc import ABC, abstractmethod
from pathlib import Path

from noiseid.files.atomic import atomic
from noiseid.model.errors import NoiseIdError, listing
from noiseid.views.terminal import printable

FORMS = ("svg", "png", "pdf")


class Picture(ABC):
    """A chart or a drawing of a graph. It shows by itself in a notebook.

    >>> import tempfile
    >>> import noiseid as ni
    >>> picture = ni.plan("Z -> X -> Y", do="X", targets="Y").plot()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     picture.save(f"{folder}/plan.png")
    ...     Path(folder, "plan.png").read_bytes()[1:4]
    b'PNG'
    """

    @abstractmethod
    def render(self, form: str) -> bytes:
        """The content of a file in this format: "svg", "png" or "pdf"."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a file, which appears whole or not at all.

        Args:
            path: The file's name. Its ending chooses the format: .svg, .png or .pdf.
        """
        content = self.render(form_of(path, FORMS))
        with atomic(path) as file:
            file.write(content)

    @property
    def address(self) -> str:
        """The picture as a data URL, in which its styles and ids cannot meet a page's."""
        encoded = base64.b64encode(self.render("svg")).decode()
        return f"data:image/svg+xml;base64,{encoded}"

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()


def form_of(path: str | os.PathLike[str], forms: tuple[str, ...]) -> str:
    """The format that the path's ending names, which must be one of these."""
    form = Path(path).suffix.lower().removeprefix(".")
    if form not in forms:
        endings = [f".{each}" for each in forms]
        raise NoiseIdError(f"End the name {path} in {listing(endings, joint='or')}.")
    return form


def folded(text: object, width: int = 24, lines: int = 3) -> list[str]:
    """A name in a few short lines. A cut falls in the middle, since long names tend to differ at the end.

    >>> folded("the first measurement of the day", 12, 2)
    ['the first…', 'of the day']
    """
    plain = printable(text)
    if not plain.isascii():  # many other scripts have wider letters
        width = 2 * width // 3
    parts = textwrap.wrap(plain, width) or [""]
    if len(parts) <= lines:
        return parts
    start = parts[: lines - 1]
    start[-1] += "…"
    end = plain[-width:]
    _, _, whole_words = end.partition(" ")
    return [*start, whole_words or end]
