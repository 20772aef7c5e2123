"""Tables: pandas frames and their rows, other libraries' frames, and files."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from noiseid.data.rows import AbsentColumn, Arrays, Unit, lazy
from noiseid.data.tables import Table
from noiseid.inference.solving import Evidence
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind
from noiseid.model.model import Model
from noiseid.planning.bayes_ball import Observed


@lru_cache(maxsize=16, typed=True)
def _heading(*names: Any) -> pd.Index:
    return pd.Index(names)


class Frame(Arrays):
    def __init__(self, model: Model, frame: pd.DataFrame) -> None:
        super().__init__(model, frame, frame.columns.tolist(), len(frame))
        self.index = frame.index

    def where(self, row: int) -> str:
        return f" in row {self.index[row]}"

    def declared(self, name: str) -> Kind | None:
        dtype = self.raw(name).dtype if name in self.keys and name not in self.twice else None
        if not isinstance(dtype, pd.CategoricalDtype):
            return None
        levels = self.raw(name).cat.remove_unused_categories().cat.categories.tolist()
        return Kind(
            "ordered" if dtype.ordered else "categorical",
            tuple(x if isinstance(x, str) else float(x) for x in levels),
        )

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
        if name not in self.cache:
            return result
        raw = self.raw(name)
        if (
            raw.dtype != float
            and (raw.dtype.kind in "biuf" or values.dtype == object)
            and np.array_equal(values, self.cache[name])
        ):
            return raw.array.copy()
        if isinstance(raw.dtype, pd.CategoricalDtype) and set(result.tolist()) <= set(raw.dtype.categories):
            return pd.Categorical(result, dtype=raw.dtype)
        return result

    def figures(self, columns: Mapping[str, Any]) -> Any:
        if shaped := [name for name, values in columns.items() if values.ndim > 1]:
            raise NoiseIdError(f"{shaped[0]} has a shape, and a table cannot hold it. Give a mapping of arrays.")
        named = super().figures(columns)
        if named and self.rows < 1_000 and all(column.dtype == float for column in named.values()):  # far quicker
            return pd.DataFrame(np.array(list(named.values())).T, self.index, _heading(*named).view(), copy=False)
        return pd.DataFrame(named, self.index, copy=False)


class Foreign(Frame):
    """A frame of any library that narwhals knows, such as polars or pyarrow."""

    def __init__(self, model: Model, frame: Any) -> None:
        Arrays.__init__(self, model, frame, frame.columns, len(frame))
        self.index = pd.RangeIndex(self.rows)

    def raw(self, name: str) -> Any:
        return pd.Series(super().raw(name).to_numpy())

    def figures(self, columns: Mapping[str, Any]) -> Any:
        import narwhals

        listed = {
            name: column.astype(object).where(column.notna(), None).tolist()
            if column.dtype.kind == "O"
            else column.to_numpy()
            for name, column in super().figures(columns).items()
        }
        return narwhals.from_dict(listed, backend=self.source.implementation).to_native()


class File(Frame):
    """Only the columns that are asked for are read."""

    def __init__(self, model: Model, table: Table) -> None:
        self.table = table
        matched = {at for places in table.columns.values() for at in places}
        others = [heading for at, heading in enumerate(table.header) if at not in matched]
        Arrays.__init__(self, model, None, dict.fromkeys([*table.columns, *others]), 0)
        self.index = pd.RangeIndex(0)

    def prefetch(self, names: Collection[str]) -> None:
        if new := [name for name in names if name in self.table.columns and name not in self.held]:
            frame = self.table.read(new)
            self.held |= dict(frame.items())
            self.rows, self.index = len(frame), frame.index

    def raw(self, name: str) -> Any:
        self.prefetch([name])
        return self.held[name]

    def declared(self, name: str) -> Kind | None:
        return None


class Row(Unit):
    """One row of a table, with a table's rules: extra columns are ignored, and a needed one must be there."""

    def __init__(self, model: Model, row: pd.Series) -> None:
        self.header = [str(key) for key in row.index]
        super().__init__(
            model, {k: x for k, x in row.items() if str(k) in model.parents and str(k) not in model.latent}
        )

    def evidence(self, hidden: Collection[str] = ()) -> Evidence:
        unseen = self.model.latent.union(hidden, self.given.keys() - self.values.keys())
        return replace(super().evidence(hidden), observed=Observed(unseen, all_but=True))

    def column(self, name: str) -> Array:
        if name not in self.given:
            raise AbsentColumn.among(name, self.header)
        return super().column(name)


def wrap_table(model: Model, data: Any, names: list[str] | None) -> Unit | Arrays:
    if lazy(data):
        data = data[[name for name in data.columns if str(name) in model.parents]].compute()
    if isinstance(data, pd.DataFrame):
        return Frame(model, data)
    if isinstance(data, pd.Series):
        return Row(model, data)
    if isinstance(data, str | os.PathLike):
        data = Table(data, model.parents, names, model.kinds, model.kinds if model.fits else ())
    if isinstance(data, Table):
        return File(model, data)
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.select(*(name for name in frame.collect_schema() if name in model.parents)).collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise NoiseIdError(
            f"Data must be a DataFrame, a path, a mapping from names to arrays or one unit's dict, "
            f"not {type(data).__name__}."
        )
    return Foreign(model, frame)
