# The demo's job. `bsse demo` copies it beside the data that it makes, and runs it.
version: 1
description: BoostPro on SIFT descriptors of patches around the points of photographs.
data: sift.zarr
meta: meta.parquet
out: index
label: point
task: entities
method: boostpro
projection: linear
scaling: quantile
bits: 128
workers: 2
