"""What a fitted model knows of its training data, and what it does when they no longer serve."""

import numpy as np
import pandas as pd
import pytest
import torch

import noiseid as ni

X, E, F = np.random.default_rng(0).normal(size=(3, 400))
ROWS = pd.DataFrame({"X": X, "Y": X + E, "Z": X + E + F})


def test_no_question_reads_a_latent_variable_that_a_fit_absorbed():
    model = ni.fit("X; H := 2*X + Normal(0, 1); H -> Y; latent H", ROWS)
    for ask in (
        lambda: model.distribution({"X": 1, "Y": 9}, do="Y := H"),
        lambda: model.harm({}, do="X = 1", utility="H"),
    ):
        with pytest.raises(ni.NoiseIdError, match="H is latent"):
            ask()


@pytest.mark.parametrize("backend", ["flows", "linear"])
@pytest.mark.parametrize(("seen", "do"), [({"X": 50, "Y": 1, "Z": 1}, "X = 0"), ({"X": 0, "Z": 1}, "Y := Y + 50")])
def test_factual_and_hidden_parents_outside_the_data_are_warned_of(backend, seen, do):
    with pytest.warns(ni.NoiseIdWarning, match="extrapolates"):
        ni.fit("X -> Y -> Z", ROWS, backend=backend).distribution(seen, do=do)


def test_labels_that_determine_one_another_are_warned_of():
    city = np.floor(X).clip(-2, 1)
    rows = ROWS.assign(
        city=city.astype(str).astype(object) + "c", region=np.where(city < 0, "west", "east"), other=F > 0
    )
    with pytest.warns(ni.NoiseIdWarning, match="^city and region determine"):
        ni.fit("city, region, other -> Y", rows, do="city", backend="linear")
    assert "Y" in ni.fit("city, other, Z -> Y", rows, do="city", backend="linear").mechanisms


def test_intervals_refuse_another_outcome_column():
    with pytest.raises(ni.NoiseIdError, match="not the 400 rows"):
        ni.intervals(ni.fit("X -> Y", ROWS, do="X"), ROWS, data=ROWS.assign(Y=1000 * F), do="X = 0")


def test_a_refit_infers_kinds_anew_and_only_a_refit_can_change_one(tmp_path):
    ni.fit("X -> Y, Z", ROWS.assign(Y=ROWS.Y.clip(0)), do="X", targets="Y").save(tmp_path / "m.nid")
    model = ni.read(tmp_path / "m.nid")
    assert model.kinds["Y"].low == 0 and ni.fit(model, ROWS, do="X", refit=True).kinds["Y"] == ni.Kind()
    assert "Z" in ni.fit(model, ROWS, do="X", kinds={"Y": "continuous"}).mechanisms
    with pytest.raises(ni.NoiseIdError, match="another kind for Y"):
        ni.fit(model, ROWS, do="X", kinds={"Y": ni.Kind(low=-6, high=6)})


def test_a_measurement_in_few_rows_is_no_list_of_levels():
    model = ni.fit("X -> Y", pd.DataFrame({"X": X, "Y": (100 + 20 * X + 5 * E).round()})[:20], do="X")
    assert model.counterfactual({"X": 0, "Y": 101}, do="X = 0.5")["Y"] == pytest.approx(111, abs=3)
    with pytest.raises(ni.NoiseIdError, match="X is a number"):
        model.counterfactual({"X": 0, "Y": 101}, do='X := "a"')


def test_vectors_withstand_a_wild_row_and_know_their_range():
    vectors = np.c_[X + E, X + F]
    vectors[-1, 0] = 1e6
    with torch.inference_mode():
        model = ni.fit("X -> V -> Y", {"X": X, "V": vectors, "Y": X + E + F}, do="X")
    unit = {"X": 0.0, "V": np.zeros(2), "Y": 0.0}
    assert model.counterfactual(unit, do="X = 1", targets="V")["V"] == pytest.approx([1, 1], abs=0.4)
    with pytest.warns(ni.NoiseIdWarning, match="extrapolates"):
        model.counterfactual(unit, do={"V": np.full(2, -100.0)})
    with pytest.raises(ni.NoiseIdError, match="shape"):
        model.counterfactual(unit, do="V = 0")
