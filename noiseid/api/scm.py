"""The structural causal model that users hold."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from noiseid.api.effects import Effects
from noiseid.data.rows import Unit, wrap
from noiseid.inference.caveats import Caveats
from noiseid.inference.solving import Evidence, batch, check_mechanisms
from noiseid.model.errors import NoiseIdError, whole
from noiseid.model.kind import Array, Kind
from noiseid.model.mechanism import Mechanism
from noiseid.model.model import Model
from noiseid.planning.bayes_ball import Observed
from noiseid.planning.plan import Plan
from noiseid.symbolic import language
from noiseid.symbolic.actions import Interventions

ModelLike: TypeAlias = (
    "SCM | Model | nx.DiGraph | Iterable[tuple[Any, Any]] | Mapping[Any, Any] | str | os.PathLike[str]"
)
MAX_SAMPLE = 100_000_000


class SCM(Effects):
    """An immutable causal graph, with whichever mechanisms are known.

    Build it from a graph, an edge list, a path, a model's text, or a mapping from variables to sympy
    expressions; `laws` then gives the noises' laws as text, and `params` names the symbolic constants.

    >>> import sympy
    >>> x, e_x, e_y = sympy.symbols("X e_X e_Y")
    >>> print(SCM({"X": e_x, "Y": x**2 + e_y}, laws={"e_Y": "Normal(0, 1)"}))
    X := e_X
    Y := X**2 + e_Y
    e_Y ~ Normal(0, 1)
    """

    def __init__(self, model: ModelLike, laws: Mapping[Any, str] | None = None, params: Iterable[Any] = ()) -> None:
        if isinstance(model, SCM | Model):
            self.model = model if isinstance(model, Model) else model.model
        elif isinstance(model, str | os.PathLike):
            from noiseid.files.models import read_model

            self.model = read_model(model)
        elif isinstance(model, Mapping):
            self.model = language.assemble(model, laws or {}, params)
        elif isinstance(model, nx.Graph):
            self.model = Model.from_graph(model)
        else:
            edges = list(model) if isinstance(model, Iterable) else [None]
            if not edges or not all(isinstance(edge, tuple | list) and len(edge) == 2 for edge in edges):
                raise NoiseIdError("A model is an SCM, an nx.DiGraph, a list of (cause, effect) pairs, or a path.")
            self.model = Model.from_graph(nx.DiGraph(edges))

    @classmethod
    def parse(cls, text: str) -> SCM:
        """Read the model language. `str(scm)` parses back."""
        return cls(language.parse(text))

    @property
    def graph(self) -> nx.DiGraph:
        """Frozen, with the node attribute `latent` and the graph attribute `confounded`."""
        return self.model.graph

    @property
    def mechanisms(self) -> Mapping[str, Mechanism]:
        return MappingProxyType(self.model.mechanisms)

    @property
    def kinds(self) -> Mapping[str, Kind]:
        """Those that were declared or told from data."""
        return MappingProxyType(self.model.kinds)

    def sample(self, n: int, do: Interventions = None, seed: int | None = None) -> Any:
        """Draw new units, as a DataFrame; as a dict of arrays if a variable has a shape."""
        import pandas as pd  # slow to import

        from noiseid.data.frames import Frame
        from noiseid.inference import population

        n, seed = whole("n", n, 1, MAX_SAMPLE), None if seed is None else whole("seed", seed, 0)
        model = self.projection.model
        data = Frame(model, pd.DataFrame(index=range(n)))
        shown = [name for name in model.parents if name not in model.latent]
        plan = Plan(model, self._query(data, {} if do is None else do, shown), Observed(frozenset()))
        nothing = Evidence(n, plan.observed, data.column, None, data.where)
        check_mechanisms([(plan, np.arange(1))])
        self.projection.check_joint(plan.mechanisms, plan.observed)
        columns = population.draw(batch(plan, nothing, np.arange(n)), seed)
        return dict(columns) if any(model.kind(name).shape for name in shown) else data.answer(columns)

    def log_prob(self, data: Any) -> Any:
        """For each mechanism, the log-density of its variable given the parents; of an atom, the log-probability."""
        from noiseid.inference.population import log_probs

        return self._each(log_probs, self.projection.model, data)

    def abduct(self, data: Any) -> Any:
        """Each mechanism's noise, under its variable's name. It is blank where no single value fits.

        A unit whose fitted measurement is tied with others gets the middle of its tie.
        """
        from noiseid.inference.population import noises

        return self._each(noises, self._untied.model, data)

    def _each(self, figure: Callable[..., Array], model: Model, data: Any) -> Any:
        names = [
            name
            for name in model.parents
            if name in model.mechanisms and model.latent.isdisjoint([name, *model.parents[name]])
        ]
        rows = wrap(model, data)
        used = {each for name in names for each in (name, *model.parents[name])}
        if not isinstance(rows, Unit):
            rows.prefetch(used)
        evidence = rows.evidence()
        figures = {name: figure(model, name, evidence.column) for name in names}
        Caveats(rows.rows, refusals=list(filter(None, map(evidence.odd, sorted(used))))).announce_blanks()
        return rows.figures(figures)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained `.nid` file; or, by the extension, `.scm`, `.dot` or `.dagitty` text."""
        from noiseid.files.models import write_model

        write_model(self.model, path)

    def __repr__(self) -> str:
        return language.write(self.model)

    def _repr_latex_(self) -> str | None:
        from noiseid.views.latex import MOST_LINES, latex

        return f"$${latex(self.model)}$$" if len(self.model.parents) <= MOST_LINES else None


def read(path: str | os.PathLike[str]) -> SCM:
    """The SCM in any supported file, or in a graph's text. A graph is an SCM with no mechanisms."""
    return SCM(path)


def as_scm(model: ModelLike) -> SCM:
    return model if isinstance(model, SCM) else SCM(model)
