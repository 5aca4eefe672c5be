"""Measuring how good a distance or a matcher is.

The building blocks know nothing of folds or of stored indexes:

- `metrics` defines each metric once, and `intervals` says how far to trust its mean.
- `distances` computes the distance of a code, and the plain distances that it is compared with.
- `labels` and `pairs` say which rows are similar.
- `scorers` scores a distance on queries that search some rows in memory.
- `calibration` and `distance_calibration` turn distances and votes into probabilities.
- `importance` says which features a code depends on.

Three modules apply them: `evaluate` for `bsse evaluate`, `compare_versions` for `--max-drop`, and
`matches` for a matcher's figures. `bsse.learning.selection` applies them to held-out folds.
"""
