"""Predicting a target from its neighbours, on five tables, by cross-validation.

    python -m benchmarks.regression --data DIR

bsse is `build` and `predict` with their defaults. The rows marked "local" use bsse's own local
regression, with the neighbourhood that the build chose, on the neighbours of another distance.
"""

import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors

import bsse
from benchmarks.quality import arguments, fit, show, spread, standardiser
from benchmarks.quality_data import read_table
from bsse.execution.dask_cluster import connect
from bsse.search.prediction import regress
from bsse.settings import RunSettings

TABLES = {  # file, folds, the unit of the error, and the published error of BoostPro
    "auto_mpg": ("auto_mpg.csv", 10, 1, 7.49),
    "cpu_act": ("cpu_act.csv", 3, 1, 9.08),
    "boston_housing": ("boston_housing.csv", 10, 1, 13.84),
    "abalone": ("abalone.csv", 10, 1, 4.76),
    "census_house_8L": ("census_house_8L.parquet", 3, 1e9, 1.566),
}


def neighbour_mean(features, targets, queries):
    """A distance-weighted mean of L1 neighbours, with k chosen on a part of the training rows."""
    search = GridSearchCV(
        KNeighborsRegressor(weights="distance", p=1),
        {"n_neighbors": [3, 5, 10, 20, 40]},
        scoring="neg_mean_squared_error",
        cv=ShuffleSplit(5 if len(features) < 1000 else 1, test_size=0.15, random_state=0),
    )
    return search.fit(features, targets).predict(queries)


def predict_all(features, targets, queries, client):
    """Each contender's predictions, and the recipe that bsse chose."""
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(features).add_prefix("x").assign(y=targets)
        index = bsse.build(table, Path(folder, "index"), target="y", client=client)
        ours = index.predict(pd.DataFrame(queries).add_prefix("x"))["y"].to_numpy()
        version = index.version
        neighbourhood, recipe = version.aspect.neighbourhood, version.aspect.training.recipe
        scaled, scaled_queries = map(version.aspect.embedding.scaler.transform, (features, queries))

    def local(distances, rows):
        offsets = scaled[rows] - scaled_queries[:, None]
        return regress(distances, targets[rows, None], neighbourhood, offsets)[:, 0]

    standard = standardiser(features)
    by_l1 = NearestNeighbors(n_neighbors=neighbourhood.k, p=1).fit(standard(features))
    found = {
        "L1, mean": neighbour_mean(features, targets, queries),
        "Standardised L1, mean": neighbour_mean(standard(features), targets, standard(queries)),
        "Standardised L1, local": local(*by_l1.kneighbors(standard(queries))),
    }
    for name in ("PSH", "BoostPro, published"):
        model = fit(name, 128, features, targets)
        codes = bsse.CodeIndex(model.transform(features), model.weights_)
        found[f"{name}, local"] = local(*codes.search(model.transform(queries), neighbourhood.k))
    found["LightGBM"] = LGBMRegressor(verbose=-1, n_jobs=1).fit(features, targets).predict(queries)
    return found | {"bsse": ours}, " ".join(recipe.model_dump().values())


def main():
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--tables", {"nargs": "+", "choices": TABLES, "default": list(TABLES)}),
    )
    results = {}
    with connect(RunSettings(workers=2)) as client:
        for title in options.tables:
            file, n_folds, unit, published = TABLES[title]
            features, targets = read_table(options.data / file)
            targets, errors, recipes = targets.astype(float), defaultdict(list), Counter()
            for known, asked in KFold(n_folds).split(features):
                found, recipe = predict_all(
                    features[known], targets[known], features[asked], client
                )
                recipes[recipe] += 1
                for name, values in found.items():
                    errors[name].append(np.mean((values - targets[asked]) ** 2) / unit)
            digits = 2 if unit == 1 else 3
            results[title] = {name: spread(values, digits) for name, values in errors.items()} | {
                "bsse / LightGBM": f"{np.mean(errors['bsse']) / np.mean(errors['LightGBM']):.3f}",
                "BoostPro, published figure": str(published),
            }
            print(title, results[title]["bsse"], dict(recipes), flush=True)
    show("Mean squared error, with its deviation across folds", results)


if __name__ == "__main__":
    main()
