"""Fitting, as users call it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from noiseid.api.scm import SCM, ModelLike, as_scm
from noiseid.data.forms import Data
from noiseid.model.mechanism import Backend
from noiseid.model.model import Names
from noiseid.questions import fitting
from noiseid.questions.question import Wording
from noiseid.symbolic.actions import Interventions


def fit(
    model: ModelLike,
    data: Data,
    do: Interventions = None,
    targets: Names = None,
    backend: str | Backend = "flows",
    seed: int = 0,
    *,
    hidden: Names = None,
    kinds: Mapping[Any, fitting.StatedKind] | None = None,
    refit: bool = False,
    time_budget: float | None = None,
    names: list[str] | None = None,
) -> SCM:
    """Fit the mechanisms that a question needs and the model lacks; with no question, all that it lacks.

    Args:
        model: A graph, or a model that has some mechanisms already.
        data: The training rows. Each mechanism learns from those that are complete for it.
        do: The interventions to come, of which the names alone will do.
        targets: The variables to be asked about; by default the descendants of those intervened on.
        backend: What fits each mechanism, or its name.
        seed: Fixes the fit.
        hidden: Variables that the questions will not observe.
        kinds: For some variables a `Kind`, a kind's name, or the levels in order. The others are told from the data.
        refit: Whether to replace the mechanisms that are there.
        time_budget: The seconds to spend, about. With one, a seed no longer fixes the fit.
        names: The columns' names, for a file with no header.

    Returns:
        A new model. It also has the mechanisms that it takes to answer the rows of `data` that have blanks.

    Raises:
        NotIdentified: If a needed variable is latent, or is confounded with one of its ancestors.

    Assumes:
        The graph is right, the rows are independent, and whether a cell is blank does not depend on its noise.

    >>> rows = SCM.parse("Z := Normal(0, 1); X := Normal(Z, 1); Y := Normal(2*X, 1)").sample(500, seed=0)
    >>> model = fit("Z -> X -> Y", rows, do="X", backend="linear")
    >>> list(model.mechanisms), round(model.counterfactual({"X": 0, "Y": 0}, do="X = 1")["Y"])
    (['Y'], 2)
    """
    wording = Wording(do, targets, hidden)
    return SCM(fitting.fit(as_scm(model).model, data, wording, backend, seed, kinds or {}, refit, time_budget, names))
