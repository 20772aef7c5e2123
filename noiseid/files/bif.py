"""Discrete Bayesian networks in the Bayesian Interchange Format."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noiseid.files.source import limit
from noiseid.model.cpt import Levels, ProbabilityTable
from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.kind import Array, Kind
from noiseid.model.model import Model

MAX_PROBABILITIES = 20_000_000
SUM_TOLERANCE = 0.011
"""How far probabilities may sum from 1: three thirds to two decimals give 0.99."""

# Regular expressions, as a general parser takes many seconds over the published networks' numbers.
_SKIPPED = re.compile(r'("[^"\n]*")|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|(?<=[{;])\s*+property\s(?:"[^"]*"|[^;"])*+;?')
_BLOCK = re.compile(r"(network|variable|probability)\b([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}\s*")
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{([^{}]*)\}[\s;]*")
_ENTRY = re.compile(r"(table|default|\(.*\))([^()]*)", re.DOTALL)


class _ProbabilityBlock(NamedTuple):
    parents: tuple[str, ...]
    body: str


def read(text: str) -> Model:
    states, blocks = _declarations(text)
    _check_blocks(states, blocks)
    levels = {name: _levels(words) for name, words in states.items()}
    graph = Model({name: blocks[name].parents for name in states})
    mechanisms = {}
    for name, (parents, body) in blocks.items():
        parent_states = {parent: states[parent] for parent in parents}
        table = _table(name, body, parent_states, len(states[name]))
        _check_sums(name, table, parent_states)
        parent_levels = {parent: levels[parent] for parent in parents}
        mechanisms[name] = ProbabilityTable(graph.own_noise(name), levels[name], parent_levels, table)
    kinds = {name: Kind("categorical", levels[name]) for name in states}
    return replace(graph, mechanisms=mechanisms, kinds=kinds)


def _declarations(text: str) -> tuple[dict[str, list[str]], dict[str, _ProbabilityBlock]]:
    """Each variable's states, which are its levels as the file writes them, and its probability block."""
    states: dict[str, list[str]] = {}
    blocks: dict[str, _ProbabilityBlock] = {}
    for keyword, head, body in _blocks(text):
        if keyword == "network":
            continue
        names = head.strip().strip("()").replace("|", ",")
        name, *parents = _words(names) or [""]
        declared = states if keyword == "variable" else blocks
        if name in declared:
            raise NoiseIdError(f"{name} has two {keyword} blocks. Keep one.")
        if keyword == "variable":
            states[name] = _states(name, body)
        else:
            blocks[name] = _ProbabilityBlock(tuple(parents), body)
    if not states:
        raise NoiseIdError("The network has no variables.")
    return states, blocks


def _states(name: str, body: str) -> list[str]:
    found = _TYPE.fullmatch(body)
    if found:
        count, listed = found.groups()
        words = _words(listed)
        if words and len(set(words)) == len(words) == int(count):
            return words
    raise NoiseIdError(f"Give {name} distinct levels, as in: type discrete [ 2 ] {{ yes, no }};")


def _check_blocks(states: Mapping[str, list[str]], blocks: Mapping[str, _ProbabilityBlock]) -> None:
    size = 0
    for name, (parents, _) in blocks.items():
        family = (name, *parents)
        for member in family:
            if member not in states:
                raise NoiseIdError(f"{member!r} has no variable block.{suggestion(member, states)}")
        if len(set(parents)) < len(parents):
            raise NoiseIdError(f"The parents of {name} hold one twice.")
        size += math.prod(len(states[member]) for member in family)
        limit(size, MAX_PROBABILITIES, "probabilities")
    lacking = [name for name in states if name not in blocks]
    if lacking:
        raise NoiseIdError(f"There is no probability block for {listing(lacking)}. Is the file cut short?")


def _blocks(text: str) -> Iterator[tuple[str, ...]]:
    """The keyword, head and body of each block."""
    # Comments and properties go. Quoted text stays, and so do line breaks, for the numbers of the lines.
    text = _SKIPPED.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    at = len(text) - len(text.lstrip())
    while at < len(text):
        found = _BLOCK.match(text, at)
        if not found:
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


def _table(name: str, body: str, parent_states: Mapping[str, list[str]], count: int) -> Array:
    """An axis for each parent, and a last one for the variable's `count` levels. NaN where the block gives none."""
    shape = [len(words) for words in parent_states.values()]
    codes = [{word: at for at, word in enumerate(words)} for words in parent_states.values()]
    table = np.full((*shape, count), np.nan)
    default = np.full(count, np.nan)
    for entry in filter(None, map(str.strip, body.split(";"))):
        try:
            key, probabilities = _entry(entry)
            if key == "table":  # Here the variable's own level changes slowest.
                table[:] = np.moveaxis(probabilities.reshape(count, *shape), 0, -1)
            elif key == "default":
                default = probabilities.reshape(count)
            else:
                table[_index(key, codes)] = probabilities.reshape(count)
        except (ValueError, KeyError):
            raise NoiseIdError(
                f"In the probabilities of {name}, {entry[:80]!r} should give a level of each parent "
                f"({listing(parent_states)}) and then {count} numbers."
            ) from None
    table[np.isnan(table).all(axis=-1)] = default
    return table


def _entry(text: str) -> tuple[str, Array]:
    """Its key, which is "table", "default" or the parents' states in brackets; and its numbers."""
    found = _ENTRY.fullmatch(text)
    if not found:
        raise ValueError(text)
    key, numbers = found.groups()
    return key, np.array(numbers.replace(",", " ").split(), float)


def _index(key: str, codes: list[dict[str, int]]) -> tuple[int, ...]:
    """Where in the table a key such as (yes, low) points. The state of a lone parent may hold spaces."""
    listed = key[1:-1]
    words = [listed.strip().strip('"')] if len(codes) == 1 else _words(listed)
    return tuple(code[word] for code, word in zip(codes, words, strict=True))


def _check_sums(name: str, table: Array, parent_states: Mapping[str, list[str]]) -> None:
    in_range = ((table >= 0) & (table <= 1)).all(axis=-1)
    sums_to_one = abs(table.clip(0, 1).sum(axis=-1) - 1) < SUM_TOLERANCE
    faulty = ~(in_range & sums_to_one)
    if faulty.any():
        place = zip(parent_states, np.argwhere(faulty)[0], strict=True)
        where = listing(f"{parent} = {parent_states[parent][at]}" for parent, at in place)
        raise NoiseIdError(f"The probabilities of {name} given {where} are missing, or do not sum to 1.")
