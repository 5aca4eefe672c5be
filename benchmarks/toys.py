"""The two toy problems: points in the plane are similar by their norm, or by their angle.

    python -m benchmarks.toys

100 bits, 600 points and 1,000 similar pairs; ROC area on random pairs of fresh points.
"""

from collections import defaultdict

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.quality import LEARNERS, arguments, fit, model_space, save, show, spread

SEEDS, QUERY = range(5), np.array([[0.45, 0.4]])


def near_norm(left, right):
    return np.abs(np.hypot(*left.T) - np.hypot(*right.T)) < 0.05


def near_angle(left, right):
    cosines = (left * right).sum(axis=1) / np.hypot(*left.T) / np.hypot(*right.T)
    return cosines > np.cos(np.radians(10))


def run(is_similar, seed):
    """Each contender's ROC area, and the models."""
    random = np.random.default_rng(seed)
    points, pairs = random.uniform(-1, 1, (600, 2)), np.column_stack(np.triu_indices(600, 1))
    pairs = random.permutation(pairs[is_similar(*points[pairs.T])])[:1000]
    models = {name: fit(name, 100, points, pairs=pairs, seed=seed) for name in LEARNERS}
    left, right = random.uniform(-1, 1, (2, 50_000, 2))
    distances = {"L1": np.abs(left - right).sum(axis=1)}
    for name, model in models.items():
        differing = np.unpackbits(model.transform(left) ^ model.transform(right), 1, 100, "little")
        distances[name] = differing @ model.weights_
    truth = is_similar(left, right)
    return {name: roc_auc_score(truth, -found) for name, found in distances.items()}, models


def draw(panels, is_similar, models):
    side = np.linspace(-1, 1, 200)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    regions = {"truth": is_similar(grid, QUERY)}
    for name, model in models.items():
        regions[name] = model_space(model)(grid)(QUERY)[0] <= model.radius_
    for panel, (name, region) in zip(panels, regions.items(), strict=True):
        shade = {"cmap": "Blues", "vmin": 0, "vmax": 1.5}
        panel.imshow(region.reshape(200, 200), origin="lower", extent=(-1, 1, -1, 1), **shade)
        panel.plot(*QUERY[0], "o", color="crimson")
        panel.set(title=name, xticks=[], yticks=[])


def main():
    options, results = arguments(__doc__), {}
    figure, rows = plt.subplots(2, 1 + len(LEARNERS), figsize=(9, 4.8))
    for panels, (title, rule) in zip(
        rows, [("Norm", near_norm), ("Angle", near_angle)], strict=True
    ):
        areas = defaultdict(list)
        for seed in SEEDS:
            found, models = run(rule, seed)
            for name, area in found.items():
                areas[name].append(area)
            if seed == 0:
                draw(panels, rule, models)
                panels[0].set_ylabel(title)
        results[title] = {name: spread(values) for name, values in areas.items()}
        results[title]["bsse, worst seed"] = spread(min(areas["bsse"]))
    show("ROC area on fresh points", results)
    save(figure, options.images, "toys.png")


if __name__ == "__main__":
    main()
