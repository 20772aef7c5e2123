"""Evidence that the stated mechanisms rule out, wherever in the model it lies. An answer reads only its plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import networkx as nx
import numpy as np

from noiseid.inference.batch import Batch
from noiseid.inference.engine import Enumeration
from noiseid.inference.gaussian import condition
from noiseid.inference.noises import MAX_PARTICLES
from noiseid.inference.solving import STATES
from noiseid.model.errors import Impossible
from noiseid.model.kind import Array, Columns, blank, take
from noiseid.model.model import Model
from noiseid.planning.network import abducting


def contradictions(model: Model, columns: Columns, rows: int, where: Callable[[int], str]) -> Iterator[str]:
    """The first impossible row for each group of mechanisms that a shared noise or a hidden variable joins."""
    stated = model.mechanisms.keys() - model.fits.keys()
    gaps = {name: blank(columns[name]) if name in columns else np.ones(rows, bool) for name in model.parents}
    links = nx.Graph()
    for name in model.ordered(stated):
        nx.add_star(links, [name, *model.noises(name), *(p for p in model.parents[name] if gaps[p].any())])
    for group in nx.connected_components(links):
        members = model.ordered(group & stated)
        read = sorted({*members, *(parent for name in members for parent in model.parents[name])})
        patterns, which = np.unique(np.column_stack([gaps[name] for name in read]), axis=0, return_inverse=True)
        try:
            for number, pattern in enumerate(patterns):
                seen = {name: columns[name] for name, hidden in zip(read, pattern, strict=True) if not hidden}
                _abduct_all(model, members, seen, np.flatnonzero(which == number), where)
        except Impossible as error:
            yield str(error)


def _abduct_all(model: Model, members: list[str], seen: Columns, ids: Array, where: Callable[[int], str]) -> None:
    network = abducting(model, members, set(seen))
    step = MAX_PARTICLES // STATES["table"]
    for start in range(0, len(ids) if network.nodes else 0, step):
        rows = ids[start : start + step]
        batch = Batch(model, network, rows, take(seen, rows), False, where)
        engine = Enumeration(batch, MAX_PARTICLES // len(rows))
        engine.run()
        if engine.left.any():
            condition(batch[engine.left])
