"""A model against data: its mechanisms, its graph, and whether the rows are possible at all."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from noiseid.api.fitting import without
from noiseid.api.questions import query
from noiseid.api.scm import ModelLike, as_scm
from noiseid.checking.diagnostics import Diagnosis, diagnose, noise_ranks
from noiseid.checking.findings import ALPHA, Check
from noiseid.checking.missing_edges import MOST_EDGES, MissingEdge, missing_edges
from noiseid.data.rows import Arrays, Names, Unit, variables, wrap
from noiseid.fitting.backends import find
from noiseid.fitting.fit import fit_mechanisms
from noiseid.fitting.refits import family
from noiseid.fitting.repeats import originals
from noiseid.inference.possible import contradictions
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind, take
from noiseid.model.mechanism import Backend, Mechanism, Training
from noiseid.model.model import Model, reach
from noiseid.model.projection import project
from noiseid.model.query import Query
from noiseid.planning.bayes_ball import Observed
from noiseid.planning.plan import Plan
from noiseid.symbolic.actions import Interventions
from noiseid.views.progress import progress

FEWEST_ROWS, MOST_ROWS = 30, 10_000
WHOLE_GRAPH = 50
"""Past this many variables, a question limits the search to edges into its targets' ancestors."""


def check(
    model: ModelLike,
    data: Any,
    *,
    do: Interventions = None,
    targets: Names = None,
    hidden: Names = None,
    backend: str | Backend | None = None,
    seed: int = 0,
    names: list[str] | None = None,
) -> Check:
    """Test the mechanisms and the graph against data. A right model fails at most 5% of the time.

    With a question, the mechanisms are those that it needs. `backend` fits those that the model lacks: by
    default the one that fitted the others, or "flows". The data may be the training rows or new ones.

    >>> import noiseid as ni
    >>> rows = ni.SCM.parse("X := Normal(0, 1); W := Normal(X, 1); Y := Normal(X + W, 1)").sample(500, seed=0)
    >>> ni.check("X -> W -> Y", rows, backend="linear").missing_edges
    [('X', 'Y')]
    """
    whole = as_scm(model).model
    require_numbers(whole)
    rows, unseen = wrap(whole, data, names), frozenset(variables(whole, hidden, "hide"))
    whole = replace(whole, latent=whole.latent | (unseen - rows.keys.keys()))
    observable = project(whole).model
    asked = None if do is None and targets is None else query(observable, do, targets)
    needed = set(whole.mechanisms or (name for name, parents in observable.parents.items() if parents))
    needed = set(_plan(observable, asked, unseen).mechanisms if asked else needed) - whole.latent
    columns, notes = _columns(whole, rows, {each for name in needed for each in (name, *observable.parents[name])})
    impossible = list(contradictions(whole, columns, rows.rows, rows.evidence().where))
    if rows.rows < FEWEST_ROWS:
        if not rows.rows or whole.mechanisms.keys() <= whole.fits.keys():
            raise NoiseIdError(f"A check takes at least {FEWEST_ROWS} rows, and the data have {rows.rows}.")
        return Check(rows.rows, {}, [], 0, impossible, [f"Statistical tests take {FEWEST_ROWS} rows: none was run."])
    chosen = np.unique(originals(columns, {name: whole.kind(name) for name in columns}))
    if len(chosen) < rows.rows:
        notes.append(f"The rows are copies of {len(chosen):,}, and the statistical tests count each of those once.")
    if len(chosen) > MOST_ROWS:
        notes.append(f"The statistical tests read a random {MOST_ROWS:,} of the rows.")
        chosen = np.random.default_rng(seed).choice(chosen, MOST_ROWS, replace=False)
    columns = take(columns, chosen)
    if isinstance(rows, Arrays):
        stated = {name: kind for name in columns if (kind := rows.declared(name))}
        whole = replace(whole, kinds={**stated, **whole.kinds})
    with progress() as show:
        return _Inspection(whole, columns, backend, seed, notes, show).run(needed, asked, rows.rows, impossible)


