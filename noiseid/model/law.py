"""The law of a noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, literal

MAX_ATOMS = 1_000_000


class Family(NamedTuple):
    """What the name of a law stands for."""

    arguments: tuple[str, ...]
    scipy: Callable[..., tuple[Any, ...]]
    """From those arguments to the name and the arguments of scipy's distribution."""
    ends: Callable[..., tuple[Any, Any]] = lambda *arguments: (-math.inf, math.inf)
    """From those arguments to the ends of a continuous law's support."""
    finite: bool = False


def _positive(*arguments: Any) -> tuple[int, float]:
    return 0, math.inf


FAMILIES = {
    "Normal": Family(("mean", "sd"), lambda mean, sd: ("norm", mean, sd)),
    "Uniform": Family(("low", "high"), lambda low, high: ("uniform", low, high - low), lambda low, high: (low, high)),
    "Laplace": Family(("loc", "scale"), lambda loc, scale: ("laplace", loc, scale)),
    "Logistic": Family(("loc", "scale"), lambda loc, scale: ("logistic", loc, scale)),
    "Gumbel": Family(("loc", "scale"), lambda loc, scale: ("gumbel_r", loc, scale)),
    "Gamma": Family(("shape", "scale"), lambda shape, scale: ("gamma", shape, 0, scale), _positive),
    "Exponential": Family(("rate",), lambda rate: ("expon", 0, 1 / rate), _positive),
    "StudentT": Family(("df",), lambda df: ("t", df)),
    "Bernoulli": Family(("p",), lambda p: ("bernoulli", p), finite=True),
    "DiscreteUniform": Family(("low", "high"), lambda low, high: ("randint", low, high + 1), finite=True),
    "Categorical": Family(("{value: p, ...}",), lambda *pairs: (), finite=True),  # `Law.quantile` draws it
}


def scipy_method(family: str, args: Sequence[Any], method: str) -> Callable[..., Any]:
    from scipy import stats  # slow to import, and planning never needs it

    name, *parameters = FAMILIES[family].scipy(*args)
    return lambda *values: getattr(getattr(stats, name), method)(*values, *parameters)


@dataclass(frozen=True)
class Law:
    """A family with its arguments; a noise with a `shape` has independent entries.

    A `Categorical`'s arguments are its (value, probability) pairs. A `ranked` noise is shown to users as
    its rank, uniform on (0, 1), but computed with in this form, which keeps the tails precise.

    >>> print(Law("Normal", (0, 1)))
    Normal(0, 1)
    """

    family: str
    args: tuple[Any, ...]
    shape: tuple[int, ...] = ()
    ranked: bool = False

    @cached_property
    def finite(self) -> bool:
        return FAMILIES[self.family].finite

    @cached_property
    def ends(self) -> tuple[Any, Any]:
        """Of a continuous law's support, as exact as its arguments."""
        return FAMILIES[self.family].ends(*self.args)

    @property
    def normal(self) -> bool:
        """Whether it is that of a single normal number."""
        return self.family == "Normal" and not self.shape

    @cached_property
    def atoms(self) -> dict[Any, Any]:
        """A finite law's possible values, each with its exact probability."""
        pairs = self.args
        if self.family == "Bernoulli":
            pairs = ((0, 1 - self.args[0]), (1, self.args[0]))
        elif self.family == "DiscreteUniform":
            low, high = self.args
            if high - low >= MAX_ATOMS:
                raise NoiseIdError(f"{self} has too many values to enumerate: the limit is {MAX_ATOMS:,}.")
            return dict.fromkeys(range(low, high + 1), 1 / (high - low + 1))
        return {value: p for value, p in pairs if p != 0}

    def call(self, method: str, *values: Array) -> Any:
        """Apply a method of scipy's distribution for this law, such as `cdf`."""
        return scipy_method(self.family, self.floats(self.args), method)(*values)

    def quantile(self, rank: Array) -> Array:
        """Turn uniform draws into draws from this law."""
        if self.family != "Categorical":
            return np.asarray(self.call("ppf", rank))
        labelled = any(isinstance(value, str) for value in self.atoms)
        steps = np.cumsum(self.floats(self.atoms.values()))[:-1]
        return np.array(list(self.atoms), object if labelled else float)[np.searchsorted(steps, rank)]

    def floats(self, numbers: Any) -> list[float]:
        try:
            return [float(number) for number in numbers]
        except TypeError:
            raise NoiseIdError(f"{self} holds a param, and this call needs a number in its place.") from None

    def __str__(self) -> str:
        if self.family == "Categorical":
            return f"Categorical({{{', '.join(f'{literal(value)}: {p}' for value, p in self.args)}}})"
        return f"{self.family}({', '.join(map(str, self.args))})"


STANDARD_NORMAL = Law("Normal", (0, 1))
UNIT_UNIFORM = Law("Uniform", (0, 1))
