import io

import numpy as np
import pytest

from noiseid.model.errors import NoiseIdError
from noiseid.views.images import compare_images


def panels(figure):
    return [axes.images[0] for axes in figure.axes if axes.images]


def test_images_share_a_scale_and_differences_keep_their_sign():
    factual = np.full((2, 8, 9), 200, np.uint8)
    counterfactual = np.stack([np.full((8, 9), 100, np.uint8), np.full((8, 9), 250, np.uint8)])
    figure = compare_images(factual, counterfactual, ["$1^", "$2_$"])
    assert [panel.get_array().mean() for panel in panels(figure)] == pytest.approx([2 / 3, 2 / 3, 0, 1, -100, 50])
    assert panels(figure)[-1].get_clim() == (-100, 100)
    assert figure.canvas.manager is None  # pyplot does not know of it
    figure.savefig(io.BytesIO(), dpi=20)


@pytest.mark.parametrize("axis", [1, 3])
def test_colour_channels_may_come_first_or_last(axis):
    changed = np.zeros((1, 8, 9, 3)) + np.array([0.2, -0.7, 0])
    top, _, bottom = panels(compare_images(*(np.moveaxis(each, 3, axis) for each in (0 * changed, changed))))
    assert top.get_array().shape == (8, 9, 3)
    assert (bottom.get_array() == -0.7).all()


@pytest.mark.parametrize(
    ("factual", "counterfactual", "titles", "message"),
    [
        (np.zeros((8, 8)), np.zeros((8, 8)), (), r"shape \(8, 8\)"),
        (np.zeros((99, 8, 8)), np.zeros((99, 8, 8)), (), "1 to 24 rows"),
        (np.zeros((1, 5, 8, 8)), np.zeros((1, 5, 8, 8)), (), "1, 3 or 4 channels"),
        (np.zeros((2, 8, 8)), np.zeros((3, 8, 8)), (), "same rows"),
        (np.zeros((2, 8, 8)), np.zeros((2, 8, 8)), ["one"], "1 titles"),
        (np.zeros((2, 8, 8)), np.full((2, 8, 8), np.nan), (), "blank"),
    ],
)
def test_what_cannot_be_drawn_is_refused(factual, counterfactual, titles, message):
    with pytest.raises(NoiseIdError, match=message):
        compare_images(factual, counterfactual, titles)
