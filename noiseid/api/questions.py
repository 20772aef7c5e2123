"""The questions that an SCM answers about a unit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from noiseid.data.rows import Arrays, Names, Unit, lazy, variables, wrap
from noiseid.inference.batch import Outcome
from noiseid.inference.certainty import single_values
from noiseid.inference.distribution import Distribution
from noiseid.inference.formulas import derive
from noiseid.inference.outside import WITNESSES
from noiseid.inference.quantities import quantity
from noiseid.inference.solving import solve
from noiseid.model.errors import NoiseIdError, listing, whole
from noiseid.model.kind import Array
from noiseid.model.mechanism import untied
from noiseid.model.model import Model, reach
from noiseid.model.projection import Projection, project
from noiseid.model.query import Query
from noiseid.planning.bayes_ball import Observed
from noiseid.planning.network import key, variable
from noiseid.planning.plan import Plan
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.actions import Interventions, world
from noiseid.symbolic.expressions import Expr
from noiseid.views.progress import progress

MAX_DRAWS = 10_000_000


def query(model: Model, do: Interventions, targets: Names, setting: Callable[[str, Any], Array] | None = None) -> Query:
    """The question, with the defaults filled in."""
    actions = world(model, model.exposures if do is None else do, setting)
    if targets is None and model.outcomes and actions.keys() <= set(model.exposures):
        targets = model.outcomes
    if targets is None:
        children = [child for name in actions for child in model.children[name]]
        below = reach(children, model.children.__getitem__) if actions else set(model.parents)
        free = model.latent.union(name for name, action in actions.items() if action.kind == "hard")
        return Query(({}, actions), tuple(model.ordered(below - free or actions)))
    if not (names := variables(model, targets, "ask about")):
        raise NoiseIdError("Name at least one target.")
    return Query(({}, actions), names)


def _plain(given: Any) -> bool:
    """Whether it is only names, numbers and text, with no value per row."""
    parts = (*given, *given.values()) if type(given) is dict else given if type(given) in (list, tuple) else (given,)
    return all(part is None or isinstance(part, str | int | float) for part in parts)


class Questions:
    model: Model
    _last: tuple[str | None, Query, dict[Observed, Plan]] | None = None

    @cached_property
    def projection(self) -> Projection:
        return project(self.model)

    @cached_property
    def _untied(self) -> Projection:
        """With each tied unit in the middle of its tie."""
        mechanisms = {name: untied(mechanism) for name, mechanism in self.model.mechanisms.items()}
        if all(mechanisms[name] is mechanism for name, mechanism in self.model.mechanisms.items()):
            return self.projection
        return project(replace(self.model, mechanisms=mechanisms))

    def counterfactual(self, evidence: Any, *, do: Interventions, targets: Names = None, hidden: Names = None) -> Any:
        """What the targets would have been, in the form in which the evidence came.

        Exact evidence on equations gives exact values. It refuses where the evidence leaves the answer
        uncertain, and never returns a random draw. On a fitted model, a unit whose value is tied with others is
        answered from the middle of its tie, and a table's row that cannot be answered is left blank and counted.

        >>> import noiseid as ni
        >>> scm = ni.SCM.parse("X := e_X; Y := X^2 + (1 + X^2)*e_Y")
        >>> scm.counterfactual({"X": 1, "Y": 5}, do="X = 2")
        {'Y': 14}
        """
        if lazy(evidence):
            return self._partitioned(evidence, do=do, targets=targets, hidden=hidden)
        return self._values(evidence, do, targets, hidden, whole=True)

    def _values(self, evidence: Any, do: Interventions, targets: Names, hidden: Names, whole: bool) -> Any:
        data = wrap(self.model, evidence)
        asked, known = self._recall(data, do, targets)
        seen = data.evidence(variables(self.model, hidden, "hide"))
        with progress() as show:
            solution = solve(self._untied, asked, seen, 0, 0, lambda share: show("Answering", share), known)
        values = single_values(solution, seen)
        solution.caveats.announce(whole)
        return data.answer(values)

    def _recall(self, data: Unit | Arrays, do: Interventions, targets: Names) -> tuple[Query, dict[Observed, Plan]]:
        """The query and its plans so far, which are kept while the same plain question is asked again."""
        spelt, last = repr((do, targets)) if _plain(do) and _plain(targets) else None, self._last
        if last is None or spelt is None or last[0] != spelt or not data.rows:
            last = spelt, self._query(data, do, targets), {}
            self._last = last if spelt else None
        return last[1], last[2]

    def _partitioned(self, frame: Any, **question: Any) -> Any:
        if any(hasattr(a.value, "ndim") for a in world(self.model, question["do"]).values()):
            raise NoiseIdError("With Dask, put the values for each row in a column, and read it with Y <- column.")
        types = self.counterfactual(frame._meta, **question)
        types = types.astype(
            {n: float for n in types if types[n].dtype.kind in "iuf" and not self.model.kind(str(n)).discrete}
        )

        def answer(part: Any) -> Any:
            found = self._values(part, **question, whole=False)
            return found.astype({name: types[name].dtype for name in types if found[name].notna().all()})

        return frame.map_partitions(answer, meta=types)

    def distribution(
        self,
        evidence: Any,
        *,
        do: Interventions = None,
        targets: Names = None,
        hidden: Names = None,
        draws: int | None = None,
        seed: int = 0,
    ) -> Distribution:
        """The law of what the targets would have been: exact where that is possible, and otherwise sampled.

        >>> import noiseid as ni
        >>> scm = ni.SCM.parse("X := Bernoulli(1/2); Y := DiscreteUniform(0, 5) < 1 + 3*X")
        >>> scm.distribution({"X": 0, "Y": 0}, do="X = 1").probability("Y == 1")
        Fraction(3, 5)
        """
        data = wrap(self.model, evidence)
        asked = self._query(data, do, targets)
        return self._law(data, asked, {name: ex.symbol(key(name, 1)) for name in asked.targets}, hidden, draws, seed)

    def formula(self, *, do: Interventions, targets: Names = None, hidden: Names = None) -> dict[str, Expr]:
        """Each target as a sympy expression in the observed variables, wherever its denominators are not 0.

        >>> import noiseid as ni
        >>> ni.SCM.parse("X := e_X; Y := 3*X + e_Y").formula(do="X = 2")
        {'Y': -3*X + Y + 6}
        """
        model, asked = self.projection.model, self._query(None, do, targets)
        observed = Observed(model.latent.union(variables(model, hidden, "hide")), all_but=True)
        network = Plan(model, asked, observed).network
        if unset := [variable(at) for at, value in network.settings.items() if value is None or hasattr(value, "ndim")]:
            raise NoiseIdError(f"A formula needs one value or symbol for {listing(unset)}.")
        return {name: ex.export(form) for name, form in derive(network).outputs.items()}

    def _query(self, data: Unit | Arrays | None, do: Interventions, targets: Names) -> Query:
        model = self.projection.model
        if isinstance(data, Arrays) and not data.rows:  # a file, which is read once its columns are known
            data.prefetch(Plan(model, query(model, do, targets), data.evidence().observed).columns or list(data.keys))
        asked = query(model, do, targets, data.setting if data else None)
        self.projection.check_query(asked)
        return asked

    def _law(
        self,
        data: Unit | Arrays,
        asked: Query,
        definitions: Mapping[str, Expr],
        hidden: Names = None,
        draws: int | None = None,
        seed: int = 0,
    ) -> Distribution:
        law = self._unannounced(data, asked, definitions, hidden, draws, seed)
        law.caveats.announce()
        return law

    def _unannounced(
        self,
        data: Unit | Arrays,
        asked: Query,
        definitions: Mapping[str, Expr],
        hidden: Names = None,
        draws: int | None = None,
        seed: int = 0,
        watching: bool = True,
    ) -> Distribution:
        """The law, for a caller that reports its caveats itself."""
        draws, seed = None if draws is None else whole("draws", draws, 2, MAX_DRAWS), whole("seed", seed, 0)
        model, seen = self.projection.model, data.evidence(variables(self.model, hidden, "hide"))

        tied = self._untied is not self.projection

        def ask(expr: Expr) -> Outcome:
            event = Query(asked.worlds, (), {"event": quantity(expr)})
            return solve(self.projection, event, seen, draws, seed, watching=False).outcome

        def middle() -> Outcome:
            if not tied:
                return outcome
            return solve(self._untied, asked, seen, 0, seed, watching=False).outcome

        with progress() as show:
            report = partial(show, "Answering")
            outcome, groups, caveats = solve(
                self.projection, asked, seen, draws, seed, report, None, watching and not tied
            )
        if watching and tied:  # judged in the middle of the ties, so that `counterfactual` counts the same rows
            caveats.extrapolated = solve(self._untied, asked, seen, WITNESSES, seed).caveats.extrapolated
        used = model.ordered({name for plan, _ in groups for name in plan.mechanisms} & model.mechanisms.keys())
        return Distribution(model, outcome, definitions, 1, ask, data.present, self._assumptions(used), caveats, middle)

    def _assumptions(self, names: list[str]) -> tuple[str, ...]:
        """One for each mechanism that did not come as an equation."""
        model, alike = self.model, dict[str, list[str]]()
        for name in names:
            if name in model.fits or not hasattr(model.mechanisms[name], "expr"):
                kept = model.mechanisms[name].assumption
                if latent := self.projection.absorbed.get(name):
                    kept += f", taking the latent {listing(sorted(latent))} as part of its noise"
                alike.setdefault(kept, []).append(name)
        return tuple(f"{'each of ' * (len(group) > 1)}{listing(group)} keeps {kept}" for kept, group in alike.items())
