"""Discrete Bayesian networks in the Bayesian Interchange Format."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from noiseid.files.source import limit
from noiseid.model.cpt import Levels, ProbabilityTable
from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.kind import Array, Kind
from noiseid.model.model import Model

MAX_PROBABILITIES = 20_000_000

# Regular expressions, as a general parser takes many seconds over the published networks' numbers.
_SKIPPED = re.compile(r'("[^"\n]*")|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|(?<=[{;])\s*+property\s(?:"[^"]*"|[^;"])*+;?')
_BLOCK = re.compile(r"(network|variable|probability)\b([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}\s*")
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{([^{}]*)\}[\s;]*")
_ENTRY = re.compile(r"(table|default|\(.*\))([^()]*)", re.DOTALL)


def read(text: str) -> Model:
    states: dict[str, list[str]] = {}
    tables: dict[str, tuple[tuple[str, ...], str]] = {}
    for keyword, head, body in _blocks(text):
        name, *parents = _words(head.strip().strip("()").replace("|", ",")) or [""]
        if keyword != "network" and name in (states if keyword == "variable" else tables):
            raise NoiseIdError(f"{name} has two {keyword} blocks. Keep one.")
        if keyword == "probability":
            tables[name] = tuple(parents), body
        elif keyword == "variable":
            found = _TYPE.fullmatch(body)
            states[name] = _words(found[2]) if found else []
            if not found or not 0 < len(set(states[name])) == len(states[name]) == int(found[1]):
                raise NoiseIdError(f"Give {name} distinct levels, as in: type discrete [ 2 ] {{ yes, no }};")
    if not states:
        raise NoiseIdError("The network has no variables.")
    size = 0
    for name, (above, _) in tables.items():
        if unknown := [other for other in (name, *above) if other not in states]:
            raise NoiseIdError(f"{unknown[0]!r} has no variable block.{suggestion(unknown[0], states)}")
        if len(set(above)) < len(above):
            raise NoiseIdError(f"The parents of {name} hold one twice.")
        size += math.prod(len(states[other]) for other in (name, *above))
        limit(size, MAX_PROBABILITIES, "probabilities")
    if lacking := [name for name in states if name not in tables]:
        raise NoiseIdError(f"There is no probability block for {listing(lacking)}. Is the file cut short?")
    levels = {name: _levels(words) for name, words in states.items()}
    graph = Model({name: tables[name][0] for name in states})
    mechanisms = {
        name: ProbabilityTable(
            graph.own_noise(name),
            levels[name],
            {parent: levels[parent] for parent in above},
            _table(name, body, {parent: states[parent] for parent in above}, len(states[name])),
        )
        for name, (above, body) in tables.items()
    }
    return replace(graph, mechanisms=mechanisms, kinds={n: Kind("categorical", levels[n]) for n in states})


def _blocks(text: str) -> Iterator[tuple[str, ...]]:
    text = _SKIPPED.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    at = len(text) - len(text.lstrip())
    while at < len(text):
        if not (found := _BLOCK.match(text, at)):
            line = text.count("\n", 0, at) + 1
            raise NoiseIdError(f"Line {line} starts no complete network, variable or probability block.")
        yield found.groups()
        at = found.end()


def _words(text: str) -> list[str]:
    """Older files have spaces for commas."""
    pattern = r'"([^"]*)"|([^",\s][^",]*)' if "," in text else r'"([^"]*)"|([^"\s]+)'
    return [quoted or bare.strip() for quoted, bare in re.findall(pattern, text)]


def _levels(words: list[str]) -> Levels:
    """Levels such as 0 and 1 are numbers, as they are in a table of data."""
    plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", word) for word in words)
    return tuple(map(float, words)) if plain else tuple(words)


def _table(name: str, body: str, given: Mapping[str, list[str]], count: int) -> Array:
    shape = [len(words) for words in given.values()]
    codes = [{word: at for at, word in enumerate(words)} for words in given.values()]
    table, default = np.full((*shape, count), np.nan), np.full(count, np.nan)
    for entry in filter(None, map(str.strip, body.split(";"))):
        try:
            key, numbers = found.groups() if (found := _ENTRY.fullmatch(entry)) else ("", "?")
            chances = np.array(numbers.replace(",", " ").split(), float)
            if key == "table":  # Here the variable's own level changes slowest.
                table[:] = np.moveaxis(chances.reshape(count, *shape), 0, -1)
            elif key == "default":
                default = chances.reshape(count)
            else:
                words = [key[1:-1].strip().strip('"')] if len(codes) == 1 else _words(key[1:-1])
                table[tuple(code[word] for code, word in zip(codes, words, strict=True))] = chances.reshape(count)
        except (ValueError, KeyError):
            raise NoiseIdError(
                f"In the probabilities of {name}, {entry[:80]!r} should give a level of each parent "
                f"({listing(given)}) and then {count} numbers."
            ) from None
    table[np.isnan(table).all(axis=-1)] = default
    sound = ((table >= 0) & (table <= 1)).all(axis=-1) & (abs(table.clip(0, 1).sum(axis=-1) - 1) < 0.011)
    if not sound.all():
        place = zip(given, np.argwhere(~sound)[0], strict=True)
        where = listing(f"{parent} = {given[parent][at]}" for parent, at in place)
        raise NoiseIdError(f"The probabilities of {name} given {where} are missing, or do not sum to 1.")
    return table
