"""Interventions in text or Python, matched to a model."""

from __future__ import annotations

import numbers
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.law import Law
from noiseid.model.mechanism import Rule
from noiseid.model.model import Model, reach
from noiseid.model.query import Action, Function, Hard, SemiSoft, Soft, World
from noiseid.symbolic import expressions as ex
from noiseid.symbolic import printing
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.language import check_labels, fresh_names, unknown_level
from noiseid.symbolic.syntax import Reader, tree

Interventions = Mapping[Any, Any] | str | Iterable[Any] | None

_STATEMENT = re.compile(r"\s*(`(?:[^`\\]|\\.)*`|[^`]+?)\s*(:=|<-|=)(.*)", re.DOTALL)


def world(model: Model, do: Interventions, column: Callable[[str, Any], Array] | None = None) -> World:
    """Check the interventions. `column` turns a variable's values, one per row, into an array."""
    actions: dict[str, Action] = {}
    for name, given in do.items() if isinstance(do, Mapping) else _statements(model, do):
        name = model.variable(name, "intervene on")
        action = _action(model, name, given, column or (lambda _, values: np.asarray(values)))
        if actions.setdefault(name, action).text != action.text:
            raise NoiseIdError(f"{name} has two interventions: {actions[name].text} and {action.text}. Keep one.")
    for name, action in actions.items():
        added = set(new_parents(model, actions, name)) - set(model.parents[name])
        if added and name in reach(added, lambda other: new_parents(model, actions, other)):
            raise NoiseIdError(
                f"{action.text} makes a cycle: {name} would be a cause of its own new parent, "
                f"{listing(sorted(added), joint='or')}. Use {name} <- ... to read observed values instead."
            )
    return actions


def new_parents(model: Model, actions: World, name: str) -> tuple[str, ...]:
    """A variable's parents in the graph after the interventions."""
    action = actions.get(name)
    if action is None:
        return model.parents[name]
    read = action.rule.parents if action.kind == "soft" and action.rule else ()
    return tuple(p for parent in read for p in (model.parents[name] if parent == name else [parent]))


def _statements(model: Model, do: Any) -> Iterator[tuple[Any, Any]]:
    for statement in () if do is None else [do] if isinstance(do, str | int | sympy.Symbol) else do:
        match = None if str(statement) in model.parents else _STATEMENT.fullmatch(str(statement))
        if match is None:
            yield printing.unquote(str(statement).strip()), Hard()
            continue
        name, rest = model.variable(printing.unquote(match[1]), "intervene on"), match[3].strip()
        if match[2] == "=":
            yield name, Hard(constant(model, name, rest))
        else:
            yield name, (Soft if match[2] == ":=" else SemiSoft)(rest)


def observations(model: Model, statements: Iterable[str]) -> dict[str, Any]:
    """One unit's values, from texts such as "X = 1"."""
    unit: dict[str, Any] = {}
    for statement in statements:
        match = _STATEMENT.fullmatch(statement)
        if match is None or match[2] != "=":
            raise NoiseIdError(f"Write an observed value as X=1, and not as {statement!r}.")
        name = model.variable(printing.unquote(match[1]), "observe")
        if unit.setdefault(name, value := constant(model, name, match[3].strip())) != value:
            raise NoiseIdError(f"{name} is given two values. Keep one.")
    return unit


def constant(model: Model, name: str, text: str) -> Any:
    """What the text after `name =` stands for: a level, a number, or an expression in params."""
    kind = model.kind(name)
    if kind.labelled or re.fullmatch(r"\".*\"|'.*'", text):
        return text if text in kind.levels else printing.unquote(text)
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    try:
        reader = Reader(model.params, iter(()))
        value = ex.lower(reader.expression(tree(text, "expr")))
    except (NoiseIdError, StopIteration) as error:
        words = set(re.findall(r"\w+", text))
        if model.known_kind(name) is None and text and not words & model.parents.keys() and not text.startswith("="):
            return text
        raise NoiseIdError(
            f"Cannot set {name} to {text!r}: after = comes a number, a level or a declared param. For a "
            f"function of observed values write {name} <- ..., and for a new equation {name} := ..."
        ) from error
    return value


def _action(model: Model, name: str, given: Any, column: Callable[[str, Any], Array]) -> Action:
    shown = printing.quote(name)
    if not isinstance(given, Hard | SemiSoft | Soft):
        given = Soft(given) if callable(given) and not isinstance(given, sympy.Basic) else Hard(_present(name, given))
    if isinstance(given, Hard):
        value = given.value
        if isinstance(value, sympy.Basic) and ex.names(value) & model.parents.keys():
            return _action(model, name, SemiSoft(value), column)
        if value is None:
            return Action("hard", f"{shown} = any value")
        if np.ndim(value):
            return Action("hard", f"{shown} = one value per row", column(name, value))
        if shape := model.kind(name).shape:
            raise NoiseIdError(f"{name} has the shape {shape}, so set it to an array of that shape.")
        value = level(model, name, _present(name, value))
        return Action("hard", f"{shown} = {value}", value)
    soft, rule = isinstance(given, Soft), given.rule
    if rule is None:
        built: Rule = Function(model.parents[name], model.noises(name)) if soft else Function((name,))
        text = "any equation" if soft else "any function"
    elif isinstance(rule, str | sympy.Basic | numbers.Number):
        built = _equation(model, name, rule, soft)
        text = str(built)
    elif isinstance(rule, Mapping):
        table = {level(model, name, old): new for old, new in rule.items()}
        built, text = _function(name, lambda value: table.get(value, value)), f"{dict(rule)}"
    elif callable(rule):
        built, text = _function(name, rule), f"{getattr(rule, '__name__', 'f').strip('<>')}({shown})"
    else:
        raise NoiseIdError(f"The intervention on {name} must be an expression, a mapping or a callable.")
    return Action("soft" if soft else "semi-soft", f"{shown} {':=' if soft else '<-'} {text}", rule=built)


