"""Find a backend by the name of its entry point."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points

from noiseid.model.errors import NoiseIdError, listing, require, suggestion
from noiseid.model.mechanism import Backend


@cache
def find(name: str) -> Backend:
    """The backend that an installed package offers under this name in the group `noiseid.backends`."""
    offered = entry_points(group="noiseid.backends")
    if name not in offered.names:
        raise NoiseIdError(
            f"No backend is called {name!r}: choose {listing(sorted(offered.names), joint='or')}."
            + suggestion(name, offered.names)
        )
    if offered[name].module == "noiseid_flows":
        require("nflows.transforms", "flows")
    backend: Backend = offered[name].load()
    return backend
