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
from noiseid.views.picture import form_of
from noiseid.views.terminal import printable


@dataclass(frozen=True)
class Page:
    """One self-contained page, with no scripts and nothing to fetch."""

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        form_of(path, ("html", "htm"))
        with atomic(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width:100%;height:40em;border:0"></iframe>'


def page(**parts: Any) -> Page:
    return Page(_macros().page(**parts))


def fragment(name: str, value: Any) -> str | None:
    """Without the extra 'plot' it is None, and a notebook shows the text form."""
    return str(getattr(_macros(), name)(value)) if all(map(find_spec, ["jinja2", "pygraphviz"])) else None


def number(value: float) -> str:
    """
    >>> number(12345.678), number(-0.012345), number(2.0)
    ('12,346', '-0.01235', '2')
    """
    return "\N{EN DASH}" if math.isnan(value) else f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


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
    environment.filters["number"] = number
    return environment.get_template("page.html").module
