"""Tables: pandas frames and their rows, other libraries' frames, and files."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from noiseid.data.rows import Arrays, Unit
from noiseid.data.tables import Table
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind, some
from noiseid.model.model import Model
from noiseid.planning.bayes_ball import Observed, all_but

FEW_CELLS = 1_000
"""Below this, pandas takes longer over a column's Series than over a whole frame's values."""


class Indexed(Arrays):
    """Columns that are pandas Series, and share an index."""

    index: pd.Index

    @property
    def count(self) -> int:
        return len(self.index)

    def where(self, row: int) -> str:
        return f" in row {self.index[row]}"

    def declared(self, name: str) -> Kind | None:
        if name not in self.keys or name in self.repeated or not isinstance(self.raw(name).dtype, pd.CategoricalDtype):
            return None
        used = self.raw(name).cat.remove_unused_categories().cat
        levels = tuple(level if isinstance(level, str) else float(level) for level in used.categories.tolist())
        return Kind("ordered" if used.ordered else "categorical", levels)

    def setting(self, name: str, values: Any) -> Array:
        if isinstance(values, pd.Series) and not values.index.equals(self.index):
            if not values.index.is_unique or not self.index.isin(values.index).all():
                raise NoiseIdError(
                    f"The Series for {name} aligns by index, so it needs each row's label exactly once. "
                    "To align by position, give an array."
                )
            values = values.reindex(self.index)
        return super().setting(name, values)

    def present(self, values: Array, name: str) -> Any:
        return pd.Series(values, self.index, name=self.keys.get(name, name))

    def restored(self, name: str, values: Array) -> Any:
        result = super().restored(name, values)
        if name not in self.converted:
            return result
        factual, _ = self.converted[name]
        if values.shape == factual.shape and not some(values != factual):
            raw = self.raw(name)
            if raw.dtype != float and (raw.dtype.kind in "biuf" or values.dtype == object):
                return raw.array.copy()
        if self.model.kind(name).discrete or values.dtype == object:
            dtype = self.raw(name).dtype
            if isinstance(dtype, pd.CategoricalDtype) and set(result.tolist()) <= set(dtype.categories):
                return pd.Categorical(result, dtype=dtype)
        return result

    def figures(self, columns: Mapping[str, Any]) -> Any:
        if shaped := [name for name, values in columns.items() if values.ndim > 1]:
            raise NoiseIdError(f"{shaped[0]} has a shape, and a table cannot hold it. Give a mapping of arrays.")
        named = {self.keys.get(name, name): values for name, values in columns.items()}
        if named and self.count < FEW_CELLS and all(column.dtype == float for column in named.values()):
            return pd.DataFrame(np.array(list(named.values())).T, self.index, _heading(*named).view(), copy=False)
        return pd.DataFrame(named, self.index, copy=False)


@lru_cache(maxsize=16, typed=True)
def _heading(*names: Any) -> pd.Index:
    return pd.Index(names)


class Frame(Indexed):
    """A pandas DataFrame."""

    def __init__(self, model: Model, frame: pd.DataFrame) -> None:
        keys = frame.columns.tolist()
        super().__init__(model, frame, keys)
        self.index = frame.index
        self._numbers: dict[str, Array] = {}
        if len(keys) * len(self.index) < FEW_CELLS:
            matrix = frame.to_numpy()
            if matrix.dtype == float:
                self._numbers = dict(zip(map(str, keys), matrix.T, strict=True))

    def _values(self, name: str) -> Any:
        kind = self.model.known_kind(name)
        # As a float, a whole number would no longer be spelt as the label that it stands for.
        return self._numbers[name] if self._numbers and kind and not kind.labelled else self.raw(name)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_numbers": {}}


class Foreign(Indexed):
    """A frame of any library that narwhals knows, such as polars or pyarrow."""

    def __init__(self, model: Model, frame: Any) -> None:
        super().__init__(model, frame, frame.columns)
        self.index = pd.RangeIndex(len(frame))
        self.library = frame.implementation

    def raw(self, name: str) -> Any:
        if name not in self.held:
            self.held[name] = pd.Series(self.source[self.keys[name]].to_numpy())
        return self.held[name]

    def figures(self, columns: Mapping[str, Any]) -> Any:
        import narwhals

        listed = {}
        for name, column in super().figures(columns).items():
            if column.dtype.kind == "O":
                listed[name] = column.astype(object).where(column.notna(), None).tolist()
            else:
                listed[name] = column.to_numpy()
        return narwhals.from_dict(listed, backend=self.library).to_native()


class File(Indexed):
    """Only the columns that are asked for are read."""

    source: Table

    def __init__(self, model: Model, table: Table) -> None:
        matched = {at for places in table.columns.values() for at in places}
        others = [heading for at, heading in enumerate(table.header) if at not in matched]
        super().__init__(model, table, dict.fromkeys([*table.columns, *others]))
        self.variables = table.columns.keys() & self.keys.keys()

    @cached_property
    def index(self) -> pd.Index:
        """Only reading a column tells how many rows there are."""
        if not self.held:
            self.load(list(self.source.columns)[:1])
        return pd.RangeIndex(max(map(len, self.held.values()), default=0))

    def load(self, names: Collection[str]) -> None:
        if new := [name for name in names if name in self.variables and name not in self.held]:
            self.held |= dict(self.source.read(new).items())

    def raw(self, name: str) -> Any:
        self.load([name])
        return self.held[name]

    def declared(self, name: str) -> Kind | None:
        return None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "variables": set(state["held"]), "index": self.index}


class Row(Unit):
    """One row of a table, with a table's rules: extra columns are ignored, and a needed one must be there."""

    def __init__(self, model: Model, row: pd.Series) -> None:
        observable = {key: x for key, x in row.items() if str(key) in model.parents and str(key) not in model.latent}
        super().__init__(model, observable)
        self.keys = {str(key): key if isinstance(key, int) else str(key) for key in row.index}

    def observed(self, hidden: Collection[str] = ()) -> Observed:
        blanks = self.given.keys() - self.unit.keys()
        return all_but(self.model, blanks.union(hidden))

    def read(self, name: str) -> tuple[Array, None]:
        if name not in self.given:
            raise self.absent(name)
        return super().read(name)
