"""Intervals for estimation error, and rows outside the training data."""

import numpy as np
import pandas as pd
import pytest

import noiseid as ni
from noiseid_regression import linear

TRUTH = ni.SCM.parse("X := Normal(0, 1); W := Normal(2*X, 1); Y := Normal(X + 3*W, 1)")
ROWS = TRUTH.sample(400, seed=0)
MODEL = ni.fit(TRUTH.graph, ROWS, backend="linear")
UNIT = {"X": 1.0, "W": 3.0, "Y": 12.0}


def test_the_width_is_that_of_least_squares():
    line = ni.intervals(MODEL, UNIT, data=ROWS, do="X = 2", targets="W", refits=200).units["W"].iloc[0]
    error = 1 / ROWS.X.std() / np.sqrt(len(ROWS))
    assert (line.high - line.low) / 2 == pytest.approx(1.645 * error, rel=0.2)
    assert line.estimate == MODEL.counterfactual(UNIT, do="X = 2")["W"] == line["noise low"] == line["noise high"]


def test_uncertain_noise_is_told_apart_from_estimation_error():
    line = ni.intervals(MODEL, {"X": 1.0, "Y": 12.0}, data=ROWS, do="W = 0", targets="Y").units["Y"].iloc[0]
    assert line["noise high"] - line["noise low"] == pytest.approx(2 * 1.645 * 0.9**0.5, rel=0.1)
    assert 0 < line.high - line.low < 0.8


def test_only_the_planned_mechanisms_are_refitted():
    class Counting:
        def fit(self, training):
            fitted.append(training.name)
            return linear.backend.fit(training)

    fitted = []
    result = ni.intervals(MODEL, ROWS, data=ROWS, do="W <- W + 1", targets="Y", backend=Counting(), refits=5)
    assert fitted == ["Y"] * 5 and result.refitted == ("Y",)


def test_groups_get_their_mean_effect_and_rows_keep_their_index():
    rows = ROWS.assign(side=np.where(ROWS.X > 0, "right", "left")).set_axis(ROWS.index + 7)
    result = ni.intervals(MODEL, rows, data=ROWS, do="X = 0", targets="Y", by="side", level=0.999)
    for side, group in rows.groupby("side"):
        line = result.effects.loc["Y", f"side = {side}"]
        assert line.rows == len(group) and line.low < -7 * group.X.mean() < line.high < line.low + 1.5
    assert result.units.index.equals(rows.index) and result.outside.index.equals(rows.index)


def test_a_label_gets_intervals_for_its_probability():
    rows = ROWS.assign(Y=np.where(ROWS.W > 0, "yes", "no"))
    result = ni.intervals("X -> Y", {"X": -1.0, "Y": "no"}, data=rows, do="X = 0", backend="linear", refits=10)
    line = result.units['Y == "yes"'].iloc[0]
    assert 0.3 < line.low < line.estimate < line.high < 0.7


def test_a_half_that_makes_a_row_impossible_is_passed_over():
    rows = ROWS.assign(Y=np.r_[-0.01, np.exp(ROWS.W[1:] / 2)])  # without its first row, Y is fitted as positive
    result = ni.intervals("X -> Y", rows, data=rows, do="X = 1", backend="linear", refits=5)
    assert (result.units["Y", "low"] < result.units["Y", "high"]).all()


def test_the_same_seed_gives_the_same_intervals_from_a_saved_model(tmp_path):
    MODEL.save(tmp_path / "m.nid")
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    saved = ni.intervals(tmp_path / "m.nid", UNIT, data=tmp_path / "rows.csv", do="X = 2", refits=5)
    pd.testing.assert_frame_equal(saved.units, ni.intervals(MODEL, UNIT, data=ROWS, do="X = 2", refits=5).units)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ROWS[:200]}, "not the 400 rows that trained"),
        ({"data": TRUTH.sample(400, seed=1)}, "not the 400 rows that trained"),
        ({"data": None}, "need the training rows"),
        ({"level": 90}, "level lies between"),
        ({"by": "W"}, "Group by a column"),
        ({"by": "side"}, "no column 'side'"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        ni.intervals(MODEL, ROWS, do="X = 0", **{"data": ROWS} | options)


def test_parents_can_be_outside_jointly_while_each_is_in_its_range():
    rows = pd.DataFrame({"X": [1.5, 1.5, -1.5], "W": [3.1, 3.1, -3.1], "Y": [10, 10, -10]}, index=list("abc"))
    assert ni.outside(MODEL, rows, do={"W": [3, -3, -3]}).to_dict() == {"a": False, "b": True, "c": False}
    assert ni.outside(MODEL, UNIT, do="X = 50") is True
    assert not ni.outside(TRUTH, UNIT, do="X = 50")  # an equation has no training data
