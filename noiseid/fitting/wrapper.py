"""A mechanism that is built around another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism, held, overfits, untied


@dataclass(frozen=True)
class Wrapper(Mechanism):
    """It has the inner mechanism's noise and, unless it says otherwise, its parents, assumption and description."""

    inner: Mechanism

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return self.inner.parents

    @cached_property
    def noises(self) -> Mapping[str, Law | None]:
        return self.inner.noises

    @property
    def assumption(self) -> str:
        return self.inner.assumption

    @cached_property
    def held(self) -> bool:
        return held(self.inner)

    @property
    def overfits(self) -> bool:
        return overfits(self.inner)

    def untied(self) -> Self:
        inner = untied(self.inner)
        return self if inner is self.inner else replace(self, inner=inner)

    def __str__(self) -> str:
        return str(self.inner)
