"""What always holds for fitted answers on tables."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression

import noiseid as ni

GRAPH = [("sex", "pay"), ("age", "pay"), ("member", "pay"), ("pay", "spend"), ("age", "other")]
FLIP = {"do": "sex <- flip(sex)", "targets": ["pay", "spend"]}
pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")


def people(n=600):
    rng = np.random.default_rng(0)
    sex, age, member = rng.choice(["f", "m"], n), rng.integers(18, 70, n), rng.random(n) < 0.5
    pay = np.exp(7 + 0.3 * (sex == "m") + age / 100 + 0.2 * member + 0.5 * rng.normal(size=n))
    columns = {"sex": sex, "age": age, "member": member, "pay": pay.round().astype(int)}
    return pd.DataFrame(
        columns | {"spend": pay**0.5 * rng.lognormal(0, 0.3, n), "other": "text"}, rng.permutation(n) // 2
    )


@pytest.fixture(scope="module", params=["flows", "linear"])
def model(request):
    return ni.fit(GRAPH, people(), backend=request.param, **FLIP)


def test_only_the_planned_mechanisms_are_fitted(model):
    assert set(model.mechanisms) == {"pay", "spend"}
    with pytest.raises(ni.NoiseIdError, match="mechanism of other"):
        model.counterfactual(people().assign(other=1), do="age = 30")


def test_the_effect_is_found_and_positive_stays_positive(model):
    rows = people()
    assert (model.counterfactual(rows, **FLIP).pay / rows.pay)[rows.sex == "f"].median() == pytest.approx(
        1.35, abs=0.12
    )
    assert (model.counterfactual(rows, do={"age": -400}, targets=["pay", "spend"]) > 0).all(axis=None)


def test_setting_a_variable_to_its_value_returns_the_row(model):
    rows = people()
    answer = model.counterfactual(rows, do={"sex": rows.sex, "member": rows.member}, targets=list(rows)[:5])
    pd.testing.assert_frame_equal(answer, rows.iloc[:, :5], check_exact=True)


def test_a_variable_that_was_set_has_that_value(model):
    answer = model.counterfactual(
        people(), do=["sex = F", "member = true", "pay = 7"], targets=["sex", "member", "pay"]
    )
    assert answer.drop_duplicates().to_numpy().tolist() == [["f", True, 7]]


def test_other_columns_and_row_order_never_matter_and_the_data_stay(model):
    rows = people()
    answer = model.counterfactual(rows, **FLIP)
    pd.testing.assert_frame_equal(rows, people())
    assert answer.index.equals(rows.index)
    pd.testing.assert_frame_equal(
        model.counterfactual(rows.drop(columns="other").iloc[::-1, ::-1], **FLIP), answer[::-1]
    )
    answer.iloc[:] = 0
    pd.testing.assert_frame_equal(rows, people())


def test_every_form_of_data_gives_the_same_answer(model, tmp_path):
    rows = people().head(20)
    expected = pytest.approx(model.counterfactual(rows, **FLIP).spend.tolist())
    rows.to_csv(tmp_path / "rows.csv", index=False)
    forms = [pl.from_pandas(rows), pa.Table.from_pandas(rows), rows.to_dict("list"), rows.convert_dtypes()]
    for form in forms:
        answer = model.counterfactual(form, **FLIP)
        assert type(answer) is type(form) and np.asarray(answer["spend"]).tolist() == expected
    assert model.counterfactual(tmp_path / "rows.csv", **FLIP).spend.tolist() == expected
    assert [model.counterfactual(row, **FLIP)["spend"] for row in rows.to_dict("records")] == expected
    assert model.counterfactual(rows.head(0), **FLIP).shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "question", "message"),
    [
        ({}, {"do": "sex = x"}, "levels are f and m"),
        ({}, {"do": "sexx = f"}, "Did you mean 'sex'"),
        ({}, {"do": "age = old"}, "Cannot set age"),
        ({}, {"do": {"age": "old"}}, "age is a number"),
        ({}, {"do": {"age": np.nan}}, "Cannot set age"),
        ({}, {"do": ["age"]}, "needs a value for age"),
        ({}, {"do": {"sex": lambda _: "x"}}, "no level 'x'"),
        ({"sex": "x"}, {}, "sex.*x"),
        ({"pay": np.inf}, {}, "pay is infinite"),
        ({"age": np.nan}, {}, r"mechanism of age.*hidden=\['age'\]"),
    ],
)
def test_bad_questions_name_the_culprit(model, change, question, message):
    with pytest.raises(ni.NoiseIdError, match=message):
        model.counterfactual(people().assign(**change), **FLIP | question)


def test_values_outside_the_data_are_counted(model):
    with pytest.warns(ni.NoiseIdWarning, match="In 2 of 3 rows.*age"):
        model.counterfactual(people().head(3), do={"age": [30, 150, 200]}, targets="pay")


def test_fitting_again_adds_only_what_is_missing():
    first = ni.fit(GRAPH, people(), do="pay", targets="spend")
    second = ni.fit(first, people(), **FLIP)
    assert set(first.mechanisms) == {"spend"} and second.mechanisms["spend"] is first.mechanisms["spend"]
    assert second.counterfactual(people(), **FLIP).equals(
        ni.fit(GRAPH, people(), **FLIP).counterfactual(people(), **FLIP)
    )
    with pytest.warns(ni.NoiseIdWarning, match="nothing to fit"):
        ni.fit(second, people(), **FLIP)
    assert ni.fit(second, people(), do="pay", refit=True).mechanisms["spend"] is not second.mechanisms["spend"]


def test_equations_and_fits_mix():
    rows = people().assign(spend=lambda rows: rows.pay / 2 + 1)
    model = ni.fit(ni.SCM.parse("sex, age -> pay; spend := pay/2 + e_spend"), rows, **FLIP)
    answer = model.counterfactual(rows, **FLIP)
    assert answer.spend.to_numpy() == pytest.approx(answer.pay / 2 + 1) and (answer.pay != rows.pay).all()


def test_an_audit_sees_through_a_proxy(model):
    rows = people()
    proxy, blind = (LinearRegression().fit(rows[[name]], rows.spend) for name in ("pay", "age"))
    audit = model.audit(rows, proxy, do="sex <- flip(sex)")
    assert not audit.fair and audit.affected == 1 and (audit.change[rows.sex == "f"] > 0).all()
    assert model.audit(rows, blind, do="sex <- flip(sex)").fair
    assert model.audit(
        rows.assign(id=1.0), lambda x: x.id * x.age, do="sex = f", features=["id", "age"], fixed="id"
    ).fair


def test_dask_gives_the_same_whatever_the_partitions(model):
    import dask.dataframe as dd
    from distributed import Client

    rows = people().reset_index(drop=True)
    with Client(
        n_workers=1, threads_per_worker=2, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ):
        for parts in 1, 7:
            lazy = model.counterfactual(dd.from_pandas(rows, parts), **FLIP)
            assert isinstance(lazy, dd.DataFrame)
            pd.testing.assert_frame_equal(lazy.compute(), model.counterfactual(rows, **FLIP), rtol=1e-12)


def test_other_forms_hide_no_value_by_accident():
    scm, rows = ni.SCM.parse("X; Y := X + Normal(0, 1)"), pd.DataFrame({"X": [1, 0], "Y": [3, 0], "id": 7}, ["b", "a"])
    assert scm.counterfactual(rows.iloc[0], do="X = 2") == {"Y": 4}
    with pytest.raises(ni.NoiseIdError, match="Did you mean 'y'"):
        scm.distribution(pd.Series({"X": 1, "y": 3}), do="X = 2")
    with pytest.raises(ni.NoiseIdError, match="different indexes"):
        scm.counterfactual({"X": rows.X, "Y": rows.Y.sort_index()}, do="X = 2")
    assert scm.distribution({"X": [1, 0], "Y": np.ma.array([3, 99], mask=[0, 1])}, do="X = 2").mean().tolist() == [4, 2]


def test_a_predictor_gets_other_columns_as_they_are(model):
    rows = people().assign(day=pd.date_range("2020-01-01", periods=600)).drop(columns="other")
    audit = model.audit(rows, lambda x: x.day.dt.day * (x.sex == "f"), do="sex = m", fixed="day")
    assert audit.change.tolist() == (-rows.day.dt.day * (rows.sex == "f")).tolist()
