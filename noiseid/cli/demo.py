"""`noiseid demo`: the paper's German credit question, on a bundled extract.

The extract holds five columns of Hans Hofmann's Statlog (German Credit Data), from the UCI Machine
Learning Repository, under CC BY 4.0. Sex is taken from its "personal status and sex" attribute.
"""

from __future__ import annotations

import time
import warnings
from pathlib import Path

import pandas as pd

import noiseid as ni
from noiseid.fitting.backends import find
from noiseid.views.terminal import say

DATA = Path(__file__).with_name("german_credit.csv")
GRAPH = "sex, age -> amount -> duration"


def run() -> None:
    table = pd.read_csv(DATA)
    graph = ni.SCM.parse(GRAPH)
    flip = "sex <- flip(sex)"
    targets = ["amount", "duration"]
    say(f"{len(table):,} German credit applicants (Hans Hofmann, UCI Machine Learning Repository, CC BY 4.0)")
    say(f"Graph: {GRAPH}\n\n{ni.plan(graph, do=flip, targets=targets)}\n")

    find("flows")  # so that importing it does not count as fitting
    start = time.perf_counter()
    model = ni.fit(graph, table, do=flip, targets=targets)
    seconds = time.perf_counter() - start
    say(f"Fitted {len(model.mechanisms)} of {len(graph.graph)} mechanisms in {seconds:.1f} s:")
    for name, mechanism in model.mechanisms.items():
        say(f"  {name}: {mechanism}")

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        law = model.distribution(table, do=flip, targets=targets)
    other = pd.DataFrame({name: law.mean(name) for name in targets})
    both = table[["sex", "age", *targets]].join(other.add_suffix(" as the other sex"))
    both = both[["sex", "age", *sorted(both.columns[2:])]]
    means = both.drop(columns="age").groupby("sex").mean().reset_index()
    for title, rows in ("The first five (amount in DM, duration in months)", both.head()), ("Means by sex", means):
        say(f"\n{title}:\n{rows.round(1).to_string(index=False)}")
    say("")
    for warning in caught:
        say(warning.message)
    say("This assumes the graph, and that each applicant keeps their rank among those with the same causes.")
    say("Many applicants share a duration, so each answer for it is a mean over the ranks of that tie.")
