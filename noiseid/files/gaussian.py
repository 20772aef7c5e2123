"""Linear-Gaussian networks in pgmpy's JSON."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy

from noiseid.files.drawing import Drawing
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.law import Law
from noiseid.model.model import Model
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation


def read(text: str) -> Model:
    network = json.loads(text)
    if not isinstance(network, dict) or not network.keys() >= {"nodes", "arcs", "cpds"}:
        raise NoiseIdError('A model in JSON needs "nodes", "arcs" and "cpds", as pgmpy has them.')
    arcs = [(str(a), "->", str(b)) for a, b in network["arcs"]]
    graph = Drawing({str(node): {} for node in network["nodes"]}, arcs).model()
    equations = {}
    for name, cpd in network["cpds"].items():
        parents = graph.parents[graph.variable(name, "use the cpd of")]
        slopes = {parent: _number(name, value) for parent, value in cpd["coefficients"].items()}
        intercept, variance = slopes.pop("(Intercept)", 0), _number(name, cpd["variance"])
        if slopes.keys() != set(parents):
            raise NoiseIdError(
                f"{name} has arcs from {listing(parents)}, but coefficients for {listing(slopes)}. Make them agree."
            )
        if variance < 0:
            raise NoiseIdError(f"The variance of {name} is negative.")
        noises = {graph.own_noise(name): Law("Normal", (ex.lift(0), sympy.sqrt(variance)))} if variance else {}
        terms = [slope * ex.symbol(parent) for parent, slope in slopes.items()]
        equations[name] = Equation(sympy.Add(intercept, *terms, *map(ex.symbol, noises)), parents, noises)
    return replace(graph, mechanisms=equations)


def _number(name: str, value: Any) -> ex.Expr:
    """The decimal as it is written. R puts each in a list."""
    number = value[0] if isinstance(value, list) and len(value) == 1 else value
    if type(number) not in (int, float) or not math.isfinite(number):
        raise NoiseIdError(f"The cpd of {name} has {str(value)[:60]} where a number belongs.")
    return ex.lift(Fraction(repr(number)))
