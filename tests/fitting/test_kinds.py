import numpy as np
import pytest

from noiseid.fitting.kinds import infer
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Kind

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=500)


def labels(text):
    return np.array([np.nan if word == "_" else word for word in text.split()], object)


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (labels("b a _ c"), Kind("categorical", ("a", "b", "c"))),
        (np.array([2.5, 7, np.nan]), Kind("categorical", (2.5, 7))),
        (np.arange(20.0), Kind("ordered", tuple(range(20)))),
        (np.arange(21.0), Kind()),
        (np.array([0.5, 1, 1.5]), Kind()),
        (np.maximum(NORMAL, 0), Kind(low=0)),
        (np.clip(NORMAL, -1, 2), Kind(low=-1, high=2)),
        (RNG.geometric(0.1, 500).astype(float), Kind()),  # its least value is common, but so are the next
        (np.zeros((3, 4, 5)), Kind(shape=(4, 5))),
    ],
)
def test_a_column_suggests_its_kind(column, kind):
    assert infer("v", column) == kind


def test_a_declared_kind_is_kept_and_completed():
    assert infer("v", np.array([3.0, 1, 2]), Kind("categorical")).levels == (1, 2, 3)
    assert infer("v", np.array([3.0, 1, 2]), Kind()) == Kind()
    assert infer("v", labels("lo hi"), Kind("ordered", ("lo", "mid", "hi"))).levels == ("lo", "mid", "hi")


@pytest.mark.parametrize(
    ("column", "kind", "message"),
    [
        (np.array([1.0, np.inf]), None, "v is infinite in 1 rows"),
        (np.array([1.0, -2]), Kind(low=0), "the data hold -2"),
        (np.array([1.0, 2.5]), Kind("count"), "the data hold 2.5"),
        (labels("a b"), Kind(), 'the data hold "a" and "b"'),
        (labels("a z"), Kind("categorical", ("a", "b")), 'the data hold "z"'),
        (labels("a b c"), Kind("ordered"), "List them from low to high"),
        (np.arange(1_001).astype(str).astype(object), None, "1,001 levels"),
    ],
)
def test_data_that_do_not_fit_the_kind_are_refused(column, kind, message):
    with pytest.raises(NoiseIdError, match=message):
        infer("v", column, kind)
