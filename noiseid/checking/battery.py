"""One run of the battery of statistical tests, on a model's mechanisms and its graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from noiseid.checking.diagnostics import Diagnosis, diagnose, noise_ranks
from noiseid.checking.findings import ALPHA, Check
from noiseid.checking.missing_edges import MOST_EDGES, MissingEdge, missing_edges
from noiseid.fitting.backends import find
from noiseid.fitting.fit import fit_mechanisms
from noiseid.fitting.refits import family
from noiseid.fitting.trainings import variable_seed
from noiseid.model.confounding import project
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.mechanism import Backend, Mechanism, Training
from noiseid.model.model import Model, reach
from noiseid.model.query import Query
from noiseid.planning.bayes_ball import all_but
from noiseid.planning.requisites import Requisites

FEWEST_TO_TEST = 30
WHOLE_GRAPH = 50
"""Past this many variables, a question limits the search to edges into its targets' ancestors."""

Parents = tuple[str, ...]


class Battery:
    """It keeps the mechanisms that it has fitted, and adds to the notes."""

    def __init__(
        self,
        model: Model,
        columns: Columns,
        backend: str | Backend | None,
        seed: int,
        notes: list[str],
        show: Callable[[str, float], None],
    ) -> None:
        self.model = model
        self.columns = columns
        self.backend = backend or next((fit.backend for fit in model.fits.values()), "flows")
        self.seed = seed
        self.notes = notes
        self.show = show
        kinds = {name: _as_seen(kind, columns[name]) for name, kind in model.kinds.items() if name in columns}
        unseen = frozenset(model.parents.keys() - columns.keys())
        projection = project(replace(model.without(model.mechanisms), latent=unseen, kinds=kinds))
        self.bare = projection.model
        """The graph of the variables that have columns."""
        self.siblings: dict[str, list[str]] = defaultdict(list)
        for a, b in projection.confounded:
            self.siblings[a].append(b)
            self.siblings[b].append(a)
        self.fitted: dict[tuple[str, Parents], Mechanism] = {}
        self.sound: dict[tuple[str, Parents], Array] = {}
        """The noise ranks under the mechanisms that show no fault."""

    def run(self, needed: set[str], asked: Query | None, rows: int, impossible: list[str]) -> Check:
        bare = self.bare
        children = self._children(needed, asked)
        tangled = self._tangled(children)
        diagnoses = {}
        for done, name in enumerate(bare.ordered(needed - tangled)):
            self.show(f"Checking {name}", done / len(needed))
            if diagnosis := self._diagnose(name):
                diagnoses[name] = diagnosis
        report = Check(rows, diagnoses, [], 0, impossible, self.notes)

        faulty = {finding.variable for finding in report.findings} & self.model.mechanisms.keys()
        for name, diagnosis in diagnoses.items():
            if diagnosis.ranks is not None and name not in faulty:
                self.sound[name, bare.parents[name]] = diagnosis.ranks
        order = bare.ordered(children - tangled)
        edges, pairs = missing_edges(bare.graph, self.siblings, order, self.columns, self, ALPHA / 2)
        if len(edges) == MOST_EDGES:
            self.notes.append(f"The search stops at {MOST_EDGES} edges. Mend these, and check again.")
        if not diagnoses and not pairs and not self.model.stated:
            raise NoiseIdError(" ".join(["Nothing in this model can be tested on these data.", *self.notes]))
        if asked:
            edges = [self._judged(edge, asked) for edge in edges]
        return replace(report, edges=edges, pairs=pairs)

    def _children(self, needed: set[str], asked: Query | None) -> set[str]:
        """The variables into which edges are sought."""
        children = set(self.columns)
        if asked and len(children) > WHOLE_GRAPH:
            children &= reach([*asked.targets, *needed], self.bare.parents.__getitem__)
            self.notes.append(f"Only edges into the {len(children):,} targets and their ancestors were sought.")
        return children

    def _tangled(self, names: set[str]) -> set[str]:
        """Those whose noise depends on their parents, by a confounder."""
        bare = self.bare
        tangled = set()
        for name in names:
            if not reach(self.siblings[name], bare.children.__getitem__).isdisjoint(bare.parents[name]):
                tangled.add(name)
        if tangled:
            self.notes.append(f"Not tested, being confounded with an ancestor: {listing(bare.ordered(tangled))}.")
        return tangled

    def _family(self, name: str, parents: Parents) -> tuple[Training, Array]:
        return family(self.model, name, parents, self.columns, variable_seed(self.seed, name))

    def _fit(self, name: str, parents: Parents) -> Mechanism:
        if (name, parents) not in self.fitted:
            model = fit_mechanisms(self.bare, self.columns, {name: parents}, self.backend, seed=self.seed)
            self.fitted[name, parents] = model.mechanisms[name]
        return self.fitted[name, parents]

    def _backend(self, name: str) -> Backend:
        """The one that fitted the variable, or would."""
        if not isinstance(self.backend, str):
            return self.backend
        return find(self.model.fits[name].backend if name in self.model.fits else self.backend)

    def _diagnose(self, name: str) -> Diagnosis | None:
        mechanism = self.model.mechanisms.get(name)
        if mechanism and (unseen := sorted(set(mechanism.parents) - self.columns.keys())):
            self.notes.append(f"The mechanism of {name} was not tested, since it reads the hidden {listing(unseen)}.")
            return None
        data, _ = self._family(name, self.bare.parents[name])
        if len(data.values) < FEWEST_TO_TEST:
            self.notes.append(f"{name} was not tested: only {len(data.values)} rows have it and its parents.")
            return None
        if mechanism is None:
            return diagnose(self._fit(name, self.bare.parents[name]), data, self._backend(name), len(data.values))
        if name in self.model.stated:
            return diagnose(mechanism, data, None, np.inf)
        return diagnose(mechanism, data, self._backend(name), self.model.fits[name].rows)

    # What the search for edges asks

    def ranks(self, name: str, parents: Parents) -> Array:
        """From the model's own mechanism if that is sound, and otherwise from one fitted for the purpose."""
        self.show(f"Seeking edges into {name}", self.bare.depth[name] / (1 + max(self.bare.depth.values())))
        if not parents and self.columns[name].ndim == 1:  # it is its own noise
            return self.columns[name]
        if (name, parents) in self.sound:
            return self._figure(name, parents, lambda _: self.sound[name, parents])
        return self._figure(name, parents, lambda data: noise_ranks(self._fit(name, parents), data, rounded=True))

    def log_probs(self, name: str, parents: Parents) -> Array:
        return self._figure(name, parents, lambda data: self._fit(name, parents).log_prob(data.values, data.parents))

    def _figure(self, name: str, parents: Parents, work: Callable[[Training], Array | None]) -> Array:
        """The work's result in the rows that are complete. If it is refused, a note says why."""
        result = np.full(len(self.columns[name]), np.nan)
        if (name, parents) not in self.sound and isinstance(self.backend, str):
            find(self.backend)  # a missing extra is a refusal, and no reason to skip a variable
        try:
            data, rows = self._family(name, parents)
            if len(data.values) < FEWEST_TO_TEST or any(kind.shape for kind in data.kinds.values()):
                self._skip(name, f"That takes {FEWEST_TO_TEST} complete rows, and no arrays.")
            else:
                result[rows] = work(data)
        except NoiseIdError as error:
            self._skip(name, str(error))
        return result

    def _skip(self, name: str, why: str) -> None:
        note = f"Edges into {name} were not all sought. {why}"
        if note not in self.notes:
            self.notes.append(note)

    def _judged(self, edge: MissingEdge, asked: Query) -> MissingEdge:
        """With whether the edge, or its reverse, would change the plan: by entering a mechanism that it then needs."""

        def changes(parent: str, child: str) -> bool:
            wider = replace(self.bare, parents={**self.bare.parents, child: (*self.bare.parents[child], parent)})
            return child in Requisites(wider, asked, all_but(wider)).mechanisms

        reverse = changes(edge.child, edge.parent) if edge.reversible else None
        return replace(edge, changes_plan=changes(edge.parent, edge.child), reverse_changes_plan=reverse)


def _as_seen(kind: Kind, column: Array) -> Kind:
    """Without the levels that no row has, of which a fit would warn."""
    seen = set(column.tolist()) if kind.levels else set()
    return replace(kind, levels=tuple(level for level in kind.levels if level in seen))
