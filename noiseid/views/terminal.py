"""Text for a terminal, in which a user's names and labels stay text."""

from __future__ import annotations

import re
import sys

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""All but the tab and the line break, and those that turn the direction of text."""


def printable(text: object) -> str:
    r"""Spell out the control characters that a terminal would obey.

    >>> print(printable("a\x1b[2J"))
    a\x1b[2J
    """
    return _CONTROLS.sub(lambda control: ascii(control[0]).strip("'"), str(text))


def say(result: object) -> None:
    print(printable(result))


def note(remark: object) -> None:
    print(printable(remark), file=sys.stderr, flush=True)
