"""The model language: `parse` reads it and `write` writes it."""

from __future__ import annotations

import numbers
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count, pairwise, product
from typing import Any

import sympy

from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.kind import Kind
from noiseid.model.law import Law
from noiseid.model.model import MAX_EDGES, Model
from noiseid.symbolic import expressions as ex
from noiseid.symbolic import printing
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.laws import checked
from noiseid.symbolic.printing import quote, unquote
from noiseid.symbolic.syntax import Reader, number, tree

MAX_CHARACTERS = 20_000_000


def parse(text: str) -> Model:
    """Read a model, whose lines may come in any order.

    >>> parse("Y := 2*X + e_Y; X := Bernoulli(1/3)").parents
    {'Y': ('X',), 'X': ()}
    """
    if len(text) > MAX_CHARACTERS:
        raise NoiseIdError(f"A model's text may have at most {MAX_CHARACTERS:,} characters.")
    lines: dict[str, list[Any]] = defaultdict(list)
    parents: dict[str, dict[str, None]] = {}
    edges = 0
    for line in tree(text + "\n", "model").children:
        assert not isinstance(line, str)
        lines[line.data].append(line)
        declaring = {"equation": line.children[:1], "edges": line.children, "confounded": line.children}
        groups = [_names(part) for part in declaring.get(line.data, ())]
        for name in chain(*groups):
            parents.setdefault(name, {})
        for above, below in pairwise(groups) if line.data == "edges" else ():
            if (edges := edges + len(above) * len(below)) > MAX_EDGES:
                raise NoiseIdError(f"A model's text may stand for at most {MAX_EDGES:,} edges.")
            for parent, child in product(above, below):
                parents[child][parent] = None
    if not parents:
        raise NoiseIdError("The model has no variables. Give it an equation, Y := X + e_Y, or an edge, X -> Y.")
    params = frozenset(name for line in lines["params"] for name in _names(line.children[0]))
    laws = _laws(lines["noises"], params)
    if twice := sorted((parents.keys() & laws) | (params & (parents.keys() | laws))):
        raise NoiseIdError(
            f"{twice[0]} is declared as more than one of variable, noise and param. "
            "To give a variable a law, write X := Normal(0, 1)."
        )
    equations = _equations(text, lines["equation"], parents, laws, params)
    pairs = (sorted(pair) for line in lines["confounded"] for pair in pairwise(map(unquote, line.children)))
    kinds: dict[str, Kind] = {}
    model = Model(
        {name: equations[name].parents if name in equations else tuple(parents[name]) for name in parents},
        equations,
        latent=frozenset(name for line in lines["latent"] for name in _among(parents, line)),
        confounded=frozenset((str(a), str(b)) for a, b in pairs if a != b),
        kinds=kinds,
        params=params,
    )
    for name in model.depth:
        if name in equations and (levels := _labels(equations[name].expr, equations[name], kinds)):
            kinds[name] = Kind("categorical", tuple(dict.fromkeys(levels)))
    for line in lines["kind"]:
        with _located(line):
            kinds |= dict.fromkeys(_among(parents, line), _kind(*line.children[1:]))
    for equation in equations.values():
        check_labels(equation.expr, kinds)
    return model


def assemble(equations: Mapping[Any, Any], laws: Mapping[Any, str], params: Iterable[Any]) -> Model:
    """The model of these sympy expressions, or texts, each under its variable's name or symbol."""
    lines = [f"param {quote(str(name))}" for name in params]
    for name, expr in equations.items():
        if not isinstance(expr, str | numbers.Real | sympy.Basic):
            raise NoiseIdError(f"The equation of {name} must be a sympy expression. For a graph, give an edge list.")
        lines.append(
            f"{quote(str(name))} := {expr if isinstance(expr, str) else printing.text(ex.adopt(ex.lift(expr)))}"
        )
    return parse("\n".join([*lines, *(f"{quote(str(noise))} ~ {law}" for noise, law in laws.items())]))


@contextmanager
def _located(line: Any) -> Iterator[None]:
    try:
        yield
    except NoiseIdError as error:
        raise NoiseIdError(f"Line {line.meta.line}: {error}") from None


def _names(part: Any) -> list[str]:
    return [unquote(str(token)) for token in ([part] if isinstance(part, str) else part.children)]


def _among(variables: Collection[str], line: Any) -> list[str]:
    for name in (names := _names(line.children[0])):
        if name not in variables:
            raise NoiseIdError(f"{name!r} has no equation or edge.{suggestion(name, variables)}")
    return names


def _laws(lines: list[Any], params: Collection[str]) -> dict[str, Law | None]:
    laws: dict[str, Law | None] = {}
    for line in lines:
        with _located(line):
            names, call = line.children
            reader = Reader(params, map(str, count()))
            reader.expression(call)
            if call.data not in ("call", "table") or len(reader.noises) != 1 or call.children[0].islower():
                raise NoiseIdError("After ~ comes a single law, such as Normal(0, 1).")
            law = checked(str(call.children[0]), [reader.expression(arg) for arg in call.children[1:]])
            for name in _names(names):
                if laws.setdefault(name, law) != law:
                    raise NoiseIdError(f"{name} has two laws. Keep one.")
    return laws


