"""Morpho-MNIST (Pawlowski, Castro and Glocker, 2020), scored against true counterfactual images.

An image's noise is the MNIST digit that it is drawn from, so the truth is that digit drawn again.
Needs scikit-image. The data and the trained networks are kept in FOLDER, and reused from there.
"""

import argparse
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from scipy import ndimage, stats
from scipy.special import expit, logit
from skimage.morphology import skeletonize

import noiseid as ni

SCALARS = ["thickness", "intensity"]
FULL = [("thickness", "intensity"), ("thickness", "image"), ("intensity", "image")]
HELD_OUT, FINE = 1_000, 6


def stroke(image):
    """The stroke's thickness in pixels, and the signed distance to its edge on a finer grid."""
    large = ndimage.zoom(image.astype(float), FINE, grid_mode=True, mode="grid-constant")
    inked = large >= large.max() / 2
    depth, gap = (ndimage.distance_transform_edt(side) for side in (inked, ~inked))
    return 2 * depth[skeletonize(inked)].mean() / FINE, np.where(inked, depth - 0.5, 0.5 - gap)


def brightness(image):
    return np.median(image[image >= image.max() / 2]).astype(float)


def draw(digits, thickness, intensity):
    images = np.empty_like(digits, np.uint8)
    for row, digit in enumerate(digits):
        width, distance = stroke(digit)
        grown = expit(2 * (distance + (thickness[row] - width) * FINE / 2))
        small = grown.reshape(28, FINE, 28, FINE).mean(axis=(1, 3))
        images[row] = (small * intensity[row] / brightness(small)).clip(0, 255).round()
    return {"thickness": thickness, "intensity": intensity, "image": images}


def worlds(path, folder):
    """The training rows, the held-out rows, and the latter under each of three interventions."""
    stored, rng = np.load(path), np.random.default_rng(0)
    digits = rng.permutation(np.concatenate([each for each in stored.values() if each.shape[1:] == (28, 28)]))
    thickness, noise = 0.5 + rng.gamma(10, 0.2, len(digits)), rng.normal(size=len(digits))
    test, train = slice(HELD_OUT), slice(HELD_OUT, None)

    def intensity(rows, thickness):
        return 64 + 191 * expit(0.5 * noise[rows] + 2 * thickness - 5)

    old, new = thickness[test], rng.permutation(thickness[test])
    brighter = (intensity(test, old) + 25).clip(max=250)
    settings = {
        "train": (train, thickness[train], intensity(train, thickness[train])),
        "test": (test, old, intensity(test, old)),
        "thickness": (test, new, intensity(test, new)),
        "intensity": (test, old, brighter),
        "both": (test, new, 64 + 191 * expit(rng.normal(size=HELD_OUT) + 2 * new - 5)),
    }
    for name, (rows, *parents) in settings.items():
        if not (folder / f"{name}.npz").exists():
            np.savez(folder / f"{name}.npz", **draw(digits[rows], *parents))
    return {name: dict(np.load(folder / f"{name}.npz")) for name in settings}


def measured(images):
    """The images, with the thickness and the intensity that they show."""
    thickness, intensity = np.transpose([(stroke(image)[0], brightness(image)) for image in images])
    return {"pixel": images.astype(float), "thickness": thickness, "intensity": intensity}


def errors(images, truth):
    return {name: abs(values - truth[name]).mean() for name, values in measured(images).items()}


def likelihoods(train, test):
    thickness, share = test["thickness"], (test["intensity"] - 64) / 191
    true_intensity = stats.norm.logpdf(logit(share), 2 * thickness - 5, 0.5) - np.log(191 * share * (1 - share))
    figures = {"true": {"thickness": stats.gamma.logpdf(thickness, 10, 0.5, 0.2), "intensity": true_intensity}}
    for name, graph in ("no edge", nx.empty_graph(SCALARS, nx.DiGraph)), ("full", FULL[:1]):
        figures[name] = ni.fit(graph, train).log_prob(test)
    return {name: {each: logs[each].mean() for each in SCALARS} for name, logs in figures.items()}


def full_model(train, backend, folder):
    """The image's mechanism is trained once; the second call adds the one that the model still lacks."""
    if not (saved := folder / f"{backend}.nid").exists():
        start, processor = time.monotonic(), time.process_time()
        ni.fit(FULL, train, do=SCALARS, targets="image", backend=backend).save(saved)
        print(f"{backend}: {time.monotonic() - start:.0f} s, of the processor {time.process_time() - processor:.0f} s")
    model = ni.fit(saved, train, do=["thickness"])
    print(model.mechanisms["image"])
    return model


def main(mnist, folder, backends):
    folder.mkdir(parents=True, exist_ok=True)
    data = worlds(mnist, folder)
    train, test, thicker = data["train"], data["test"], {"thickness": data["thickness"]["thickness"]}
    print(pd.DataFrame(likelihoods(train, test)).T.round(3))
    # With no edges, nothing that is set reaches the image, so no mechanism is needed.
    independent = ni.SCM(nx.empty_graph([*SCALARS, "image"], nx.DiGraph))
    unchanged = independent.counterfactual(test, do=thicker, targets="image")["image"]
    shown = {world: measured(data[world]["image"]) for world in (*SCALARS, "both")}
    scores = {("independent", "thickness", ""): errors(unchanged, shown["thickness"])}
    questions = {
        # The conditional model lacks thickness -> intensity, so it answers as if intensity were held.
        ("conditional", "thickness"): thicker | {"intensity": test["intensity"]},
        ("full", "thickness"): thicker,
        ("full, given the true intensity", "thickness"): {name: data["thickness"][name] for name in SCALARS},
        ("full", "intensity"): {"intensity": data["intensity"]["intensity"]},
        ("full", "both"): {name: data["both"][name] for name in SCALARS},
    }
    for backend in backends:
        model = full_model(train, backend, folder)
        for (graph, world), do in questions.items():
            answer, truth = model.distribution(test, do=do, targets=[*SCALARS, "image"]), data[world]
            images = answer.mean("image")
            scores[graph, world, backend] = errors(images, shown[world]) | {
                f"{name} variable": abs(answer.mean(name) - truth[name]).mean() for name in SCALARS
            }
            if (graph, world) == ("full", "thickness"):
                titles = [f"{a:.1f} to {b:.1f}" for a, b in zip(test[world][:8], truth[world], strict=False)]
                ni.compare_images(test["image"][:8], images[:8], titles).savefig(folder / f"{backend}.png", dpi=70)
    print(pd.DataFrame(scores).T.rename_axis(["model", "set", "backend"]).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path, help="an .npz file; every array of 28x28 images in it is used")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backends", nargs="+", default=["flows", "vae"])
    main(**vars(parser.parse_args()))
