"""Linear-Gaussian networks in pgmpy's JSON."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy

from noiseid.files.draft import GraphDraft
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
    nodes: dict[str, dict[str, str]] = {str(node): {} for node in network["nodes"]}
    graph = GraphDraft(nodes, arcs).model()
    equations = {name: _equation(graph, name, cpd) for name, cpd in network["cpds"].items()}
    return replace(graph, mechanisms=equations)


def _equation(graph: Model, name: str, cpd: Any) -> Equation:
    """A variable's conditional distribution as a linear equation with a normal noise."""
    parents = graph.parents[graph.variable(name, "use the cpd of")]
    slopes = {parent: _number(name, value) for parent, value in cpd["coefficients"].items()}
    intercept = slopes.pop("(Intercept)", 0)
    variance = _number(name, cpd["variance"])
    if slopes.keys() != set(parents):
        raise NoiseIdError(
            f"{name} has arcs from {listing(parents)}, but coefficients for {listing(slopes)}. Make them agree."
        )
    if variance < 0:
        raise NoiseIdError(f"The variance of {name} is negative.")
    noises = {}
    if variance:
        noises[graph.own_noise(name)] = Law("Normal", (ex.lift(0), sympy.sqrt(variance)))
    terms = [slope * ex.symbol(parent) for parent, slope in slopes.items()]
    return Equation(sympy.Add(intercept, *terms, *map(ex.symbol, noises)), parents, noises)


def _number(name: str, value: Any) -> ex.Expr:
    """The decimal as it is written. R puts each in a list."""
    number = value[0] if isinstance(value, list) and len(value) == 1 else value
    if type(number) not in (int, float) or not math.isfinite(number):
        raise NoiseIdError(f"The cpd of {name} has {str(value)[:60]} where a number belongs.")
    return ex.lift(Fraction(repr(number)))
