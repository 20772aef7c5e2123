"""Evidence and training data in the forms that users have, and answers in the same forms."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from noiseid.inference.solving import Evidence, Odd
from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.model import Model
from noiseid.planning.bayes_ball import Observed
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.actions import level

Names = Any
"""A variable's name, or several."""


def variables(model: Model, names: Names, purpose: str) -> tuple[str, ...]:
    several = isinstance(names, Iterable) and not isinstance(names, str)
    given = names if several else () if names is None else [names]
    return tuple(dict.fromkeys(model.variable(name, purpose) for name in given))


class AbsentColumn(NoiseIdError):
    name: str

    @classmethod
    def among(cls, name: str, header: Collection[str]) -> AbsentColumn:
        error = cls(
            f"The data have no column {name!r}, which this question needs; they have {listing(header)}."
            + (suggestion(name, header) or f" If it is unobserved, say so with hidden={name!r}.")
        )
        error.name = name
        return error


class Unit:
    """One unit's dict. An absent variable is unobserved."""

    rows = 1

    def __init__(self, model: Model, given: Mapping[Any, Any]) -> None:
        self.model, self.given = (
            model,
            {model.variable(key, "observe"): value for key, value in given.items()},
        )
        self.keys = {str(key): key for key in given if isinstance(key, int)}
        self.values = {}
        for name, value in self.given.items():
            if name in model.latent:
                raise NoiseIdError(f"Cannot observe {name}: the model declares it latent.")
            if model.kind(name).shape:
                self.values[name] = np.asarray(value)[None]
            elif value is not None and str(value) not in ("nan", "<NA>"):
                self.values[name] = level(model, name, value)

    def evidence(self, hidden: Collection[str] = ()) -> Evidence:
        seen = {name: value for name, value in self.values.items() if name not in hidden}
        return Evidence(1, Observed(frozenset(seen)), self.column, seen)

    def setting(self, name: str, values: Any) -> Array:
        if np.shape(values) != self.model.kind(name).shape:
            raise NoiseIdError(f"One unit takes one value for {name}. For a value per row, give a table.")
        return np.asarray(values)[None]

    def present(self, values: Array, name: str) -> Any:
        value = values[0].item() if isinstance(values[0], np.generic) else values[0]
        if isinstance(value, bool):
            return value
        if hasattr(value, "free_symbols"):
            return ex.export(value) if value.free_symbols else ex.lower(value.simplify())
        return value.numerator if getattr(value, "denominator", None) == 1 else value

    def column(self, name: str) -> Array:
        value = self.values.get(name, np.nan)
        return (
            value if isinstance(value, np.ndarray) else np.array([value], object if isinstance(value, str) else float)
        )

    def figures(self, columns: Columns) -> Any:
        return {self.keys.get(name, name): self.present(values, name) for name, values in columns.items()}

    def answer(self, columns: Columns) -> Any:
        result = {}
        for name, values in columns.items():
            value = self.present(self.model.kind(name).typed(values), name)
            yes_no = isinstance(self.given.get(name), bool | np.bool_) and value in (0, 1)
            result[self.keys.get(name, name)] = bool(value) if yes_no else value
        return result


