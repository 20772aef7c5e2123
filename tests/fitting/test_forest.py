"""Our own evaluation of LightGBM's trees, against LightGBM's."""

import lightgbm
import numpy as np
import pytest

from noiseid.fitting.forest import Forest
from noiseid_regression.boosting import _forest


@pytest.mark.parametrize("leaves", [2, 9, 32])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_forest_gives_the_mean_of_its_boosters(outputs, leaves):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(2_000, 2)), rng.integers(-2, 3, 2_000), np.zeros(2_000)]
    y = np.digitize(x[:, 0] * x[:, 2] + np.sin(3 * x[:, 1]), [-0.5, 0.5])
    settings = {"num_leaves": leaves, "num_class": outputs, "min_data_in_leaf": 3, "verbose": -1}
    settings["objective"] = "l2" if outputs == 1 else "multiclass"
    boosters = [lightgbm.train(settings, lightgbm.Dataset(x[part::2], y[part::2]), 12) for part in range(2)]
    forest = _forest([booster.model_to_string() for booster in boosters], [np.zeros(0, int)] * 4, outputs)

    on_thresholds = np.resize(forest.splits.threshold[abs(forest.splits.threshold) > 1e-30], (50, 4))  # not 0
    new = np.r_[x, on_thresholds, 9 * x[:20].repeat(3, axis=0)]
    expected = np.mean([booster.predict(new, raw_score=True) for booster in boosters], axis=0)
    assert Forest.load(forest.state())(new.T) == pytest.approx(np.atleast_2d(expected.T), abs=1e-12)
    assert forest(new[:0].T).shape == (outputs, 0)
