import numpy as np
import pandas as pd
import pytest
import sympy

import noiseid as ni
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.evaluation import evaluate

SEX = 'S := Categorical({"m": 1/2, "f": 1/2})'
S, T, X = map(ex.symbol, "STX")


def test_arithmetic_on_a_label_beside_a_param_is_refused():
    scm = ni.SCM.parse(f"param a; {SEX}; Y := a*S + e_Y")
    with pytest.raises(ni.NoiseIdError, match=r"arithmetic on the labels of S\. Compare them"):
        scm.counterfactual({"S": "m", "Y": 1}, do={"S": "f"})
    with pytest.raises(ni.NoiseIdError, match=r"arithmetic on the labels of S\. Compare them"):
        scm.counterfactual(pd.DataFrame({"S": ["m", "f"], "Y": [1.0, 2.0]}), do={"S": "f"})


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("expr", [S + T, 2 * S + X, sympy.Max(S, X), sympy.exp(S), ex.Less(S, X), X * ex.If(X, S, 0)])
def test_only_the_variable_with_labels_is_blamed(expr, exact):
    inputs = {"S": np.array(["m"], object), "T": np.array(["f"], object), "X": np.ones(1, object if exact else float)}
    with pytest.raises(ni.NoiseIdError, match=r"labels of S\."):
        evaluate(expr, inputs, exact)


def test_numbers_in_a_column_that_can_hold_labels_are_numbers():
    assert evaluate(sympy.exp(ex.If(X, 0, ex.label("none"))), {"X": np.ones(2)}).tolist() == [1, 1]


def test_a_param_needs_a_value_only_in_floating_point():
    a = ex.symbol("a")
    assert evaluate(a * X, {"X": np.array([2], object)}, exact=True).tolist() == [2 * a]
    with pytest.raises(ni.NoiseIdError, match="The param 'a' has no value"):
        evaluate(a * X, {"X": np.array([2.0])})
