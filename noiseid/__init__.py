"""Unit-level counterfactuals that abduct only the noises a question needs.

>>> import noiseid as ni
>>> ni.SCM.parse("X := e_X; Y := 2*X + e_Y").counterfactual({"X": 1, "Y": 3}, do={"X": 2})
{'Y': 5}
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noiseid.api import strategies
    from noiseid.api.fit import fit
    from noiseid.api.pictures import plot_distributions, plot_response, report
    from noiseid.api.plan import Plan, plan
    from noiseid.api.scm import SCM, read
    from noiseid.api.trust import check, intervals, outside
    from noiseid.api.verifying import check_backend, verify
    from noiseid.model.errors import Impossible, NoiseIdError, NoiseIdWarning, NotIdentified, Uncertain, Undecided
    from noiseid.model.kind import Kind
    from noiseid.model.query import Hard, SemiSoft, Soft
    from noiseid.questions.distribution import Distribution
    from noiseid.views.images import compare_images

__all__ = [
    "SCM",
    "Distribution",
    "Hard",
    "Impossible",
    "Kind",
    "NoiseIdError",
    "NoiseIdWarning",
    "NotIdentified",
    "Plan",
    "SemiSoft",
    "Soft",
    "Uncertain",
    "Undecided",
    "check",
    "check_backend",
    "compare_images",
    "fit",
    "intervals",
    "outside",
    "plan",
    "plot_distributions",
    "plot_response",
    "read",
    "report",
    "strategies",
    "verify",
]

# Each module is imported on first use, so that a program pays only for what it calls.
_HOMES = {
    "api.fit": ("fit",),
    "api.pictures": ("plot_distributions", "plot_response", "report"),
    "api.plan": ("Plan", "plan"),
    "api.scm": ("SCM", "read"),
    "api.trust": ("check", "intervals", "outside"),
    "api.verifying": ("check_backend", "verify"),
    "model.errors": ("Impossible", "NoiseIdError", "NoiseIdWarning", "NotIdentified", "Uncertain", "Undecided"),
    "model.kind": ("Kind",),
    "model.query": ("Hard", "SemiSoft", "Soft"),
    "questions.distribution": ("Distribution",),
    "views.images": ("compare_images",),
}


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return import_module("noiseid.api.strategies")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"noiseid.{module}"), name)
    raise AttributeError(f"module 'noiseid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
