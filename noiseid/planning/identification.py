"""Whether an uncertain answer depends on how confounded noises go together, which the model does not say."""

from __future__ import annotations

from dataclasses import replace

from noiseid.model.confounding import Projection
from noiseid.model.errors import NotIdentified
from noiseid.planning.requisites import Requisites


def require_identified(projection: Projection, needs: Requisites, by_evidence: bool = True) -> None:
    """Test B: planned with each confounded pair's shared noise, the query must not need the noises of both.

    Without `by_evidence` only the pairs count that no hiding of variables would part.
    """
    if not projection.confounded:
        return
    # A new equation can use a variable's noise without its mechanism.
    used = needs.mechanisms.union(*map(needs.model.users_of, needs.noises | needs.prior))
    involved = used | replace(needs, model=projection.dependent).mechanisms if by_evidence else used
    joined = [pair for pair in projection.confounded if involved.issuperset(pair)]
    if not joined:
        return
    pair = max(joined, key=lambda pair: len(used.intersection(pair)))
    needed, other = sorted(pair, key=lambda name: name not in used)
    only_evidence = other not in used and needs.observed(other)
    raise NotIdentified(
        f"{needed} and {other} are confounded ({projection.confounded[pair]}). With discrete or unobserved variables "
        "the answer depends on how their noises go together, which separate mechanisms do not say. Give equations "
        "that share a noise" + (f", or set {other} aside with hidden={other!r}." if only_evidence else ".")
    )
