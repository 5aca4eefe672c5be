# The keys are the options of `bsse append`.
version: 1
command: append
description: Take in the files that the index has not seen.
data: products
index: products_index
schedule:
  cron: "0 * * * *"  # or, in seconds, interval: 3600