def require_numbers(model: Model) -> None:
    if model.params:
        raise NoiseIdError(f"This needs numbers in the place of the params {listing(sorted(model.params))}.")


def _plan(model: Model, asked: Query, hidden: Collection[str] = ()) -> Plan:
    return Plan(model, asked, Observed(model.latent.union(hidden), all_but=True))


def _columns(model: Model, rows: Unit | Arrays, required: Collection[str]) -> tuple[dict[str, Array], list[str]]:
    """All that can be read. Only a column that a checked mechanism needs has to be."""
    wanted, columns = [name for name in model.parents if name not in model.latent], {}
    if isinstance(rows, Arrays):
        rows.prefetch([name for name in wanted if name in required])
    for name in wanted:
        try:
            columns[name] = rows.column(name)
        except NoiseIdError:
            if name in required:
                raise
    lacking = [name for name in wanted if name not in columns]
    return columns, [f"Taken as unobserved, for want of a readable column: {listing(lacking)}."] * bool(lacking)


def _as_seen(kind: Kind, column: Array) -> Kind:
    """Without the levels that no row has, of which a fit would warn."""
    seen = set(column.tolist()) if kind.levels else ()
    return replace(kind, levels=tuple(level for level in kind.levels if level in seen))


class _Inspection:
    """One run of the statistical tests, which keeps the mechanisms that it has fitted."""

    def __init__(
        self,
        model: Model,
        columns: Columns,
        backend: str | Backend | None,
        seed: int,
        notes: list[str],
        show: Callable[[str, float], None],
    ) -> None:
        self.model, self.columns, self.seed, self.notes, self.show = model, columns, seed, notes, show
        self.backend = backend or next((fit.backend for fit in model.fits.values()), "flows")
        kinds = {name: _as_seen(kind, columns[name]) for name, kind in model.kinds.items() if name in columns}
        unseen = frozenset(model.parents.keys() - columns.keys())
        projection = project(replace(without(model, model.mechanisms), latent=unseen, kinds=kinds))
        self.bare, self.siblings = projection.model, defaultdict[str, list[str]](list)
        for a, b in projection.confounded:
            self.siblings[a].append(b)
            self.siblings[b].append(a)
        self.fitted: dict[tuple[str, tuple[str, ...]], Mechanism] = {}
        self.sound: dict[tuple[str, tuple[str, ...]], Array] = {}
        """The noise ranks under the mechanisms that show no fault."""

    def run(self, needed: set[str], asked: Query | None, rows: int, impossible: list[str]) -> Check:
        bare, diagnoses = self.bare, dict[str, Diagnosis]()
        children = set(self.columns)
        if asked and len(children) > WHOLE_GRAPH:
            children &= reach([*asked.targets, *needed], bare.parents.__getitem__)
            self.notes.append(f"Only edges into the {len(children):,} targets and their ancestors were sought.")
        below = bare.children.__getitem__
        if tangled := {n for n in children if not reach(self.siblings[n], below).isdisjoint(bare.parents[n])}:
            self.notes.append(f"Not tested, being confounded with an ancestor: {listing(bare.ordered(tangled))}.")
        for done, name in enumerate(bare.ordered(needed - tangled)):
            self.show(f"Checking {name}", done / len(needed))
            if diagnosis := self.diagnose(name):
                diagnoses[name] = diagnosis
        report = Check(rows, diagnoses, [], 0, impossible, self.notes)
        faulty = {finding.variable for finding in report.findings}
        for name, diagnosis in diagnoses.items():
            if diagnosis.ranks is not None and (name not in faulty or name not in self.model.mechanisms):
                self.sound[name, bare.parents[name]] = diagnosis.ranks
        order = bare.ordered(children - tangled)
        edges, pairs = missing_edges(bare.graph, self.siblings, order, self.columns, self, ALPHA / 2)
        if len(edges) == MOST_EDGES:
            self.notes.append(f"The search stops at {MOST_EDGES} edges. Mend these, and check again.")
        if not diagnoses and not pairs and self.model.mechanisms.keys() <= self.model.fits.keys():
            raise NoiseIdError(" ".join(["Nothing in this model can be tested on these data.", *self.notes]))
        return replace(report, edges=[self.judged(edge, asked) for edge in edges], pairs=pairs)

    def family(self, name: str, parents: tuple[str, ...]) -> tuple[Training, Array]:
        return family(self.model, name, parents, self.columns, zlib.crc32(f"{self.seed} {name}".encode()))

    def fit(self, name: str, parents: tuple[str, ...]) -> Mechanism:
        if (name, parents) not in self.fitted:
            model = fit_mechanisms(self.bare, self.columns, {name: parents}, self.backend, seed=self.seed)
            self.fitted[name, parents] = model.mechanisms[name]
        return self.fitted[name, parents]

    def fitter(self, name: str) -> Backend:
        """The backend that fitted the variable, or would."""
        fit, given = self.model.fits.get(name), self.backend
        if isinstance(given, str):
            return find(fit.backend if fit else given)
        return given

    def diagnose(self, name: str) -> Diagnosis | None:
        mechanism, fit = self.model.mechanisms.get(name), self.model.fits.get(name)
        if mechanism and (unseen := sorted(set(mechanism.parents) - self.columns.keys())):
            self.notes.append(f"The mechanism of {name} was not tested, since it reads the hidden {listing(unseen)}.")
            return None
        data, _ = self.family(name, self.bare.parents[name])
        if len(data.values) < FEWEST_ROWS:
            self.notes.append(f"{name} was not tested: only {len(data.values)} rows have it and its parents.")
            return None
        if mechanism and not fit:
            return diagnose(mechanism, data, None, np.inf)
        mechanism = mechanism or self.fit(name, self.bare.parents[name])
        return diagnose(mechanism, data, self.fitter(name), fit.rows if fit else len(data.values))

    def ranks(self, name: str, parents: tuple[str, ...]) -> Array:
        """From the model's own mechanism if that is sound, and otherwise from one fitted for the purpose."""
        self.show(f"Seeking edges into {name}", self.bare.depth[name] / (1 + max(self.bare.depth.values())))
        if not parents and self.columns[name].ndim == 1:  # it is its own noise
            return self.columns[name]
        if (name, parents) in self.sound:
            return self.figure(name, parents, lambda _: self.sound[name, parents])
        return self.figure(name, parents, lambda data: noise_ranks(self.fit(name, parents), data, rounded=True))

    def log_probs(self, name: str, parents: tuple[str, ...]) -> Array:
        return self.figure(name, parents, lambda data: self.fit(name, parents).log_prob(data.values, data.parents))

    def figure(self, name: str, parents: tuple[str, ...], work: Callable[[Training], Array | None]) -> Array:
        result = np.full(len(self.columns[name]), np.nan)
        if (name, parents) not in self.sound and isinstance(self.backend, str):
            find(self.backend)  # a missing extra is a refusal, and no reason to skip a variable
        try:
            data, rows = self.family(name, parents)
            if len(data.values) < FEWEST_ROWS or any(kind.shape for kind in data.kinds.values()):
                raise NoiseIdError(f"That takes {FEWEST_ROWS} complete rows, and no arrays.")
            result[rows] = work(data)
        except NoiseIdError as error:
            self.notes += {f"Edges into {name} were not all sought. {error}"}.difference(self.notes)
        return result

    def judged(self, edge: MissingEdge, asked: Query | None) -> MissingEdge:
        """With whether the edge, or its reverse, would change the plan: by entering a mechanism that it then needs."""
        if asked is None:
            return edge

        def changes(parent: str, child: str) -> bool:
            wider = replace(self.bare, parents={**self.bare.parents, child: (*self.bare.parents[child], parent)})
            return child in _plan(wider, asked).mechanisms

        reverse = changes(edge.child, edge.parent) if edge.reversible else None
        return replace(edge, changes_plan=changes(edge.parent, edge.child), reverse_changes_plan=reverse)
