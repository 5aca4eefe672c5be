"""Examples whose features are in the calling process."""

import numpy as np

from bsse.learning.examples.records import Partition, Plan, rows_per_chunk


class MemoryExamples:
    """A plan over (n_rows, width) `features`."""

    def __init__(self, features: np.ndarray, plan: Plan) -> None:
        self._features, self._plan = features, plan
        self.outline = plan.outline

    def partition(self, number: int) -> Partition:
        selection = self._plan.training[number]
        return Partition(selection, self._features[selection.rows])

    def validation(self) -> Partition:
        return Partition(self._plan.validation, self._features[self._plan.validation.rows])

    def sample(self) -> np.ndarray:
        return self._features[self._plan.sample]

    def chunk(self, number: int) -> np.ndarray:
        step = rows_per_chunk(self.outline.width)
        rows = np.arange(number * step, min((number + 1) * step, self.outline.n_rows))
        return self._features[rows[~np.isin(rows, self._plan.held_out)]]
