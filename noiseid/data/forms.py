"""Data in the forms that users have, as `Rows`. Only a table makes pandas load."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from noiseid.data.rows import Arrays, Rows, Unit
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model

if TYPE_CHECKING:
    import pandas as pd


class DataFrame(Protocol):
    """Of pandas, polars, pyarrow or Dask."""

    @property
    def columns(self) -> Any: ...


Data: TypeAlias = "DataFrame | Mapping[Any, Any] | str | os.PathLike[str]"
"""A table: a frame, a mapping from names to arrays whose first axis is the row, or a file's path."""
Evidence: TypeAlias = "Data | pd.Series"
"""A table, one of its rows, or one unit's dict."""


def wrap(model: Model, data: Evidence, names: list[str] | None = None) -> Rows:
    """`names` heads the columns of a file that has no header."""
    if isinstance(data, Mapping):
        return _mapping(model, data)
    if isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(".npz"):
        from noiseid.data.arrays import read_arrays

        arrays = read_arrays(data)
        return Arrays(model, arrays, arrays)
    return _table(model, data, names)


def table(model: Model, data: Evidence | None, names: list[str] | None = None) -> Arrays:
    rows = wrap(model, data, names)
    if not isinstance(rows, Arrays):
        raise NoiseIdError("This needs a table: a DataFrame, a path, or a mapping from names to arrays.")
    return rows


def lazy(data: object) -> bool:
    """Whether it is a Dask DataFrame."""
    return "dask.dataframe" in sys.modules and isinstance(data, sys.modules["dask.dataframe"].DataFrame)


def _mapping(model: Model, data: Mapping[Any, Any]) -> Rows:
    if all(np.ndim(value) == len(model.kind(str(name)).shape) for name, value in data.items()):
        return Unit(model, data)
    series = [name for name, values in data.items() if str(name) in model.parents and hasattr(values, "iloc")]
    for name in series[1:]:
        if not data[name].index.equals(data[series[0]].index):
            raise NoiseIdError(f"{series[0]} and {name} have different indexes. Align them in a DataFrame.")
    return Arrays(model, data, data)


def _table(model: Model, data: Any, names: list[str] | None) -> Rows:
    import pandas as pd

    from noiseid.data import frames

    if lazy(data):
        data = data[[name for name in data.columns if str(name) in model.parents]].compute()
    if isinstance(data, pd.DataFrame):
        return frames.Frame(model, data)
    if isinstance(data, pd.Series):
        return frames.Row(model, data)

    from noiseid.data.tables import Table

    if isinstance(data, str | os.PathLike):
        data = Table(data, model.parents, names, model.kinds, model.kinds if model.fits else ())
    if isinstance(data, Table):
        return frames.File(model, data)

    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.select(*(name for name in frame.collect_schema() if name in model.parents)).collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise NoiseIdError(
            f"Data must be a DataFrame, a path, a mapping from names to arrays or one unit's dict, "
            f"not {type(data).__name__}."
        )
    return frames.Foreign(model, frame)
