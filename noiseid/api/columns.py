"""A column of any type as the engine's floats or labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from noiseid.files.cells import Cells
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind
from noiseid.symbolic.language import unknown_level


def convert(name: str, raw: Any, kind: Kind | None, where: Callable[[int], str]) -> Array:
    """Refuses a value that the variable cannot take. Text is read as it is in a file."""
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
        return values
    if values.dtype.kind in "biuf" and not (kind and kind.labelled):
        column = values.astype(float, copy=False)
    else:
        column = _parse(
            name,
            values.astype(object, copy=False),
            kind,
            isinstance(getattr(raw, "dtype", None), pd.CategoricalDtype),
        )
    if kind and (kind.labelled or kind.type == "categorical") and kind.levels:
        for value in set(column.tolist()).difference(kind.levels):
            if value == value:
                raise NoiseIdError(f"{unknown_level(name, value, kind)} It is{where(int(np.argmax(column == value)))}.")
    if column.dtype == float and np.isinf(column).any():
        raise NoiseIdError(f"{name} is infinite{where(int(np.isinf(column).argmax()))}. Correct it, or leave it blank.")
    return column


def _parse(name: str, values: Array, kind: Kind | None, labelled: bool) -> Array:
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
        Cells(name, kind, ".", "."),
        pd.Series(np.append(distinct.astype(str).astype(object), "")[codes], dtype=object),
    )
    if cells.labelled is None:
        cells.survey(texts)
    return cells.parse(texts)
