"""Reading a model from any supported file or text, and writing one. Each reader is imported when needed."""

from __future__ import annotations

import gzip
import importlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from noiseid.files.atomic import atomic
from noiseid.files.source import MAX_UNPACKED, PathLike, encoding, existing, limit, reading
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.model import Model

MAX_TEXT = 50_000_000


class Format(NamedTuple):
    title: str
    reader: str
    extensions: str
    opening: str = ""
    """A pattern for how such a text begins, after any comments."""


_WORD = r'(?:[\w.]++|"[^"]*+")'
FORMATS = (
    Format("GraphML", "files.graphml:read", ".graphml .xml", r"<[?!g]"),
    Format("pgmpy's JSON", "files.gaussian:read", ".json", r'\{\s*+"'),
    Format("Tetrad's text", "files.tetrad:read", "", r"(?i:graph nodes:)\s"),
    Format("BIF", "files.bif:read", ".bif", r"(?:network|variable)\b[^{}\n:,~>]*+\s*+\{"),
    Format("GML", "files.gml:read", ".gml", rf"(?:(?:Creator|Version)\s++{_WORD}\s++)*+graph\s*+\["),
    Format("DOT or dagitty", "files.dot:read", ".dot .gv .dagitty .dag", rf"(?:{_WORD}\s*+){{1,3}}+\{{"),
    LANGUAGE := Format("a model", "symbolic.language:parse", ".scm"),
    TABLE := Format("a graph in CSV", "files.edges:read", ".csv .tsv .edgelist"),
)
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
            limit(path.stat().st_size, MAX_UNPACKED, "bytes")
            saved: Model = _late("files.saved:read")(raw.read())
            return saved
        data = (gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw).read(MAX_TEXT + 1)
        limit(len(data), MAX_TEXT, "bytes of text")
        text = data.decode(encoding(data))
    return _parse(text, path, extension)


def _is_text(source: str) -> bool:
    if "\n" in source or os.path.exists(source):
        return "\n" in source
    return bool(re.search(r":=|->|<-|^\s*(?:graph\s*\[|<)|\{(?!.*\.[a-zA-Z]+$)", source))


def _late(name: str) -> Any:
    module, function = name.split(":")
    return getattr(importlib.import_module(f"noiseid.{module}"), function)


def _parse(text: str, name: object, extension: str) -> Model:
    """Go by a telling start of the text, then by the extension, then by whether it has arrows."""
    text = text if "\n" in text else text.replace("\r", "\n")
    start = _COMMENTS.match(text).end()  # type: ignore[union-attr]
    opens = [form for form in FORMATS if form.opening and re.compile(form.opening).match(text, start)]
    named = [form for form in FORMATS if extension in form.extensions.split()]
    form, *_ = *opens, *named, LANGUAGE if re.search(r':=|~|->(?![,;"])', text) else TABLE
    read = _late(form.reader)
    with reading(name, form.title):
        limit(len(text), MAX_TEXT, "characters")
        if start == len(text) or (not opens and "\0" in text[:4]):
            raise NoiseIdError("It is empty." if start == len(text) else "It is not text.")
        model: Model = read(text)
    return model


def write_model(model: Model, path: PathLike) -> None:
    """Write atomically: everything to .nid, equations to .scm, and the graph to .dot, .dagitty or .txt."""
    extension = Path(path).suffix.lower()
    if extension == ".nid":
        data = _late("files.saved:write")(model)
    elif extension == ".scm":
        equation = _late("symbolic.equation:Equation")
        if lost := [name for name, found in model.mechanisms.items() if not isinstance(found, equation)]:
            warn(f"{path} will lack the mechanisms of {listing(lost)}, which only a .nid file keeps.")
        data = (_late("symbolic.language:write")(model) + "\n").encode()
    elif extension in (".dot", ".gv", ".dagitty", ".txt"):
        data = (_late("files.dot:write")(model, dagitty=extension in (".dagitty", ".txt")) + "\n").encode()
    else:
        raise NoiseIdError(f"Cannot write a model to {path}: end its name in .nid, .scm, .dot, .dagitty or .txt.")
    with atomic(path) as file:
        file.write(data)
