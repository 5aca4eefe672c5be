"""Record linkage: deciding which rows describe the same thing.

Every verb sends pairs through the same steps, on Dask or in the calling process:

1. `records` and `partitions` give the rows' codes and values by row key.
2. `blocking` proposes the few pairs that are worth scoring.
3. `comparisons` describe how the two rows of a pair agree.
4. `scoring` turns that into one probability.
5. A verb resolves the scored pairs: `dedupe` by `clustering`, `link` by a threshold, and `join`
   by writing them all. `judge` and `explain` are given their pairs, and so need no blocking.

`pipeline` runs the steps as a job. `training` fits the matcher, and `active_learning` chooses the
pairs that people are asked about.
"""
