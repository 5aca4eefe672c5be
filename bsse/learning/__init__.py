"""Learning a code from examples of similarity, in one process or on many.

Start at `fit.fit_model`. It takes the rows that `examples/` has split, chooses among the methods of
`recipes` by `selection/`, and trains one of them by `closed/`, `joint/` or `boosting/`.
"""
