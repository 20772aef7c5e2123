"""A column of any type as the engine's floats or labels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from noiseid.data.cells import Cells
from noiseid.inference.batch import Where
from noiseid.inference.caveats import Refusal
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind, some
from noiseid.symbolic.language import unknown_level


def convert(name: str, raw: Any, kind: Kind | None, where: Where, forgiving: bool) -> tuple[Array, Refusal | None]:
    """The column, with a blank for each value that the variable cannot take; and those rows with their error.

    Text is read as it is in a file. Text among numbers is such a value if `forgiving`, and otherwise refused.
    """
    values = _array(raw)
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
        categorical = isinstance(getattr(raw, "dtype", None), pd.CategoricalDtype)
        column = _parse(name, values.astype(object, copy=False), kind, categorical, forgiving)

    if kind and kind.levels and (kind.labelled or kind.type == "categorical"):
        misfits = _unknown_levels(name, column, kind, where)
    else:
        misfits = _infinities(name, column, where, forgiving)
    if misfits:
        column = column.copy()
        column[misfits.rows] = np.nan
    return column, misfits


def _array(raw: Any) -> Array:
    if type(raw) is np.ndarray and raw.ndim:
        return raw
    if isinstance(raw, pd.Series):
        return np.asarray(raw.to_numpy())
    if np.ma.isMaskedArray(raw):
        raw = np.ma.filled(raw.astype(float if raw.dtype.kind in "biuf" else object), np.nan)
    mixed = isinstance(raw, list) and np.ndim(raw) == 1  # numpy would turn a number beside a label into text
    return np.atleast_1d(np.asarray(raw, object if mixed else None))


def _unknown_levels(name: str, column: Array, kind: Kind, where: Where) -> Refusal | None:
    unknown = [value for value in set(column.tolist()).difference(kind.levels) if value == value]
    if not unknown:
        return None
    rows = np.flatnonzero(np.isin(column, np.array(unknown, column.dtype)))
    return Refusal(NoiseIdError(f"{unknown_level(name, column[rows[0]], kind)} It is{where(rows[0])}."), rows)


def _infinities(name: str, column: Array, where: Where, forgiving: bool) -> Refusal | None:
    if column.dtype != float or not some(np.isinf(column)):
        return None
    rows = np.flatnonzero(np.isinf(column))
    what = "infinite or no number" if forgiving else "infinite"
    return Refusal(NoiseIdError(f"{name} is {what}{where(rows[0])}. Correct it, or leave it blank."), rows)


def _parse(name: str, values: Array, kind: Kind | None, categorical: bool, forgiving: bool) -> Array:
    """Each distinct value is looked at once. A blank's code is -1, so its entry goes last."""
    codes, distinct = pd.factorize(values)
    words = [value for value in distinct if isinstance(value, str)]
    if not words and not (kind and kind.labelled):
        try:
            return np.asarray(np.append(distinct.astype(float), np.nan)[codes])
        except (TypeError, ValueError):
            raise NoiseIdError(
                f"{name} holds values such as {distinct[0]!r}, which are neither numbers nor labels."
            ) from None
    labels = set(kind.levels) if kind else set(words if categorical else ())
    if labels.issuperset(distinct):
        return np.asarray(np.append(distinct, np.nan)[codes])
    texts = pd.Series(np.append(distinct.astype(str).astype(object), "")[codes], dtype=object)
    cells = Cells(name, kind, ".", ".", forgiving)
    if cells.labelled is None:
        cells.survey(texts)
    return cells.parse(texts)
