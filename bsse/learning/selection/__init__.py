"""Model selection: choosing a code on held-out rows, and grading the choice on other rows.

`search_space` lists the configurations, `trials` scores them, and `race` chooses among them.
`fold_results` then measures the choice on every fold, for `grading` and `pair_metrics` to sum up.
"""
