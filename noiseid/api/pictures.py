"""Pictures of an answer, and the page that gathers it with its plan and checks. All take the extra "plot"."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from noiseid.api.scm import ModelLike, as_scm
from noiseid.data.forms import Data, Evidence
from noiseid.model.mechanism import Backend
from noiseid.model.model import Name, Names
from noiseid.questions import pictures
from noiseid.questions import report as reporting
from noiseid.questions.intervals import numeric
from noiseid.questions.question import Wording
from noiseid.symbolic.actions import Interventions
from noiseid.views.page import Page

if TYPE_CHECKING:
    from noiseid.views.charts import Chart


def plot_distributions(
    model: ModelLike,
    evidence: Evidence,
    *,
    do: Interventions,
    targets: Names = None,
    by: Name = None,
    hidden: Names = None,
) -> Chart:
    """Draw the rows' factual values against their counterfactual ones.

    Args:
        model: A model with the mechanisms that the question needs.
        evidence: A table, a row, or one unit's dict.
        do: The interventions.
        targets: The variables to draw; by default the descendants of those intervened on.
        by: A column with up to 8 values, which each get a panel; by default the intervened variable, if it has few.
        hidden: Variables to treat as unobserved.

    Returns:
        A matplotlib figure, which a notebook shows and `save` writes.

    Assumes:
        What `SCM.distribution` does.

    >>> import noiseid as ni
    >>> scm = ni.SCM.parse("X := Normal(0, 1); Y := Normal(2*X, 1)")
    >>> len(plot_distributions(scm, scm.sample(100, seed=0), do="X = 1").axes)
    1
    """
    question = numeric(as_scm(model).projection, evidence, Wording(do, targets, hidden))
    return pictures.distributions(question, evidence, by)


def plot_response(
    model: ModelLike,
    unit: Evidence,
    *,
    vary: Name,
    values: Iterable[float | str] | None = None,
    targets: Names = None,
    data: Data | None = None,
    seed: int = 0,
) -> Chart:
    """Draw one unit's targets, had a variable been set to each of some values.

    Args:
        model: A model; or with `data`, a graph.
        unit: One unit's dict, or a row.
        vary: The variable to set.
        values: Those to set it to; by default its levels, or its training range.
        targets: The variables to draw; by default its descendants.
        data: The training rows, with which it also shows estimation error.
        seed: Fixes the fits and any draws.

    Returns:
        A matplotlib figure, which a notebook shows and `save` writes.

    Assumes:
        What `SCM.distribution` does.

    >>> chart = plot_response("X := e_X; Y := X^2 + e_Y", {"X": 1, "Y": 3}, vary="X", values=range(4))
    >>> chart.axes[0].get_xlabel()
    'X'
    """
    return pictures.response(as_scm(model).projection, unit, vary, values, targets, data, seed)


def report(
    model: ModelLike,
    evidence: Evidence,
    *,
    do: Interventions,
    targets: Names = None,
    data: Data | None = None,
    by: Name = None,
    hidden: Names = None,
    backend: str | Backend | None = None,
    seed: int = 0,
) -> Page:
    """Write up a question on one page: the answer and its intervals, the plan, the checks and the assumptions.

    Args:
        model: A model, or a graph to fit.
        evidence: A table, a row, or one unit's dict.
        do: The interventions.
        targets: The variables to report; by default the descendants of those intervened on.
        data: The training rows; by default the evidence. If they did not train the model the page says so, and has
            no intervals for estimation error.
        by: A column of the evidence to group the rows by; by default the intervened variable, if it has few levels.
        hidden: Variables to treat as unobserved.
        backend: What fits the mechanisms that the model lacks; by default "flows".
        seed: Fixes the fits and any draws.

    Returns:
        A self-contained page, which a notebook shows and `save` writes.

    Assumes:
        What its last section says.

    >>> "Had X = 2, what would Y have been?" in report("X := e_X; Y := 3*X + e_Y", {"X": 1, "Y": 4}, do="X = 2").html
    True
    """
    return reporting.report(as_scm(model).projection, evidence, Wording(do, targets, hidden), data, by, backend, seed)
