"""The brain MRI graph of Pawlowski, Castro and Glocker (2020), trained on some people and measured on others.

SLICES is an .npz file with one row per person: `images` and their segmentations `labels`, both of shape
(people, slices, height, width), and `age`, `sex`, `brain_volume` and `ventricle_volume`. The trained network
is kept in FOLDER, and reused from there. Needs matplotlib.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

import noiseid as ni

GRAPH = ni.SCM.parse("""
    sex, age -> brain_volume
    age, brain_volume -> ventricle_volume
    brain_volume, ventricle_volume -> image
""")
VOLUMES = ["brain_volume", "ventricle_volume"]
LATERAL_VENTRICLES = (51, 52)
MARGIN, DARK = 3, 0.6


class Gauge:
    """Measures images by a threshold and the factual segmentation, since a counterfactual has none of its own."""

    def __init__(self, people):
        self.brain, self.ventricles = people["labels"] > 0, np.isin(people["labels"], LATERAL_VENTRICLES)
        self.near = ndimage.binary_dilation(self.ventricles, np.ones((1, 1, 3, 3)), iterations=MARGIN)
        typical = [np.median(image[brain]) for image, brain in zip(people["image"], self.brain, strict=True)]
        self.threshold = DARK * np.reshape(typical, (-1, 1, 1, 1))

    def areas(self, images):
        """For each person, the dark pixels in and around the ventricles, and the bright ones anywhere."""
        dark = images < self.threshold
        return {"ventricles": (dark & self.near).sum(axis=(1, 2, 3)), "tissue": (~dark).sum(axis=(1, 2, 3))}


def take(people, rows):
    return {name: values[rows] for name, values in people.items()}


def logs(people):
    return np.column_stack([np.ones(len(people[VOLUMES[0]])), *(np.log(people[name]) for name in VOLUMES)])


def measure(model, people, do, slopes):
    """What an intervention does to the volumes and the images, and what the training people lead one to expect."""
    answer, gauge = model.counterfactual(people, do=do, targets=[*VOLUMES, "image"]), Gauge(people)
    before, after = gauge.areas(people["image"]), gauge.areas(answer["image"])
    row = {"people": len(people["age"])} | {name: np.median(answer[name] / people[name]) for name in VOLUMES}
    for name, slope in slopes.items():
        row[f"{name} area"] = np.median(after[name] / before[name])
        row[f"{name} area, expected"] = np.median(np.exp((logs(answer) - logs(people)) @ slope))
        row[f"{name} grew in"] = (after[name] > before[name]).sum()
    change = abs(answer["image"] - people["image"])
    for name, amount in {"squared change": change**2, "absolute change": change, "brain": gauge.brain}.items():
        row[f"share of the {name} near the ventricles"] = amount[gauge.near].sum() / amount.sum()
    return row, answer["image"]


def main(slices, folder):
    folder.mkdir(parents=True, exist_ok=True)
    everyone = dict(np.load(slices))
    everyone["image"] = everyone.pop("images")
    order = np.random.default_rng(0).permutation(len(everyone["age"]))
    test, train = (take(everyone, rows) for rows in np.split(order, [len(order) // 5]))
    if not (saved := folder / "brain.nid").exists():
        start, processor = time.monotonic(), time.process_time()
        ni.fit(GRAPH, train, do=VOLUMES, targets="image").save(saved)
        print(f"{time.monotonic() - start:.0f} s, of the processor {time.process_time() - processor:.0f} s")
    model = ni.fit(saved, train, do=["age", "sex"])
    for name, mechanism in model.mechanisms.items():
        print(f"{name}: {mechanism}")
    gauge = Gauge(test)
    agreement = np.corrcoef(gauge.areas(test["image"])["ventricles"], gauge.ventricles.sum(axis=(1, 2, 3)))
    print(f"The gauge's correlation with the segmented ventricles: {agreement[0, 1]:.3f}")
    areas = Gauge(train).areas(train["image"])
    slopes = {name: np.linalg.lstsq(logs(train), np.log(area))[0] for name, area in areas.items()}
    young, men = take(test, test["age"] <= 60), take(test, test["sex"] == "M")
    questions = {
        "age + 20": (young, "age <- age + 20"),
        "ventricles x 1.5": (test, "ventricle_volume <- 1.5*ventricle_volume"),
        "brain x 0.95": (test, "brain_volume <- 0.95*brain_volume"),
        "men as women": (men, {"sex": "F"}),
        "age + 20, ventricles held": (young, ["age <- age + 20", "ventricle_volume <- ventricle_volume"]),
    }
    rows, middle = {}, everyone["image"].shape[1] // 2
    for name, (people, do) in questions.items():
        rows[name], images = measure(model, people, do, slopes)
        ni.compare_images(people["image"][:6, middle], images[:6, middle]).savefig(folder / f"{name}.png")
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slices", type=Path)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))
