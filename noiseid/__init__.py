"""Unit-level counterfactuals that abduct only the noises a question needs.

>>> import noiseid as ni
>>> ni.SCM.parse("X := e_X; Y := 2*X + e_Y").counterfactual({"X": 1, "Y": 3}, do={"X": 2})
{'Y': 5}
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noiseid.api import strategies
    from noiseid.api.fitting import fit
    from noiseid.api.intervals import intervals, outside
    from noiseid.api.pictures import plot_distributions, plot_response, report
    from noiseid.api.plans import Plan, plan
    from noiseid.api.scm import SCM, read
    from noiseid.api.verifying import check_backend, verify
    from noiseid.checking.check import check
    from noiseid.inference.distribution import Distribution
    from noiseid.model.errors import NoiseIdError, NoiseIdWarning
    from noiseid.model.kind import Kind
    from noiseid.model.query import Hard, SemiSoft, Soft
    from noiseid.views.images import compare_images

__all__ = [
    "SCM",
    "Distribution",
    "Hard",
    "Kind",
    "NoiseIdError",
    "NoiseIdWarning",
    "Plan",
    "SemiSoft",
    "Soft",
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
    "checking.check": ("check",),
    "api.fitting": ("fit",),
    "api.intervals": ("intervals", "outside"),
    "api.pictures": ("plot_distributions", "plot_response", "report"),
    "api.plans": ("Plan", "plan"),
    "api.scm": ("SCM", "read"),
    "api.verifying": ("check_backend", "verify"),
    "inference.distribution": ("Distribution",),
    "model.errors": ("NoiseIdError", "NoiseIdWarning"),
    "model.kind": ("Kind",),
    "model.query": ("Hard", "SemiSoft", "Soft"),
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
