# The demo's job. `bsse demo` copies it beside the data that it makes, and runs it.
version: 1
description: Semi-supervised BoostPro on SIFT descriptors of patches of photographs.
data: sift.zarr
pairs: pairs.parquet
meta: meta.parquet
out: index
group: photograph
method: boostpro
projection: linear
scaling: quantile
bits: 256
workers: 2
