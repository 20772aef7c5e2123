"""The law of a noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, literal

MAX_ATOMS = 1_000_000

# For each family: its arguments, and scipy's name and arguments for it.
FAMILIES: dict[str, tuple[tuple[str, ...], Any]] = {
    "Normal": (("mean", "sd"), lambda mean, sd: ("norm", mean, sd)),
    "Uniform": (("low", "high"), lambda low, high: ("uniform", low, high - low)),
    "Laplace": (("loc", "scale"), lambda loc, scale: ("laplace", loc, scale)),
    "Logistic": (("loc", "scale"), lambda loc, scale: ("logistic", loc, scale)),
    "Gumbel": (("loc", "scale"), lambda loc, scale: ("gumbel_r", loc, scale)),
    "Gamma": (("shape", "scale"), lambda shape, scale: ("gamma", shape, 0, scale)),
    "Exponential": (("rate",), lambda rate: ("expon", 0, 1 / rate)),
    "StudentT": (("df",), lambda df: ("t", df)),
    "Bernoulli": (("p",), lambda p: ("bernoulli", p)),
    "DiscreteUniform": (("low", "high"), lambda low, high: ("randint", low, high + 1)),
    "Categorical": (("{value: p, ...}",), None),
}


def scipy_method(family: str, args: Sequence[Any], method: str) -> Callable[..., Any]:
    from scipy import stats  # slow to import, and planning never needs it

    name, *parameters = FAMILIES[family][1](*args)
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

    @property
    def finite(self) -> bool:
        return self.family in ("Bernoulli", "DiscreteUniform", "Categorical")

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