def _equations(
    text: str,
    lines: list[Any],
    drawn: Mapping[str, Collection[str]],
    laws: dict[str, Law | None],
    params: Collection[str],
) -> dict[str, Equation]:
    own = {f"e_{_names(line.children[0])[0]}": None for line in lines}
    noises = {name: law for name, law in (own | laws).items() if name not in drawn and name not in params}
    known, equations = {*drawn, *noises, *params}, {}
    taken = {*drawn, *laws, *params, *(f"e_{name}" for name in drawn if f"e_{name}" not in own)}
    taken |= {unquote(node.children[0]) for line in lines for node in line.find_data("name")}
    for line in lines:
        with _located(line):
            name = _names(line.children[0])[0]
            reader = Reader(known, fresh_names(name, taken))
            expr = reader.expression(line.children[1])
            if name in equations:
                raise NoiseIdError(f"{name} has two equations. Keep one.")
            if expr is sympy.nan:
                raise NoiseIdError(f"The equation of {name} is undefined, as 1/0 or log(-1) is.")
            if unused := [parent for parent in drawn[name] if parent not in reader.read]:
                raise NoiseIdError(f"{unused[0]} -> {name} is an edge that the equation of {name} does not use.")
            if stolen := [n for n in reader.read if n in laws and n not in own and n[:2] == "e_" and n[2:] in drawn]:
                raise NoiseIdError(f"{stolen[0]} belongs to {stolen[0][2:]}, which has no equation. Use <->.")
            source = text[line.meta.start_pos : line.meta.end_pos]
            equations[name] = Equation(
                expr,
                tuple(read for read in reader.read if read in drawn),
                {read: noises[read] for read in reader.read if read in noises} | reader.noises,
                source[len(line.children[0]) :].strip().removeprefix(":=").strip(),
            )
    return equations


def fresh_names(variable: str, taken: set[str]) -> Iterator[str]:
    """e_X, e_X_2, ..., without those taken; each becomes taken as it is handed out."""
    for name in (f"e_{variable}" + (f"_{n}" if n > 1 else "") for n in count(1)):
        if name not in taken:
            taken.add(name)
            yield name


def _kind(type_: str, *details: Any) -> Kind:
    values: list[Any] = []
    for detail in details:
        *sign, token = detail.children
        if token.type == "NUMBER" or (token == "inf" and type_ in ("continuous", "count")):
            values.append((-1 if sign else 1) * float(token if token == "inf" else number(token)))
        else:
            values.append(unquote(str(token)))
    if type_ not in ("continuous", "count") or not values:
        return Kind(str(type_), tuple(values))
    if len(values) != 2 or any(isinstance(value, str) for value in values):
        raise NoiseIdError(f"Give two bounds, as in {type_}(0, inf).")
    return Kind(str(type_), low=values[0], high=values[1])


def _labels(expr: ex.Expr, equation: Equation, kinds: Mapping[str, Kind]) -> list[str]:
    """The labels that an expression can give."""
    if isinstance(expr, ex.If):
        return [level for branch in expr.args[1:] for level in _labels(branch, equation, kinds)]
    if isinstance(expr, ex.Label):
        return [expr.name]
    if not expr.is_Symbol:
        return []
    law = equation.noises.get(expr.name)
    levels = law.atoms if law and law.family == "Categorical" else kinds.get(expr.name, Kind()).levels
    return [level for level in levels if isinstance(level, str)]


def check_labels(expr: ex.Expr, kinds: Mapping[str, Kind]) -> None:
    """Refuse a comparison with a level that the variable lacks: it would be false in silence."""
    for test in expr.atoms(ex.Equal):
        for name, level in test.args, test.args[::-1]:
            if type(name) is sympy.Symbol and name.name in kinds and not ex.names(level):
                kind, value = kinds[name.name], ex.lower(level)
                known = kind.labelled or (isinstance(value, str) and (kind.levels or not kind.discrete))
                if known and value not in kind.levels:
                    raise unknown_level(name.name, value, kind)


def unknown_level(name: str, value: object, kind: Kind) -> NoiseIdError:
    if not kind.levels:
        return NoiseIdError(f"{name} is a number, and {value!r} is not.")
    levels = listing((f"{level:g}" if isinstance(level, float) else level for level in kind.levels), 30)
    return NoiseIdError(f"{name} has no level {value!r}: its levels are {levels}.{suggestion(value, kind.levels)}")


def write(model: Model) -> str:
    """Text that parses back. A fitted mechanism that is no equation is left as its edges and a comment."""
    lines = [f"param {', '.join(map(quote, sorted(model.params)))}"] if model.params else []
    laws: dict[Law, dict[str, None]] = defaultdict(dict)
    for name, parents in model.parents.items():
        mechanism = model.mechanisms.get(name)
        if isinstance(mechanism, Equation):
            line = f"{quote(name)} := {mechanism}"
            written = {unquote(t.children[0]) for t in tree(str(mechanism), "expr").find_data("name")}  # type: ignore[arg-type]
            for noise, law in mechanism.noises.items():
                if law and noise in written:
                    laws[law][noise] = None
        else:
            line = f"{', '.join(map(quote, parents))} -> {quote(name)}" if parents else quote(name)
        if name in model.fits:
            chosen = "" if isinstance(mechanism, Equation) else f": {mechanism}"
            line += f"  # fitted on {model.fits[name].rows:,} rows{chosen}".replace("\n", " ")
        lines.append(line)
    lines += [f"{', '.join(map(quote, noises))} ~ {law}" for law, noises in laws.items()]
    lines += [f"{quote(a)} <-> {quote(b)}" for a, b in sorted(model.confounded)]
    lines += [f"latent {quote(name)}" for name in sorted(model.latent)]
    lines += [f"{quote(name)} is {kind}" for name, kind in model.kinds.items() if not kind.shape]
    return "\n".join(lines)