class Arrays:
    """A mapping of arrays whose first axis is the row. Each column is converted when it is first needed."""

    def __init__(self, model: Model, source: Any, keys: Iterable[Any] | None = None, rows: int | None = None) -> None:
        self.model, self.source, self.held, self.cache = model, source, dict[str, Any](), dict[str, Array]()
        self.odd: dict[str, Odd | None] = {}
        listed = list(source if keys is None else keys)
        self.keys = {str(key): key for key in listed}
        self.twice = {str(key) for key in listed if listed.count(key) > 1} if len(self.keys) < len(listed) else ()
        first = next((key for name, key in self.keys.items() if name in model.parents), None)
        self.rows = rows if rows is not None else 0 if first is None else len(np.atleast_1d(source[first]))

    def evidence(self, hidden: Collection[str] = ()) -> Evidence:
        observed = Observed(self.model.latent.union(hidden), True)
        column = self.tolerant if self.model.fits else self.column
        return Evidence(self.rows, observed, column, None, self.where, self.odd.get)

    def where(self, row: int) -> str:
        return f" in row {row}"

    def prefetch(self, names: Collection[str]) -> None:
        """A hint that these columns will be needed."""

    def declared(self, name: str) -> Kind | None:
        """The kind that the column's own type states."""
        return None

    def raw(self, name: str) -> Any:
        if name not in self.held:
            self.held[name] = self.source[self.keys[name]]
        return self.held[name]

    def column(self, name: str) -> Array:
        """Refuses a value that the variable cannot take."""
        column = self.tolerant(name)
        if odd := self.odd.get(name):
            raise odd[0]
        return column

    def tolerant(self, name: str) -> Array:
        """With a blank for each value that the variable cannot take. `odd` then says where and why."""
        if name not in self.keys:
            raise AbsentColumn.among(name, self.keys)
        if name in self.twice:
            raise NoiseIdError(f"The data have two columns named {name!r}. Keep one.")
        if name not in self.cache:
            self.cache[name], self.odd[name] = self.convert(name, self.raw(name))
        return self.cache[name]

    def setting(self, name: str, values: Any) -> Array:
        if np.shape(values) == self.model.kind(name).shape:
            return np.broadcast_to(values, (self.rows, *np.shape(values)))
        column, odd = self.convert(name, values)
        if odd:
            raise odd[0]
        if (column != column).any():
            raise NoiseIdError(f"The values to set {name} to have a blank. Give one for every row.")
        return column

    def convert(self, name: str, raw: Any) -> tuple[Array, Odd | None]:
        from noiseid.data.columns import convert  # it loads pandas

        column, odd = convert(name, raw, self.model.known_kind(name), self.where, bool(self.model.fits))
        if len(column) != self.rows:
            raise NoiseIdError(f"{name} has {len(column):,} values for {self.rows:,} rows.")
        return column, odd

    def present(self, values: Array, name: str) -> Any:
        return values

    def restored(self, name: str, values: Array) -> Any:
        """An answer in its column's own type, where that is safe."""
        values = self.model.kind(name).typed(values)
        yes_no = values.dtype == int and name in self.keys and "bool" in str(getattr(self.raw(name), "dtype", ""))
        return values.astype(bool) if yes_no else values

    def figures(self, columns: Mapping[str, Any]) -> Any:
        """Columns in the form in which the data came."""
        return {self.keys.get(name, name): values for name, values in columns.items()}

    def answer(self, columns: Columns) -> Any:
        return self.figures({name: self.restored(name, values) for name, values in columns.items()})


def wrap(model: Model, data: Any, names: list[str] | None = None) -> Unit | Arrays:
    if isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(".npz"):
        from noiseid.data.arrays import read_arrays

        return Arrays(model, read_arrays(data))
    if isinstance(data, Mapping):
        alone = all(np.ndim(value) == len(model.kind(str(name)).shape) for name, value in data.items())
        indexes = [(name, x.index) for name, x in data.items() if str(name) in model.parents and hasattr(x, "iloc")]
        for name, index in indexes[1:]:
            if not index.equals(indexes[0][1]):
                raise NoiseIdError(f"{indexes[0][0]} and {name} have different indexes. Align them in a DataFrame.")
        return Unit(model, data) if alone else Arrays(model, data)
    from noiseid.data.frames import wrap_table

    return wrap_table(model, data, names)


def table(model: Model, data: Any, names: list[str] | None = None) -> Arrays:
    rows = wrap(model, data, names)
    if isinstance(rows, Unit):
        raise NoiseIdError("This needs a table: a DataFrame, a path, or a mapping from names to arrays.")
    return rows


def lazy(data: Any) -> bool:
    """Whether it is a Dask DataFrame."""
    return "dask.dataframe" in sys.modules and isinstance(data, sys.modules["dask.dataframe"].DataFrame)