def _present(name: str, value: Any) -> Any:
    if value is None or (isinstance(value, float) and not np.isfinite(value)):
        raise NoiseIdError(f"Cannot set {name} to {value}. Give it a value.")
    return value


def scalar(value: Any) -> Any:
    """One value in its plainest form: `int`, `Fraction`, `float`, `str` or a sympy expression."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.item()
    if isinstance(value, sympy.Basic):
        return ex.lower(value if isinstance(value, sympy.Float) else ex.adopt(value))
    if isinstance(value, int | Fraction | float | str):
        return int(value) if isinstance(value, bool) else value
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return Fraction(str(value))
    raise NoiseIdError(f"{value!r} is neither a number nor a label.")


def level(model: Model, name: str, value: Any) -> Any:
    """The variable's own spelling of a value. Refuses one that it cannot take."""
    kind, value = model.known_kind(name), scalar(value)
    if kind is None or value in kind.levels or (kind.type in ("ordered", "categorical") and not kind.levels):
        return value
    if kind.labelled:
        text = f"{value:g}" if isinstance(value, float) else str(value).strip().casefold()
        alike = [known for known in kind.levels if str(known).casefold() == text]
        if len(alike) == 1:
            return alike[0]
    elif kind.type != "categorical" and not isinstance(value, str):
        return value
    raise unknown_level(name, value, kind)


def _function(name: str, function: Callable[[Any], Any]) -> Rule:
    """Applies a callable to one value at a time."""

    def each(value: Any) -> Any:
        try:
            return function(value)
        except TypeError:  # numpy's functions take no Fraction
            if not isinstance(value, Fraction | sympy.Basic):
                raise
            return function(float(value))

    def apply(inputs: Columns) -> Array:
        if inputs[name].ndim > 1:
            return np.stack([function(value.copy()) for value in inputs[name]])
        results = np.array([scalar(each(value)) for value in inputs[name].tolist()], object)
        plain = inputs[name].dtype != object and not any(isinstance(result, str) for result in results)
        return results.astype(float) if plain else results

    return Function((name,), function=apply)


def _equation(model: Model, name: str, rule: Any, soft: bool) -> Equation:
    noises: dict[str, Law | None] = {}
    if soft:
        noises = {noise: model.noises(users[0])[noise] for noise, users in model.users.items()}
        noises |= model.noises(name)
    known: Any = ChainMap(model.parents, noises, dict.fromkeys(model.params))  # type: ignore[arg-type]
    if isinstance(rule, str):
        fresh = fresh_names(f"{name}_new", {*noises})
        reader = Reader(known, fresh, {"flip": lambda variable: _flip(model, variable)})
        expr, read = reader.expression(tree(rule, "expr")), list(reader.read)
        if reader.noises and not soft:
            raise NoiseIdError(f"{name} <- reads only observed values. For a random draw write {name} := ...")
        drawn = reader.noises
    else:
        expr, drawn = ex.adopt(ex.lift(scalar(rule)) if isinstance(rule, numbers.Number) else rule), {}
        read = sorted(ex.names(expr))
        if unknown := [symbol for symbol in read if symbol not in known]:
            raise NoiseIdError(f"{unknown[0]!r} is no variable, noise or param.{suggestion(unknown[0], known)}")
    check_labels(expr, model.kinds)
    used = {noise: noises[noise] for noise in read if noise in noises}
    for noise, law in used.items():
        if law and law.shape:
            raise NoiseIdError(f"{noise} is not a single number, so an equation cannot use it.")
        if law and law.ranked:
            expr = ex.substitute(expr, {noise: ex.rank(ex.symbol(noise), ex.label(law.family), *law.args)})
    parents = tuple(variable for variable in read if variable in model.parents)
    return Equation(expr, parents, used | drawn, rule.strip() if isinstance(rule, str) else "")


def _flip(model: Model, variable: ex.Expr) -> ex.Expr:
    name = getattr(variable, "name", "")
    levels = model.kind(name).levels or (0, 1)
    if name not in model.parents or len(levels) != 2 or not model.kinds.get(name, Kind("count")).discrete:
        raise NoiseIdError(f"flip swaps the two levels of a variable, and {variable} is {model.kind(name)}.")
    a, b = (ex.adopt(ex.lift(each)) for each in levels)
    return ex.If(ex.Equal(variable, a), b, ex.If(ex.Equal(variable, b), a, sympy.nan))
