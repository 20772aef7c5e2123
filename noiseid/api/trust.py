"""How far to trust an answer: checks against data, estimation error, and the rows outside the training data."""

from __future__ import annotations

from noiseid.api.scm import ModelLike, as_scm
from noiseid.checking import check as checking
from noiseid.checking.findings import Check
from noiseid.data.forms import Data, Evidence
from noiseid.model.mechanism import Backend
from noiseid.model.model import Name, Names
from noiseid.questions import intervals as estimation
from noiseid.questions.distribution import Figure
from noiseid.questions.intervals import LEVEL, REFITS, Intervals
from noiseid.questions.question import Wording
from noiseid.symbolic.actions import Interventions


def check(
    model: ModelLike,
    data: Evidence,
    *,
    do: Interventions = None,
    targets: Names = None,
    hidden: Names = None,
    backend: str | Backend | None = None,
    seed: int = 0,
    names: list[str] | None = None,
) -> Check:
    """Test the mechanisms and the graph against data.

    Args:
        model: A model or a bare graph.
        data: The training rows, or new ones.
        do: With `targets`, a question. Only the mechanisms that it needs are then tested.
        targets: The variables that the question is about.
        hidden: Variables that it does not observe.
        backend: What fits the mechanisms that the model lacks; by default the one that fitted the others, or "flows".
        seed: Fixes the fits and the tests.
        names: The columns' names, for a file with no header.

    Returns:
        The findings. A right model gets any at most 5% of the time, and a wrong one may still pass.

    Assumes:
        The rows are independent, but for exact copies.

    >>> import noiseid as ni
    >>> rows = ni.SCM.parse("X := Normal(0, 1); W := Normal(X, 1); Y := Normal(X + W, 1)").sample(500, seed=0)
    >>> check("X -> W -> Y", rows, backend="linear").missing_edges
    [('X', 'Y')]
    """
    return checking.check(as_scm(model).model, data, do, targets, hidden, backend, seed, names)


def intervals(
    model: ModelLike,
    evidence: Evidence,
    *,
    data: Data,
    do: Interventions,
    targets: Names = None,
    by: Name = None,
    hidden: Names = None,
    level: float = LEVEL,
    refits: int = REFITS,
    backend: str | Backend | None = None,
    seed: int = 0,
) -> Intervals:
    """Find how far an answer could be off because its mechanisms were fitted.

    Args:
        model: A fitted model, or a graph to fit.
        evidence: One unit's dict, a row, or a table.
        data: The rows that trained the model. Only the planned mechanisms are refitted, on halves of them.
        do: The interventions.
        targets: The variables to report; by default the descendants of those intervened on.
        by: A column of the evidence, for each of whose values there is a mean effect.
        hidden: Variables to treat as unobserved.
        level: The probability that an interval is to have.
        refits: How many halves to refit on.
        backend: What fits the mechanisms that the model lacks; by default "flows".
        seed: Fixes the halves and the fits.

    Returns:
        Intervals for each row's answer, in `units`, and for each group's mean effect, in `effects`.

    Assumes:
        The graph and the model's assumptions are true, and the training rows are independent.

    >>> import noiseid as ni
    >>> rows = ni.SCM.parse("X := Normal(0, 1); Y := Normal(2*X, 1)").sample(500, seed=0)
    >>> found = intervals("X -> Y", rows, data=rows, do="X <- X + 1", targets="Y", backend="linear")
    >>> found.effects[["low", "high"]].round().values.tolist()
    [[2.0, 2.0]]
    """
    wording = Wording(do, targets, hidden)
    return estimation.intervals(as_scm(model).projection, evidence, wording, data, by, level, refits, backend, seed)


def outside(
    model: ModelLike, evidence: Evidence, *, do: Interventions, targets: Names = None, hidden: Names = None
) -> Figure:
    """Find the rows whose answer leaves the training data. These are the rows that the warning counts.

    Args:
        model: A fitted model.
        evidence: One unit's dict, a row, or a table.
        do: The interventions.
        targets: The variables asked about; by default the descendants of those intervened on.
        hidden: Variables to treat as unobserved.

    Returns:
        For each row, whether a fitted mechanism is run on an extreme noise, or on parents, factual or counterfactual,
        unlike any that trained it. Parents are judged jointly, so each may lie within its own range. Uncertain ones
        count if they are more likely outside than not.

    >>> import noiseid as ni
    >>> rows = ni.SCM.parse("X := Normal(0, 1); Y := Normal(2*X, 1)").sample(500, seed=0)
    >>> model = ni.fit("X -> Y", rows, do="X", backend="linear")
    >>> [outside(model, {"X": 0, "Y": 0}, do={"X": x}) for x in (1, 10)]
    [False, True]
    """
    return estimation.outside(estimation.numeric(as_scm(model).projection, evidence, Wording(do, targets, hidden)))
