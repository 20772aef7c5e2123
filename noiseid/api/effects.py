"""Quantities that compare worlds. Each is one query, so the worlds share a unit's noise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from noiseid.api.audits import ROW, Audit, predictions
from noiseid.api.questions import Questions
from noiseid.data.rows import Arrays, Names, Unit, table, variables, wrap
from noiseid.inference.distribution import Distribution
from noiseid.inference.quantities import Statement, expression, quantity
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.query import Action, Query, World
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.actions import Interventions
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.expressions import Expr


class Effects(Questions):
    """`options` are `distribution`'s: `hidden`, `draws` and `seed`. With no `versus`, it is what really happened."""

    def effect(
        self,
        evidence: Any,
        *,
        do: Interventions,
        versus: Interventions = None,
        targets: Any = None,
        **options: Any,
    ) -> Distribution:
        """The law of each target under `do` minus its value under `versus`. A target may be an expression.

        >>> import noiseid as ni
        >>> scm = ni.SCM.parse("X := e_X; Y := X*e_Y")
        >>> scm.effect({"X": 1, "Y": 3}, do="X = 4", versus="X = 2").mean("Y")
        6
        """
        data = wrap(self.model, evidence)
        if targets is None:
            targets = self._query(data, do, None).targets
        listed = [targets] if isinstance(targets, str | int | Mapping) else targets
        contrasts = {str(each): self._number(each, 1) - self._number(each, 2) for each in listed}
        return self._compare(data, [do, versus], contrasts, options)

    def mediation(
        self,
        evidence: Any,
        *,
        do: Interventions,
        versus: Interventions = None,
        mediators: Names,
        target: Statement,
        **options: Any,
    ) -> Distribution:
        """The natural `direct` and `indirect` effects of `do` against `versus`, and the `total`."""
        data, through = wrap(self.model, evidence), variables(self.model, mediators, "mediate through")
        treated, control = (self._actions(data, each) for each in (do, versus))
        if both := sorted({*treated, *control}.intersection(through)):
            raise NoiseIdError(f"{listing(both)} cannot be both intervened on and a mediator.")

        def borrowing(actions: World, source: int) -> World:
            rules = {name: Equation(ex.symbol(name), (name,)) for name in through}
            return {
                **actions,
                **{n: Action("semi-soft", f"{n} as in world {source}", None, r, source) for n, r in rules.items()},
            }

        worlds: tuple[World, ...] = ({}, treated, control, borrowing(treated, 2), borrowing(control, 1))
        effects = {"direct": 3, "indirect": 4, "total": 1}
        contrasts = {name: self._number(target, world) - self._number(target, 2) for name, world in effects.items()}
        return self._law(data, Query(worlds, (), {n: quantity(e) for n, e in contrasts.items()}), contrasts, **options)

    def harm(
        self,
        evidence: Any,
        *,
        do: Interventions,
        utility: Statement,
        versus: Interventions = None,
        **options: Any,
    ) -> Any:
        """The expected utility lost by `do` against the default action; a gain offsets nothing."""
        loss = sympy.Max(0, self._number(utility, 2) - self._number(utility, 1))
        return self._compare(wrap(self.model, evidence), [do, versus], {"harm": loss}, options).mean()

    def necessity(self, evidence: Any, *, do: Any, versus: Interventions, event: Statement, **options: Any) -> Any:
        """Given that `do` and the event both happened, the probability that `versus` would have averted it."""
        return self._conditional(evidence, do, versus, event, True, options)

    def sufficiency(self, evidence: Any, *, do: Interventions, versus: Any, event: Statement, **options: Any) -> Any:
        """Given that `versus` happened and the event did not, the probability that `do` would have brought it."""
        return self._conditional(evidence, versus, do, event, False, options)

    def necessity_and_sufficiency(
        self, evidence: Any, *, do: Interventions, versus: Interventions = None, event: Statement, **options: Any
    ) -> Any:
        """The probability that the event happens under `do` and not under `versus`."""
        both = self._holds(event, 1, True) * self._holds(event, 2, False)
        return self._compare(wrap(self.model, evidence), [do, versus], {"probability": both}, options).mean()

    def _conditional(self, evidence: Any, actual: Any, other: Any, event: Statement, seen: bool, options: Any) -> Any:
        data = wrap(self.model, evidence)
        actions = self._actions(data, actual)
        if not actions or any(action.value is None or np.ndim(action.value) for action in actions.values()):
            raise NoiseIdError('The action that really happened must be a value, as in "X = 1".')
        happened = {name: action.value for name, action in actions.items()}
        given = expression(self.model, happened, 0) * self._holds(event, 0, seen)
        law = self._compare(data, [other], {"given": given, "both": given * self._holds(event, 1, not seen)}, options)
        both, condition = law.mean("both"), law.mean("given")
        if not np.any(condition):
            raise NoiseIdError(
                "The evidence rules out what this probability is conditional on: "
                f"{listing(a.text for a in actions.values())}, {'with' if seen else 'without'} the event."
            )
        with np.errstate(invalid="ignore"):
            return both / condition

    def audit(
        self,
        data: Any,
        predictor: Any,
        *,
        do: Interventions,
        features: Names = None,
        fixed: Names = None,
        **options: Any,
    ) -> Audit:
        """How a predictor's output would change for each row: it is counterfactually fair if it never does.

        The predictor is a scikit-learn model, or a callable that takes a DataFrame of the features. Those
        default to the ones that the model was fitted on, or else to all the columns. A feature that is no variable
        of the model is refused, unless `fixed` names it as one that the action cannot change.
        """
        numbered = Effects()
        numbered.model = replace(self.model, parents={ROW: (), **self.model.parents})
        rows = table(numbered.model, data)
        quantities = predictions(rows, predictor, features, fixed)
        asked = Query(({}, numbered._actions(rows, do)), (), quantities)
        law = numbered._law(rows, asked, {label: ex.symbol(f"({label})") for label in quantities}, **options)
        held = [f"the action leaves {fixed if isinstance(fixed, str) else listing(fixed)} unchanged"] if fixed else []
        return Audit(replace(law, assumptions=(*law.assumptions, *held)))

    def _actions(self, data: Unit | Arrays, do: Interventions) -> World:
        return self._query(data, {} if do is None else do, None).worlds[1]

    def _compare(self, data: Unit | Arrays, dos: list[Any], forms: Mapping[str, Expr], options: Any) -> Distribution:
        worlds = ({}, *(self._actions(data, do) for do in dos))
        return self._law(
            data,
            Query(worlds, (), {label: quantity(form) for label, form in forms.items()}),
            forms,
            **options,
        )

    def _holds(self, event: Statement, world: int, holds: bool) -> Expr:
        return (ex.truth if holds else ex.negate)(self._number(event, world))

    def _number(self, statement: Any, world: int) -> Expr:
        if (kind := self.model.kind(str(statement))).labelled:
            raise NoiseIdError(
                f"{statement} has labels. Ask about one of them, as in '{statement} == \"{kind.levels[0]}\"'."
            )
        return expression(self.model, statement, world)
