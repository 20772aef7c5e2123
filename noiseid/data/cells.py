"""What a table's cells mean: a number, a label or a blank."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from noiseid.model.errors import NoiseIdError, warn
from noiseid.model.kind import Array, Kind, literal

MISSING = ("", "?", "NA", "N/A", "#N/A", "NaN", "NULL", "None", "<NA>", ".")
"""Blanks among numbers, in any letter case."""
_MISSING_LABELS = ("", "?")
"""Blanks among labels, where NA and None may be levels."""
_MISSING_WORDS = {word.casefold(): math.nan for word in MISSING}
_TRUTH_WORDS = {"true": 1.0, "false": 0.0}
_INFINITE_WORDS = {"inf": math.inf, "-inf": -math.inf}
_WORDS = _MISSING_WORDS | _TRUTH_WORDS | _INFINITE_WORDS
_YES_NO_ROWS = 20
"""True and false are looked for in this many rows of each chunk."""


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{digits})(?:e[-+]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
"""How a number is written under each decimal mark."""
_NUMBER_LIKE = re.compile(r"[-+(]?[$€£¥]? ?\d[\d.,' ]*[-)%€]?")
"""Such as $5, 12% and (300): refused as numbers, but no sign of a column of labels."""


def fold(cell: object) -> str:
    """What two spellings of one name or label have in common.

    >>> fold(" Credit  Amount") == fold("credit amount")
    True
    """
    text = cell if isinstance(cell, str) else literal(cell)
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def readings(cell: object) -> dict[str, float]:
    """The number that a cell holds under each decimal mark that makes it one.

    >>> readings("1,5"), readings("1,500"), readings("many")
    ({',': 1.5}, {'.': 1500.0, ',': 1.5}, {})
    """
    if isinstance(cell, float | np.floating):
        return dict.fromkeys(_NUMBER, float(cell))
    text = fold(cell).replace("\u2212", "-")
    if text in _WORDS:
        return dict.fromkeys(_NUMBER, _WORDS[text])
    numbers = {}
    for mark, pattern in _NUMBER.items():
        if pattern.fullmatch(text):
            ungrouped = re.sub(rf"[^-+\de{mark}]", "", text)
            numbers[mark] = float(ungrouped.replace(",", "."))
    return numbers


def decimal_marks(cells: Iterable[object]) -> set[str]:
    """The decimal marks that some cell proves to be in use."""
    texts = {cell.strip().lower() for cell in cells if isinstance(cell, str)}
    with_point = set(filter(_NUMBER["."].fullmatch, texts))
    with_comma = set(filter(_NUMBER[","].fullmatch, texts))
    marks = set()
    if with_point - with_comma:
        marks.add(".")
    if with_comma - with_point:
        marks.add(",")
    return marks


def _tells_nothing(cell: object) -> bool:
    """Whether the cell, such as NA or inf, could stand among numbers as well as among labels."""
    word = fold(cell)
    return word in _MISSING_WORDS or word in _INFINITE_WORDS


def _looks_like_number(cell: object) -> bool:
    return bool(_NUMBER_LIKE.fullmatch(fold(cell)) or readings(cell))


class Cells:
    """Parses one variable's column. What `survey` settles holds for every chunk, however they are cut.

    `decimal` is the mark that the table is known to use, and `assumed` the one to take where a cell
    such as 1.234 leaves it open. Either may be empty. If `forgiving`, a cell that is no finite number is read
    as infinite, for the caller to leave its row out.
    """

    def __init__(self, name: str, kind: Kind | None, decimal: str, assumed: str, forgiving: bool = False) -> None:
        self.name = name
        self.kind = kind
        self.decimal = decimal
        self.assumed = assumed
        self.forgiving = forgiving
        self.forgave = False
        """Whether any cell has been read so."""
        self.levels = kind.levels if kind else ()
        self.spellings: dict[str, str | float] = {fold(level): level for level in reversed(self.levels)}
        self.labelled: bool | None = None
        """None until the kind or a survey has told."""
        self.yes_no = False
        """Whether true or false has been read as a number."""
        if kind and (kind.levels or kind.type in ("continuous", "count")):
            self.labelled = kind.labelled

    def survey(self, cells: pd.Series) -> None:
        """Decide between numbers and labels, unless all these cells may be blanks."""
        plain = self._plain_numbers(cells)
        if plain is not None and not np.isnan(plain).all():
            self.labelled = False
            return
        counts: Mapping[object, int] = cells.value_counts(sort=False).to_dict()
        filled = Counter({cell: count for cell, count in counts.items() if count and not _tells_nothing(cell)})
        if not filled:
            return
        words = sum(count for cell, count in filled.items() if not _looks_like_number(cell))
        # Without a declared kind, words among as many numbers are slips, to be reported and not to be levels.
        most_slips = 0 if self.kind else filled.total() / 2
        self.labelled = words > most_slips
        if self.labelled:
            for cell, _ in filled.most_common():  # The first spelling that is met is the one that is kept.
                self._label(cell)

    def parse(self, cells: pd.Series) -> Array:
        """The column as `Array` describes it. The index of `cells` numbers the rows for messages."""
        if not self.labelled:
            self.yes_no |= any(fold(cell) in _TRUTH_WORDS for cell in cells.iloc[:_YES_NO_ROWS])
            plain = self._plain_numbers(cells)
            if plain is not None:
                return plain
        read = self._label if self.labelled else self._number
        codes, distinct = pd.factorize(cells)  # In the order of the rows, so the first fault is reported.
        values = np.full(len(distinct) + 1, np.nan, object if self.labelled else float)  # Code -1 is a blank.
        for code, cell in enumerate(distinct.tolist()):
            try:
                values[code] = read(cell)
            except NoiseIdError as error:
                row = cells.index[np.argmax(codes == code)]
                raise NoiseIdError(f"Row {row} has {str(cell)[:60]!r} for {self.name}, {error}") from None
        return np.asarray(values[codes])

    def _plain_numbers(self, cells: pd.Series) -> Array | None:
        """The short cut for a column that is nothing but finite numbers as Python writes them."""
        try:
            if cells.dtype.kind in "biuf":
                values: Array = cells.to_numpy(float, na_value=np.nan)
            elif self.assumed == "." and pd.api.types.is_string_dtype(cells):
                texts = cells.to_numpy(object)
                if "_" in "".join(texts):  # Python reads 1_0 as 10.
                    return None
                values = np.where(cells.isin(MISSING), np.nan, texts).astype(float)
            else:
                return None
        except (ValueError, TypeError):
            return None
        return None if np.isinf(values).any() else values

    def _number(self, cell: object) -> float:
        """A refusal ends the sentence that `parse` begins."""
        options = readings(cell)
        if self.forgiving and (not options or any(map(math.isinf, options.values()))):
            self.forgave = True
            return math.inf
        if not options:
            raise NoiseIdError(
                "which is no plain number. Correct or empty that cell, or, if the column holds labels, "
                f"declare {self.name} categorical."
            )
        value = next(iter(options.values()))
        ambiguous = len(options) > 1 and abs(options["."] - options[","]) > 0  # Two NaNs do not differ.
        if ambiguous:
            value = self._disambiguate(cell, options)
        if math.isinf(value):
            raise NoiseIdError("which is not finite. Correct or empty that cell.")
        return value

    def _disambiguate(self, cell: object, options: Mapping[str, float]) -> float:
        if self.decimal:
            return options[self.decimal]
        if self.assumed and "." in str(cell):
            return options[self.assumed]
        low, high = sorted(options.values(), key=abs)
        raise NoiseIdError(
            f"which may be {high:.0f} or {low:.4f}, and the table's other numbers do not tell. "
            "Write it in one of these ways."
        )

    def _label(self, cell: object) -> str | float:
        text = cell.strip() if isinstance(cell, str) else literal(cell)
        if text in self.levels:
            return text
        key = fold(text)
        if key in _MISSING_LABELS and key not in self.spellings:
            return math.nan
        spelling = self.spellings.setdefault(key, unicodedata.normalize("NFC", text))
        differs_in_case = spelling != text and str(spelling).lower() == text.lower()
        if differs_in_case and not self.levels:
            warn(
                f"In {self.name}, {text!r} is read as {spelling!r}. "
                "If the letter case tells them apart, declare both as levels."
            )
        return spelling
