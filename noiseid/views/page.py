"""HTML: the report, and the parts of it that a notebook shows alone."""

from __future__ import annotations

import html
import math
import os
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

from noiseid.files.atomic import atomic
from noiseid.model.errors import require
from noiseid.planning.reasons import Reasons
from noiseid.views.graph import draw
from noiseid.views.picture import form_of
from noiseid.views.terminal import printable


@dataclass(frozen=True)
class Page:
    """What `report` gives: one self-contained page, with no scripts and nothing to fetch. It shows in a notebook.

    Attributes:
        html: The page's whole text.

    >>> import pathlib, tempfile
    >>> import noiseid as ni
    >>> report = ni.report(ni.SCM.parse("X := e_X; Y := 2*X + e_Y"), {"X": 1, "Y": 3}, do="X = 2")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report.save(f"{folder}/report.html")
    ...     pathlib.Path(folder, "report.html").read_text("utf-8").splitlines()[0]
    '<!DOCTYPE html>'
    """

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file in UTF-8, which appears whole or not at all.

        Args:
            path: The file's name, which must end in .html or .htm.
        """
        form_of(path, ("html", "htm"))
        with atomic(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width:100%;height:40em;border:0"></iframe>'


def page(**parts: Any) -> Page:
    """The report. Its parts are the arguments of the macro `page` in page.html."""
    return Page(_macros().page(**parts))


def fragment(name: str, value: Any) -> str | None:
    """What one macro of page.html makes of a value. None without the extra 'plot': a notebook then shows text."""
    if not find_spec("jinja2") or not find_spec("pygraphviz"):
        return None
    macro = getattr(_macros(), name)
    return str(macro(value))


def format_number(value: float) -> str:
    """Four significant digits, or all those before the point.

    >>> format_number(12345.678), format_number(-0.012345), format_number(2.0)
    ('12,346', '-0.01235', '2')
    """
    if math.isnan(value):
        return "\N{EN DASH}"
    if 1e3 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


@cache
def _macros() -> Any:
    jinja2 = require("jinja2", "plot")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("noiseid.views", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": format_number, "draw": draw, "reasons": Reasons}
    return environment.get_template("page.html").module
