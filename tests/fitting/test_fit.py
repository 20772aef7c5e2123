import joblib
import numpy as np
import pandas as pd
import pytest

import noiseid as ni
from noiseid.fitting import schedule
from noiseid.fitting.backends import find
from noiseid.model.kind import Kind

GRAPH = [("X", "W"), ("X", "Y"), ("W", "Y")]


def table(rows=1_000):
    x, w, y = np.random.default_rng(0).normal(size=(3, rows))
    return pd.DataFrame({"Y": 7 * x + 3 * w + y, "W": 2 * x + w, "X": x})


def fit(graph, data, **options):
    return ni.fit(graph, data, backend="linear", **options)


def slopes(model, name):
    return {str(term): float(c) for term, c in model.mechanisms[name].expr.as_coefficients_dict().items()}


def one(name, seed=0, kinds=None, **columns):
    """The model that fits one column on all the others."""
    graph = [(parent, name) for parent in columns if parent != name]
    return fit(graph, pd.DataFrame(columns), do=[graph[0][0]], kinds=kinds, seed=seed)


def test_a_linear_fit_is_an_equation_by_name():
    assert slopes(fit(GRAPH, table(20_000)), "Y") == pytest.approx({"X": 1, "W": 3, "e_Y": 1, "1": 0}, abs=0.04)


def test_an_exact_relation_is_recovered_exactly():
    data = table()
    found = slopes(one("Y", X=data.X, Y=2 * data.X + 5), "Y")
    assert (found["X"], found["1"]) == (2, 5)


def test_levels_become_comparisons_with_the_commonest():
    data = table()
    sex = np.where(data.W > 1, "male", "female")
    assert '*(sex == "male")' in str(one("Y", sex=sex, Y=data.X).mechanisms["Y"])


def test_one_wild_row_does_not_move_the_line():
    data = table()
    data.loc[0, "Y"], data.loc[1, "W"] = 1e4, 1e9
    assert slopes(one("Y", **data), "Y") == pytest.approx({"X": 1, "W": 3, "e_Y": 1, "1": 0}, abs=0.15)


def test_each_mechanism_trains_on_the_rows_complete_for_it():
    data = table()
    data.loc[:199, "Y"] = np.nan
    fits = fit(GRAPH, data).model.fits
    assert (fits["W"].rows, fits["Y"].rows) == (1_000, 800)
    assert fits["Y"].ranges["X"] == (data.X[200:].min(), data.X[200:].max())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": 1.0}, "X is constant .* its effect on W cannot be learnt"),
        ({"Y": 2.0}, "Y is constant"),
        ({"Y": [1, 2, 3] + [np.nan] * 997}, "only 3 rows have Y, W and X"),
    ],
)
def test_data_that_cannot_teach_are_refused(change, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        fit(GRAPH, table().assign(**change), do=["X"])


def test_effects_that_cannot_be_told_apart_get_a_warning():
    data = table()
    with pytest.warns(ni.NoiseIdWarning, match="V and W determine one another"):
        model = one("Y", V=1 - 2e9 * data.W, **data)
    assert slopes(model, "Y")["X"] == pytest.approx(1, abs=0.2)


def test_a_level_that_no_row_shows_gets_a_warning():
    data = table()
    with pytest.warns(ni.NoiseIdWarning, match='G = "c"'):
        one("Y", kinds={"G": Kind("categorical", ("a", "b", "c"))}, G=np.where(data.W > 0, "a", "b"), Y=data.Y)


def test_an_unknown_backend_is_refused_with_the_choices():
    with pytest.raises(ni.NoiseIdError, match="Did you mean 'linear'"):
        find("liner")


@pytest.mark.filterwarnings("ignore:.*extrapolates")
class TestPositive:
    x, e = np.random.default_rng(1).normal(size=(2, 2_000))

    def far(self, x, y):
        return one("Y", X=x, Y=y).counterfactual({"X": x[0], "Y": y[0]}, do={"X": x[0] - 100})["Y"]

    def test_log_linear_data_stay_positive(self):
        assert 0 < self.far(self.x, np.exp(self.x + self.e)) < 1e-30

    def test_a_line_that_zero_holds_back_stays_positive(self):
        y = 2 + self.x + self.e / 2
        assert 0 < self.far(self.x[y > 0.3], y[y > 0.3] - 0.3) < 0.1

    def test_a_line_that_happens_to_be_positive_extrapolates(self):
        y = 50 + 2 * self.x + self.e
        assert self.far(self.x, y) == pytest.approx(y[0] - 200, abs=6)


def test_workers_give_the_same_fits(monkeypatch):
    alone, used = str(fit(GRAPH, table())), []
    monkeypatch.setattr(schedule, "_fit_alone", lambda *task, real=schedule._fit_alone: used.append(1) or real(*task))
    with joblib.parallel_config("threading", n_jobs=2):
        assert str(fit(GRAPH, table())) == alone
    assert len(used) == 3


def test_workers_start_only_where_they_pay():
    assert not schedule._workers(10, [0.1] * 20)
    assert not schedule._workers(1, [100])
    assert schedule._workers(100, [0.5] * 3) or joblib.cpu_count() == 1
