"""The `.nid` file: a whole model as JSON and arrays, behind a version and a checksum."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from noiseid.model.cpt import ProbabilityTable
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind
from noiseid.model.law import Law
from noiseid.model.mechanism import Backend, Fit, Mechanism, State
from noiseid.model.model import Model
from noiseid.symbolic import expressions as ex
from noiseid.symbolic import printing
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.syntax import ExpressionBuilder, names_in, tree

VERSION = 3


def write(model: Model) -> bytes:
    """The same model always gives the same bytes."""
    arrays: dict[str, Array] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            arrays[key := str(len(arrays))] = np.array(value, order="C")
            return {"$array": key}
        if isinstance(value, Mapping | np.generic):
            return dict(value) if isinstance(value, Mapping) else value.item()
        raise NoiseIdError(f"Cannot save a {type(value).__name__}: a state holds only JSON values and numeric arrays.")

    content = {
        "parents": model.parents,
        "latent": sorted(model.latent),
        "confounded": sorted(model.confounded),
        "params": sorted(model.params),
        "exposures": model.exposures,
        "outcomes": model.outcomes,
        "kinds": {name: _kind_state(kind) for name, kind in model.kinds.items()},
        "fits": {name: _fit_state(fit) for name, fit in model.fits.items()},
        "mechanisms": {name: _describe(model, name) for name in model.mechanisms},
    }
    body = json.dumps(content, default=plain).encode() + b"\n" + safetensors.numpy.save(arrays)
    return f"noiseid model {VERSION}\n{hashlib.sha256(body).hexdigest()}\n".encode() + body


def read(data: bytes) -> Model:
    head = re.match(rb"noiseid model (\d{1,9})\n(\w*)\n?", data)
    if not head:
        raise NoiseIdError("It does not begin as a saved model does. Copy it again, or save the model again.")
    if int(head[1]) > VERSION:
        raise NoiseIdError(
            f"It has version {int(head[1])} of the format, and this noiseid reads up to {VERSION}. Upgrade noiseid."
        )
    body = data[head.end() :]
    if hashlib.sha256(body).hexdigest().encode() != head[2] or int(head[1]) < 1:
        raise NoiseIdError("It was cut short or altered after it was saved. Copy it again, or save it again.")
    text, _, packed = body.partition(b"\n")
    arrays = safetensors.numpy.load(packed)
    content = json.loads(text, object_hook=lambda found: arrays[found["$array"]] if "$array" in found else found)
    params = frozenset(content["params"])
    fits = {name: _fit(fit) for name, fit in content["fits"].items()}
    return Model(
        _tuples(content["parents"]),
        {name: _rebuild(saved, params, fits.get(name)) for name, saved in content["mechanisms"].items()},
        latent=frozenset(content["latent"]),
        confounded=frozenset(map(tuple, content["confounded"])),
        kinds={name: _kind(kind) for name, kind in content["kinds"].items()},
        params=params,
        fits=fits,
        exposures=tuple(content["exposures"]),
        outcomes=tuple(content["outcomes"]),
    )


def _tuples(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in mapping.items()}


def _kind_state(kind: Kind) -> State:
    return {
        "type": kind.type,
        "levels": kind.levels,
        "low": kind.low,
        "high": kind.high,
        "shape": kind.shape,
        "inferred": kind.inferred,
    }


def _kind(state: State) -> Kind:
    shape = tuple(state["shape"])
    return Kind(state["type"], state["levels"], state["low"], state["high"], shape, state.get("inferred", False))


def _fit_state(fit: Fit) -> State:
    return {"backend": fit.backend, "rows": fit.rows, "ranges": fit.ranges, "support": fit.support, "span": fit.span}


def _fit(state: State) -> Fit:
    span = tuple(state.get("span", ()))
    return Fit(state["backend"], state["rows"], _tuples(state["ranges"]), state["support"], span)


def _backend(fit: Fit) -> Backend:
    from noiseid.fitting.backends import find  # Equations and tables need none.

    return find(fit.backend)


def _describe(model: Model, name: str) -> State:
    mechanism = model.mechanisms[name]
    if type(mechanism) is Equation:
        laws = {noise: law and _law_state(law) for noise, law in mechanism.noises.items()}
        return {"equation": str(mechanism), "parents": mechanism.parents, "noises": laws}
    if isinstance(mechanism, ProbabilityTable):
        return {"chances": mechanism.state()}
    if name not in model.fits:
        raise NoiseIdError(f"Cannot save the mechanism of {name}: it is no equation, and no backend fitted it.")
    _backend(model.fits[name])  # Refuse now what could never be loaded.
    return {"state": mechanism.state()}


def _rebuild(saved: State, params: Collection[str], fit: Fit | None) -> Mechanism:
    if "chances" in saved:
        return ProbabilityTable.load(saved["chances"])
    if fit and "state" in saved:
        return _backend(fit).load(saved["state"])
    noises = {noise: law and _law(law, params) for noise, law in saved["noises"].items()}
    expr = _expression(saved["equation"], {*saved["parents"], *params}, noises)
    return Equation(expr, tuple(saved["parents"]), noises, saved["equation"])


def _expression(text: str, names: Collection[str], noises: Collection[str] = ()) -> ex.Expr:
    """The noises that the text does not name are those of the laws written in it, in order."""
    root = tree(text, "expr")
    named = names_in(root)
    return ExpressionBuilder({*names, *noises}, (noise for noise in noises if noise not in named)).expression(root)


def _law_state(law: Law) -> State:
    def write(arg: Any) -> Any:
        if isinstance(arg, tuple):
            return [write(part) for part in arg]
        return arg if isinstance(arg, int | float) else printing.text(ex.lift(arg))

    return {"family": law.family, "args": write(law.args), "shape": law.shape, "ranked": law.ranked}


def _law(state: State, params: Collection[str]) -> Law:
    def read(arg: Any) -> Any:
        if isinstance(arg, list):
            return tuple(map(read, arg))
        value = _expression(arg, params) if isinstance(arg, str) else arg
        return value.name if isinstance(value, ex.Label) else value

    return Law(state["family"], read(state["args"]), tuple(state["shape"]), state["ranked"])
