# The keys are the options of `bsse build`.
version: 1
description: Learn the code again from all the rows, if anything has changed.
data: products
out: products_index
id: sku
label: kind
min_roc_area: 0.8  # Under this, the run fails and the published version stays.
schedule:
  cron: "30 2 * * *"
  timezone: UTC
