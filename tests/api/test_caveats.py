"""One odd cell never costs the table, and one rule says which rows are outside the data."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import noiseid as ni

GRAPH = "site, x -> sensor -> y; x -> grade"


def table(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    site, x = rng.choice(["a", "b", "c"], rows), rng.uniform(-2, 2, rows)
    sensor = 8 * np.exp(x / 4 + (site == "b") / 5 + rng.uniform(-0.3, 0.3, rows))
    grade = np.digitize(x + rng.normal(size=rows), [-1, 0, 1])
    return pd.DataFrame({"site": site, "x": x, "sensor": sensor, "y": sensor + rng.normal(size=rows), "grade": grade})


@pytest.fixture(scope="module", params=["linear", "flows"])
def model(request):
    return ni.fit(GRAPH, table(), do=["x"], backend=request.param)


def spoilt(column, value):
    rows = table()[:40]
    rows[column] = rows[column].astype(object)
    rows.loc[7, column] = value
    return rows


@pytest.mark.filterwarnings("ignore:.*extrapolates")
@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("site", "z", "'z'"),
        ("sensor", -1.0, "sensor = -1"),
        ("sensor", np.inf, "sensor is infinite"),
        ("sensor", "broken", "no number"),
        ("sensor", None, "the mechanism of|uncertain"),
        ("x", None, "needs the mechanism of x"),
    ],
)
def test_an_odd_cell_leaves_its_row_blank_and_counted(model, column, value, cause):
    question = {"do": "x = 0.5", "targets": "y"}
    clean = model.counterfactual(table()[:40], **question)
    with pytest.warns(ni.NoiseIdWarning, match=f"In 1 of 40 rows the answer is left blank.*({cause})"):
        answers = model.counterfactual(spoilt(column, value), **question)
    assert answers.y.isna().tolist() == [row == 7 for row in range(40)]
    pd.testing.assert_frame_equal(answers.drop(7), clean.drop(7))


@pytest.mark.filterwarnings("ignore::noiseid.NoiseIdWarning")
@pytest.mark.parametrize(("column", "value"), [("site", "z"), ("grade", 9)])
def test_every_figure_of_that_row_is_blank(model, column, value):
    rows = spoilt(column, value)
    law = model.distribution(rows, do="x = 0.5")
    figures = [law.mean("y"), law.quantile("y", 0.5), law.value("y"), law.mode("grade"), law.probability("y > x")]
    assert law.blank.tolist() == [row == 7 for row in range(40)]
    assert all(figure.isna().equals(law.blank.rename(figure.name)) for figure in figures)
    assert law.summary().loc[7].isna().all()
    assert ni.intervals(model, rows, data=table(), do="x = 0.5", refits=5).effects.rows.eq(39).all()
    assert not model.audit(rows, lambda x: 0 * x.y + 0 * x.grade, do="x = 0.5", features=["y", "grade"]).fair


@pytest.mark.filterwarnings("ignore::noiseid.NoiseIdWarning")
def test_a_reading_at_zero_is_answered_if_it_can_be(model):
    answers = model.counterfactual(spoilt("sensor", 0.0), do="x = 0.5", targets="sensor").sensor
    assert answers.drop(7).notna().all() and not answers[7] > 1


@pytest.mark.filterwarnings("ignore::noiseid.NoiseIdWarning")
def test_other_frames_and_other_calls_forgive_it_too(model):
    rows = spoilt("site", "z")
    assert model.log_prob(rows).sensor.isna().sum() == 1
    answers = model.counterfactual(pl.from_pandas(rows), do="x = 0", targets=["site", "y"])
    assert answers["site"].null_count() == 1


def test_one_unit_or_a_table_with_no_good_row_is_refused(model):
    for evidence in spoilt("site", "z").loc[7].to_dict(), table().assign(site="z"):
        with pytest.raises(ni.NoiseIdError, match="'z'"):
            model.distribution(evidence, do="x = 0")


def test_a_stated_equation_still_refuses_the_table():
    stated = ni.fit("x -> sensor; y := sensor + Uniform(-9, 9)", table(), do=["x"], backend="linear")
    with pytest.raises(ni.NoiseIdError, match="row 7 is impossible"):
        stated.counterfactual(spoilt("y", 99.0), do="x = 0")


@pytest.mark.filterwarnings("ignore:.*extrapolates")
@pytest.mark.parametrize("backend", ["linear", "flows"])
def test_a_table_with_blanks_answers_the_question_that_it_was_fitted_for(backend):
    rows = table()
    for at, name in enumerate(["site", "x", "sensor", "y"]):
        rows.loc[at, name] = None
    model = ni.fit(GRAPH, rows, do=["x"], targets="y", backend=backend)
    assert model.distribution(rows, do="x = 1", targets="y").mean().notna().all()
    with pytest.warns(ni.NoiseIdWarning, match="In 3 of 600 rows the answer is left blank.*Use distribution"):
        assert model.counterfactual(rows, do="x = 1", targets="y").y.isna().sum() == 3  # the site cancels


def counted(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    return result, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("backend", ["linear", "flows"])
def test_collinear_parents_are_named_and_every_row_counted(backend):
    inches, noise = np.random.default_rng(0).normal(size=(2, 400))
    rows = pd.DataFrame({"inches": 67 + 4 * inches, "weight": 150 + 12 * inches + 9 * noise})
    rows["cm"] = np.round(2.54 * rows.inches)
    with pytest.warns(ni.NoiseIdWarning, match="cm and inches determine one another"):
        model = ni.fit("inches, cm -> weight", rows, do=["inches"], backend=backend)
    with pytest.warns(ni.NoiseIdWarning, match="In 400 of 400 rows .* cm and inches are collinear"):
        model.counterfactual(rows, do="inches <- inches + 0.6")
    assert ni.outside(model, rows, do="inches <- inches + 0.6").all()
    assert ni.outside(model, rows, do=["inches <- inches + 1", "cm <- cm + 2.54"]).mean() < 0.03


@pytest.mark.parametrize("backend", ["linear", "flows"])
def test_the_warning_and_every_call_count_the_same_rows(backend):
    x, w, e = np.random.default_rng(0).normal(size=(3, 1_000))
    train = pd.DataFrame({"x": x, "w": x + w / 3, "y": 2 * x + w / 3 + e})
    model = ni.fit("x, w -> y", train, do=["x"], backend=backend)
    rows = pd.DataFrame(
        [(0.1, 0, 0), (1.5, 1.5, 3), (1.5, -0.5, 1), (0.1, 0, 9), (9, 0, 9)],
        ["ordinary", "counterfactual parents", "factual parents", "noise", "range"],
        ["x", "w", "y"],
    )
    law, said = counted(lambda: model.distribution(rows, do="x = 0"))
    assert "In 4 of 5 rows" in said and "y is extreme" in said and "x is outside" in said and "in w and x" in said
    assert counted(lambda: model.counterfactual(rows, do="x = 0"))[1] == said
    intervals = ni.intervals(model, rows, data=train, do="x = 0", refits=5)
    for found in law.outside, ni.outside(model, rows, do="x = 0"), intervals.outside:
        assert found.tolist() == [False, True, True, True, True]


@pytest.mark.filterwarnings("ignore:.*extrapolates")
def test_an_audit_refuses_a_feature_that_the_model_lacks(model):
    rows = table().assign(log_sensor=lambda rows: np.log(rows.sensor), id=1)
    with pytest.raises(ni.NoiseIdError, match="given log_sensor and id, which the model lacks"):
        model.audit(rows, lambda x: x.log_sensor, do="x = 0")
    with pytest.raises(ni.NoiseIdError, match="given log_sensor, which"):
        model.audit(rows, lambda x: x.log_sensor, do="x = 0", fixed="id")
    with pytest.raises(ni.NoiseIdError, match="sensor cannot be fixed"):
        model.audit(rows, lambda x: x.sensor, do="x = 0", features="sensor", fixed="sensor")
    audit = model.audit(rows, lambda x: x.id, do="x = 0", features="id", fixed="id")
    assert audit.fair and "leaves id unchanged" in repr(audit)


@pytest.mark.filterwarnings("ignore::noiseid.NoiseIdWarning")
def test_a_partition_with_no_good_row_does_not_cost_a_dask_table(model):
    import dask.dataframe as dd

    lazy = dd.from_pandas(spoilt("site", "z")[:8], chunksize=7)
    assert model.counterfactual(lazy, do="x = 0", targets="y").compute().y.isna().tolist() == [False] * 7 + [True]


def test_they_count_the_same_rows_through_a_tied_mediator():
    rows = table(1_500).assign(sensor=lambda rows: np.round(2 * rows.sensor) / 2)
    model = ni.fit("site, x -> sensor; x, sensor -> y", rows, do=["site"])
    do = ["site = b", "sensor := sensor + 3"]
    assert f"In {ni.outside(model, rows, do=do).sum()} of" in counted(lambda: model.counterfactual(rows, do=do))[1]
