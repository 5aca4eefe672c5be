"""BoostPro and its distributed rounds.

`boostpro` is the driver's loop, and `worker` does a worker's share of each round. A round first
makes candidates on a sample (`proposal`), and then scans them on all examples (`histograms`).

The *gap* of a bit is AdaBoost's r: the weight of the pairs that it classifies correctly, less the
weight of the others. The examples have three *sides*: similar pairs, dissimilar pairs and, when
learning is semi-supervised, unlabelled rows. A side's *mass* is its share of all the weight.
"""
