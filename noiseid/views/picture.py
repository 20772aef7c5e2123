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
    """It shows by itself in a notebook."""

    @abstractmethod
    def render(self, form: str) -> bytes: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg, .png or .pdf file."""
        content = self.render(form_of(path, FORMS))
        with atomic(path) as file:
            file.write(content)

    @property
    def address(self) -> str:
        """The picture as a data URL, in which its styles and ids cannot meet a page's."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.render('svg')).decode()}"

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()


def form_of(path: str | os.PathLike[str], forms: tuple[str, ...]) -> str:
    if (form := Path(path).suffix.lower()[1:]) not in forms:
        raise NoiseIdError(f"End the name {path} in {listing((f'.{each}' for each in forms), joint='or')}.")
    return form


def folded(text: object, width: int = 24, lines: int = 3) -> list[str]:
    """A name in a few short lines. A cut falls in the middle, since long names tend to differ at the end.

    >>> folded("the first measurement of the day", 12, 2)
    ['the first…', 'of the day']
    """
    plain = printable(text)
    width = width if plain.isascii() else 2 * width // 3  # many other scripts have wider letters
    parts = textwrap.wrap(plain, width) or [""]
    if len(parts) > lines:
        parts[lines - 2 :] = parts[lines - 2] + "…", plain[-width:].partition(" ")[2] or plain[-width:]
    return parts
