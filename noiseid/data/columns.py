"""A column of any type as the engine's floats or labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from noiseid.data.cells import Cells
from noiseid.inference.solving import Odd
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind
from noiseid.symbolic.language import unknown_level


def convert(
    name: str, raw: Any, kind: Kind | None, where: Callable[[int], str], forgiving: bool
) -> tuple[Array, Odd | None]:
    """The column, with a blank for each value that the variable cannot take. Text is read as it is in a file.

    Text among numbers is such a value if `forgiving`, and otherwise refused.
    """
    if np.ma.isMaskedArray(raw):
        raw = np.ma.filled(raw.astype(float if raw.dtype.kind in "biuf" else object), np.nan)
    values = np.atleast_1d(
        raw.to_numpy()
        if isinstance(raw, pd.Series)
        else np.asarray(raw, object if isinstance(raw, list) and np.ndim(raw) == 1 else None)
    )
    if values.dtype.kind in "mMc":
        raise NoiseIdError(
            f"{name} holds {values.dtype} values. Turn them into real numbers, such as days since a start."
        )
    if kind and kind.shape != values.shape[1:] and (kind.shape or kind.levels):
        raise NoiseIdError(f"Each value of {name} must have the shape {kind.shape}, and these have {values.shape[1:]}.")
    if values.ndim > 1:
        return values, None
    if values.dtype.kind in "biuf" and not (kind and kind.labelled):
        column = values.astype(float, copy=False)
    else:
        labelled = isinstance(getattr(raw, "dtype", None), pd.CategoricalDtype)
        column = _parse(name, values.astype(object, copy=False), kind, labelled, forgiving)
    closed = kind is not None and bool(kind.levels) and (kind.labelled or kind.type == "categorical")
    if kind and closed:
        unknown = [value for value in set(column.tolist()).difference(kind.levels) if value == value]
        odd = np.flatnonzero(np.isin(column, np.array(unknown, column.dtype)) if unknown else ())
    else:
        odd = np.flatnonzero(np.isinf(column) if column.dtype == float else ())
    if not len(odd):
        return column, None
    if kind and closed:
        message = f"{unknown_level(name, column[odd[0]], kind)} It is{where(odd[0])}."
    else:
        what = "infinite or no number" if forgiving else "infinite"
        message = f"{name} is {what}{where(odd[0])}. Correct it, or leave it blank."
    column = column.copy()
    column[odd] = np.nan
    return column, (NoiseIdError(message), odd)


def _parse(name: str, values: Array, kind: Kind | None, labelled: bool, forgiving: bool) -> Array:
    codes, distinct = pd.factorize(values)
    words = [value for value in distinct if isinstance(value, str)]
    if not words and not (kind and kind.labelled):
        try:
            return np.asarray(np.append(distinct.astype(float), np.nan)[codes])
        except (TypeError, ValueError):
            raise NoiseIdError(
                f"{name} holds values such as {distinct[0]!r}, which are neither numbers nor labels."
            ) from None
    if set(distinct) <= set(kind.levels if kind else words if labelled else ()):
        return np.asarray(np.append(distinct, np.nan)[codes])
    cells, texts = (
        Cells(name, kind, ".", ".", forgiving),
        pd.Series(np.append(distinct.astype(str).astype(object), "")[codes], dtype=object),
    )
    if cells.labelled is None:
        cells.survey(texts)
    return cells.parse(texts)
