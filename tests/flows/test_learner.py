"""What real data hold and the default learner can represent. Errors are in the variable's own units."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from scipy.stats import norm

import noiseid as ni

transforms = pytest.importorskip("nflows.transforms")
pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")


def fit(rows, **options):
    return ni.fit([(name, "Y") for name in rows.columns.drop("Y")], rows, do=[rows.columns[0]], **options)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def study(seed, rows=800, covariates=20):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, covariates))
    table = pd.DataFrame(x).add_prefix("x")
    table.insert(0, "T", 1 * (rng.random(rows) < expit(x[:, 0] - 0.5)))
    return table, x, rng


def effect_error(table, control, treated, rng):
    table["Y"] = np.where(table["T"], treated, control) + rng.normal(size=len(table))
    model = fit(table)
    effects = model.counterfactual(table, do={"T": 1}).Y - model.counterfactual(table, do={"T": 0}).Y
    return rms(effects - (treated - control)), str(model.mechanisms["Y"])


@pytest.mark.parametrize("seed", range(3))
def test_a_treatment_that_changes_the_whole_response(seed):
    table, x, rng = study(seed)
    index = x @ rng.choice([0, 0.3], 20)
    error, _ = effect_error(table, 3 * np.exp(index), 4 + index, rng)
    assert error < 0.5  # the effects' own spread is about 5


@pytest.mark.parametrize("seed", range(3))
def test_many_weak_interactions_are_one_block(seed):
    table, x, rng = study(seed)
    control = x @ rng.normal(0, 0.5, 20)
    error, chosen = effect_error(table, control, control + 2 + x @ rng.normal(0, 0.2, 20), rng)
    assert "every slope varying with T" in chosen and error < 0.45  # a constant effect would miss by 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_cause_keeps_its_effect_beside_an_index(seed):
    table, x, rng = study(seed, 3_000, 6)
    table["Y"] = 0.15 * table["T"] + abs(x.sum(axis=1) + 1) + rng.normal(0, 0.5, len(table))
    model = fit(table)
    assert "index" in str(model.mechanisms["Y"])
    assert model.effect(table, do="T = 1", versus="T = 0").mean().mean() == pytest.approx(0.15, abs=0.06)


def calendar(seed, rows):
    """Each of 120 days has a level of its own, which no curve follows."""
    levels = np.random.default_rng(0).normal(size=120)
    rng = np.random.default_rng(seed)
    x, day = rng.normal(size=rows), rng.integers(120, size=rows)
    score = np.tanh(x) + levels[day]
    return pd.DataFrame({"X": x, "day": day + 0.5, "Y": score + rng.normal(0, 0.5, rows)}), score


@pytest.fixture(scope="module")
def boosted():
    return fit(calendar(1, 3_000)[0])


def test_trees_find_fine_structure_and_their_noise_is_that_of_new_rows(boosted):
    new, _ = calendar(2, 3_000)
    assert "boosted trees" in str(boosted.mechanisms["Y"])
    assert boosted.log_prob(new).Y.mean() > norm(0, 0.5).logpdf(0) - 0.5 - 0.15  # without them, 0.7 lower
    assert np.mean(abs(boosted.abduct(new).iloc[:, 0]) < norm.ppf(0.95)) == pytest.approx(0.9, abs=0.025)


def test_trees_leave_the_response_to_a_smooth_cause_smooth(boosted):
    new, _ = calendar(2, 3_000)
    moved = boosted.counterfactual(new, do={"X": new.X + 0.1}).Y - new.Y
    assert rms(moved - (np.tanh(new.X + 0.1) - np.tanh(new.X))) < 0.02


def test_a_model_with_trees_is_the_same_again_and_opens_without_lightgbm(boosted, tmp_path):
    rows, _ = calendar(1, 3_000)
    expected = boosted.log_prob(rows).Y
    assert fit(rows).log_prob(rows).Y.equals(expected)
    assert pickle.loads(pickle.dumps(boosted)).log_prob(rows).Y.equals(expected)
    boosted.save(tmp_path / "model.nid")
    unit = rows.iloc[0].to_dict()
    program = "import sys; sys.modules['lightgbm'] = None; import noiseid; "
    program += f"print(noiseid.read(sys.argv[1]).log_prob({unit})['Y'])"
    run = subprocess.run([sys.executable, "-c", program, tmp_path / "model.nid"], capture_output=True, check=True)
    assert float(run.stdout) == pytest.approx(expected[0], rel=1e-12)


def test_a_sound_model_with_trees_is_not_called_miscalibrated_on_its_training_rows():
    a, b, c, e = np.random.default_rng(0).normal(size=(4, 2_000))
    steps = 2 * (a > 0) * (b > 0) + 1.5 * (c > 0.5) * (a < 0.3) + 0.7 * np.sign(b * c)
    rows = pd.DataFrame({"a": a, "b": b, "c": c, "Y": steps + 0.3 * e})
    model = fit(rows)
    assert "trees" in str(model.mechanisms["Y"])
    assert "miscalibrated" not in str(ni.check(model, rows, do="a"))


@pytest.mark.parametrize("levels", [["no", "yes"], ["a", "b", "c"]])
def test_a_label_follows_fine_structure(levels):
    def labelled(seed):
        rows, score = calendar(seed, 3_000)
        cuts = np.r_[-np.inf, np.linspace(-0.5, 0.5, len(levels) - 1), np.inf]
        seen = np.searchsorted(cuts, rows.Y) - 1
        chance = ndtr((cuts[seen + 1] - score) / 0.5) - ndtr((cuts[seen] - score) / 0.5)
        return rows.assign(Y=np.array(levels)[seen]), np.log(chance).mean()

    model = fit(labelled(1)[0])
    new, best = labelled(2)
    assert model.log_prob(new).Y.mean() > best - 0.16


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("recorded", [lambda y: y, lambda y: 1 * (y > 0)], ids=["number", "label"])
def test_a_smooth_truth_gets_no_trees(recorded, seed):
    x, w, e = np.random.default_rng(seed).normal(size=(3, 2_000))
    model = fit(pd.DataFrame({"X": x, "W": w, "Y": recorded(np.sin(x) + w / 2 + e)}))
    assert "trees" not in str(model.mechanisms["Y"])


def test_a_label_with_many_parents_does_not_overfit_and_a_rare_one_keeps_its_rate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6_000, 30))
    score = x.sum(axis=1) / 4 - 3
    table = pd.DataFrame(x).add_prefix("x").assign(Y=1 * (score + rng.normal(size=len(x)) > 0))
    model = fit(table[:600])
    assert np.exp(model.log_prob(table[:600].assign(Y=1)).Y).mean() == pytest.approx(table.Y[:600].mean(), rel=0.1)
    assert model.log_prob(table[600:]).Y.mean() > np.log(ndtr(score * (2 * table.Y - 1))).mean() - 0.05


@pytest.mark.parametrize("slope", [0, 1])
def test_the_weights_of_two_modes_shift_with_a_parent(slope):
    def draw(seed):
        rng = np.random.default_rng(seed)
        x, w = rng.normal(size=(2, 2_000))
        upper = expit(2 * x)
        y = np.where(rng.random(2_000) < upper, 2, -2) + slope * w + rng.normal(0, 0.4, 2_000)
        density = upper * norm.pdf(y - slope * w, 2, 0.4) + (1 - upper) * norm.pdf(y - slope * w, -2, 0.4)
        return pd.DataFrame({"X": x, "W": w, "Y": y}), np.log(density).mean()

    model = fit(draw(0)[0])
    new, best = draw(1)
    assert "weights of the modes" in str(model.mechanisms["Y"])
    assert model.log_prob(new).Y.mean() > best - 0.05


@pytest.mark.parametrize("backend", ["flows", "nflows"])
def test_nflows_fits_and_runs_the_flow(backend, monkeypatch):
    calls = []
    cascade = transforms.CompositeTransform._cascade
    counting = staticmethod(lambda *arguments: calls.append(1) or cascade(*arguments))
    monkeypatch.setattr(transforms.CompositeTransform, "_cascade", counting)
    x, e = np.random.default_rng(0).normal(size=(2, 1_000))
    rows = pd.DataFrame({"X": x, "Y": np.sin(x) + e / 3})
    model = fit(rows, backend=backend)
    fitting = len(calls)
    assert rms(model.counterfactual(rows, do={"X": x / 2}).Y - np.sin(x / 2) - e / 3) < 0.1
    assert len(calls) > fitting > 0
