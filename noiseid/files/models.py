"""Reading a model from any supported file or text, and writing one. Each reader is imported when needed."""

from __future__ import annotations

import gzip
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from noiseid.files.atomic import atomic
from noiseid.files.source import MAX_UNPACKED, PathLike, encoding, existing, limit, reading
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.model import Model

MAX_TEXT = 50_000_000


class Format(NamedTuple):
    title: str
    extensions: tuple[str, ...]
    opening: str = ""
    """A pattern for how such a text begins, after any comments."""


_WORD = r'(?:[\w.]++|"[^"]*+")'
GRAPHML = Format("GraphML", (".graphml", ".xml"), r"<[?!g]")
PGMPY = Format("pgmpy's JSON", (".json",), r'\{\s*+"')
TETRAD = Format("Tetrad's text", (), r"(?i:graph nodes:)\s")
BIF = Format("BIF", (".bif",), r"(?:network|variable)\b[^{}\n:,~>]*+\s*+\{")
GML = Format("GML", (".gml",), rf"(?:(?:Creator|Version)\s++{_WORD}\s++)*+graph\s*+\[")
DOT = Format("DOT or dagitty", (".dot", ".gv", ".dagitty", ".dag"), rf"(?:{_WORD}\s*+){{1,3}}+\{{")
LANGUAGE = Format("a model", (".scm",))
CSV = Format("a graph in CSV", (".csv", ".tsv", ".edgelist"))
FORMATS = (GRAPHML, PGMPY, TETRAD, BIF, GML, DOT, LANGUAGE, CSV)
"""Where two openings match a text, the earlier format has it."""

_COMMENTS = re.compile(r"(?:\s++|(?:#|//)[^\n]*+|/\*[\s\S]*?\*/)*+")


def read_model(source: PathLike) -> Model:
    """The model in a file, or in a string that holds a graph's or a model's text.

    >>> read_model("dag { h [latent]  h -> a -> b }").parents
    {'h': (), 'a': ('h',), 'b': ('a',)}
    """
    if isinstance(source, str) and _is_text(source):
        return _parse(source.removeprefix("\ufeff"), "the text", "")
    path = existing(source)
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    with reading(path, "a model"), path.open("rb") as raw:
        if extension == ".nid" or raw.peek().startswith(b"noiseid model "):
            from noiseid.files import saved

            limit(path.stat().st_size, MAX_UNPACKED, "bytes")
            return saved.read(raw.read())
        unpacked = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        data = unpacked.read(MAX_TEXT + 1)
        limit(len(data), MAX_TEXT, "bytes of text")
        text = data.decode(encoding(data))
    return _parse(text, path, extension)


def _is_text(source: str) -> bool:
    """Whether the string is a model's text, and not the name of a file."""
    if "\n" in source:
        return True
    if os.path.exists(source):
        return False
    return bool(re.search(r":=|->|<-|^\s*(?:graph\s*\[|<)|\{(?!.*\.[a-zA-Z]+$)", source))


def _parse(text: str, name: object, extension: str) -> Model:
    """Go by a telling start of the text, then by the extension, then by whether it has arrows."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    comments = _COMMENTS.match(text)
    start = comments.end() if comments else 0
    recognised = _format_by_opening(text, start)
    form = recognised or _format_by_extension(extension) or _format_by_arrows(text)
    read = _reader(form)
    with reading(name, form.title):
        limit(len(text), MAX_TEXT, "characters")
        if start == len(text):
            raise NoiseIdError("It is empty.")
        if not recognised and "\0" in text[:4]:
            raise NoiseIdError("It is not text.")
        return read(text)


def _format_by_opening(text: str, start: int) -> Format | None:
    for form in FORMATS:
        if form.opening and re.compile(form.opening).match(text, start):
            return form
    return None


def _format_by_extension(extension: str) -> Format | None:
    for form in FORMATS:
        if extension in form.extensions:
            return form
    return None


def _format_by_arrows(text: str) -> Format:
    """An arrow that ends a cell belongs to an edge list."""
    return LANGUAGE if re.search(r':=|~|->(?![,;"])', text) else CSV


def _reader(form: Format) -> Callable[[str], Model]:
    """Only this format's reader is imported, since those that need sympy or lark are slow to start."""
    if form is GRAPHML:
        from noiseid.files.graphml import read
    elif form is PGMPY:
        from noiseid.files.gaussian import read
    elif form is TETRAD:
        from noiseid.files.tetrad import read
    elif form is BIF:
        from noiseid.files.bif import read
    elif form is GML:
        from noiseid.files.gml import read
    elif form is DOT:
        from noiseid.files.dot import read
    elif form is CSV:
        from noiseid.files.edges import read
    else:
        from noiseid.symbolic.language import parse as read
    return read


def write_model(model: Model, path: PathLike) -> None:
    """Write atomically: everything to .nid, equations to .scm, and the graph to .dot, .dagitty or .txt."""
    extension = Path(path).suffix.lower()
    if extension == ".nid":
        from noiseid.files import saved

        data = saved.write(model)
    elif extension == ".scm":
        from noiseid.symbolic import language
        from noiseid.symbolic.equation import Equation

        lost = [name for name, mechanism in model.mechanisms.items() if not isinstance(mechanism, Equation)]
        if lost:
            warn(f"{path} will lack the mechanisms of {listing(lost)}, which only a .nid file keeps.")
        data = f"{language.write(model)}\n".encode()
    elif extension in (".dot", ".gv", ".dagitty", ".txt"):
        from noiseid.files import dot

        text = dot.write(model, dagitty=extension in (".dagitty", ".txt"))
        data = f"{text}\n".encode()
    else:
        raise NoiseIdError(f"Cannot write a model to {path}: end its name in .nid, .scm, .dot, .dagitty or .txt.")
    with atomic(path) as file:
        file.write(data)
