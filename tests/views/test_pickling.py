"""A result can be sent to another process, and is the same there."""

import pickle

import numpy as np
import pytest

import noiseid as ni

SCM = ni.SCM.parse('X := Normal(0, 1); G := Categorical({"a": 1/2, "b": 1/2}); Y := Normal(X + (G == "a"), 1)')
ROWS = SCM.sample(200, seed=0)
CHARTS = {
    "distributions": lambda: ni.plot_distributions(SCM, ROWS, do="X = 1", by="G"),
    "response": lambda: ni.plot_response(SCM, {"X": 0, "G": "a", "Y": 1}, vary="X", values=range(10)),
    "diagnostics": lambda: ni.check(SCM, ROWS).plot(),
    "images": lambda: ni.compare_images(np.zeros((2, 8, 8)), np.ones((2, 8, 8)), ["one", "two"]),
}


def copied(result):
    return pickle.loads(pickle.dumps(result))


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_before_and_after_it_is_drawn(name):
    chart = CHARTS[name]()
    fresh = copied(chart)
    assert type(fresh) is type(chart)
    assert fresh.render("png") == chart.render("png")
    assert copied(chart).render("svg").startswith(b"<?xml")


def test_a_page():
    page = ni.report(SCM, {"X": 0, "G": "a", "Y": 1}, do="X = 1")
    assert copied(page) == page


def test_a_check():
    check = ni.check("X -> Y; G", ROWS, backend="linear")
    copy = copied(check)
    assert copy.edges and copy.edges == check.edges
    assert repr(copy) == repr(check)
    assert copy.plot().render("png") == check.plot().render("png")
