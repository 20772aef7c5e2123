"""Find what the installed packages offer through their entry points. The core imports none of them."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points
from typing import Protocol

from noiseid.model.errors import NoiseIdError, listing, require, suggestion
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.mechanism import Backend, Mechanism, State, Training


@cache
def find(name: str) -> Backend:
    """The backend that an installed package offers under this name in the group `noiseid.backends`."""
    offered = entry_points(group="noiseid.backends")
    if name not in offered.names:
        raise NoiseIdError(
            f"No backend is called {name!r}: choose {listing(sorted(offered.names), joint='or')}."
            + suggestion(name, offered.names)
        )
    entry = offered[name]
    if entry.dist and entry.dist.name == "noiseid":  # the install command is right only for our own extras
        for extra in entry.extras:
            require(entry.module, extra)
    backend: Backend = entry.load()
    return backend


class Probit(Mechanism, Protocol):
    """An ordered probit: a score plus a standard normal noise, cut into levels."""

    @property
    def kind(self) -> Kind: ...

    @property
    def main_effects(self) -> int:
        """The number of weights in the linear part of the score."""

    def score(self, inputs: Columns, rows: int) -> Array: ...


class Regressions(Protocol):
    """The mechanisms that `ScalarBackend` uses where a backend's continuous one does not apply.

    Each is linear in the parents, unless `flexible` lets the data ask for more.
    """

    def fit_ordered(self, training: Training, flexible: bool, thorough: bool = True) -> Probit:
        """For a binary, ordered or count variable. Unless `thorough`, curves and products are all that is tried."""

    def fit_unordered(self, training: Training, flexible: bool) -> Mechanism:
        """For a categorical variable."""

    def fit_censored(self, training: Training, flexible: bool) -> Mechanism:
        """A location and a scale for a normal noise, cut off at the variable's bounds if it has any."""

    def load(self, state: State) -> Mechanism | None:
        """Rebuild one of these from its state. None if the state is another mechanism's."""


@cache
def find_regressions() -> Regressions:
    """The entry point `standard` in the group `noiseid.regressions`."""
    offered = entry_points(group="noiseid.regressions")
    if "standard" not in offered.names:
        raise NoiseIdError(
            "The installed noiseid lacks its entry point in the group 'noiseid.regressions'. "
            "In the noiseid folder, run: pip install ."
        )
    regressions: Regressions = offered["standard"].load()
    return regressions
