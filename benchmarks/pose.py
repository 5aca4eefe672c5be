"""Finding a body's pose by its picture, with 256 bits, through `bsse.build` on two workers.

    python -m benchmarks.pose --data DIR [--cache DIR]

Recall at k is the share of the true k nearest poses that are among the k nearest images, for
queries from clips that are not in the database.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import bsse
from benchmarks.baselines import fit_itq
from benchmarks.pose_data import load_pose, nearest_by_l1, nearest_codes, nearest_poses, recall_at
from benchmarks.quality import LEARNERS, arguments, save, show, standardiser

BITS, DEPTHS = 256, (1, 3, 10, 30, 100, 300, 1000)


def nearest_by_index(data, queries, settings):
    with tempfile.TemporaryDirectory() as folder:
        index = bsse.build(
            data.folder / "edh.zarr",
            Path(folder, "index"),
            pairs=data.folder / "pairs.parquet",
            bits=BITS,
            workers=2,
            **settings,
        )
        print(
            index.version.aspect.training.recipe, index.version.aspect.training.reason, flush=True
        )
        found = index.search(queries, k=max(DEPTHS), exact=True)
    return found["id"].to_numpy().reshape(len(queries), -1)


def draw_curves(recalls):
    figure, panel = plt.subplots(figsize=(6, 3.6))
    for name, curve in recalls.items():
        panel.semilogx(DEPTHS, curve, "o-", markersize=3, label=name)
    panel.set(xlabel="k", ylabel="recall at k")
    panel.legend(fontsize="small")
    return figure


def draw_neighbours(database, queries, found):
    """The first six queries, each beside its three nearest by bsse and by L1."""
    figure, rows = plt.subplots(6, 7, figsize=(7, 6.2))
    for query, panels in enumerate(rows):
        pictures = {"query": queries.picture(query)}
        for name in ("bsse", "L1"):
            for rank, row in enumerate(found[name][query, :3], 1):
                pictures[f"{name} {rank}"] = database.picture(row)
        for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
            panel.imshow(picture, cmap="gray", vmin=0, vmax=1)
            panel.set(title="" if query else title, xticks=[], yticks=[])
    figure.subplots_adjust(wspace=0.04, hspace=0.04)
    return figure


def main():
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--cache", {"type": Path, "default": Path("out/pose")}),
    )
    data = load_pose(options.data, options.cache)
    database, queries, k = data.bodies("database"), data.bodies("test"), max(DEPTHS)
    both = database.features, queries.features
    found = {
        "L1": nearest_by_l1(*both, k),
        "Standardised L1": nearest_by_l1(*map(standardiser(database.features), both), k),
        "ITQ": nearest_codes(*map(fit_itq(database.features, BITS), both), None, k),
    }
    for name, settings in LEARNERS.items():
        found[name] = nearest_by_index(data, queries.features, settings)
    truth = nearest_poses(database, queries, k)
    recalls = {name: [recall_at(at, rows, truth) for at in DEPTHS] for name, rows in found.items()}
    columns = {}
    for place, depth in enumerate(DEPTHS):
        cells = {name: curve[place] for name, curve in recalls.items()}
        cells["bsse / L1"] = cells["bsse"] / cells["L1"]
        columns[f"k = {depth}"] = {name: f"{value:.3f}" for name, value in cells.items()}
    show("Recall at k", columns)
    save(draw_curves(recalls), options.images, "pose_recall.png")
    save(draw_neighbours(database, queries, found), options.images, "pose_neighbours.png")


if __name__ == "__main__":
    main()
