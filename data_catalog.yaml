# Jobs and commands may use these names in place of a location.
# A relative path starts at this file. A URL such as s3://bucket/key works too.
version: 1
datasets:
  products:
    path: data/products
    description: A folder of CSV or Parquet files, to which new files keep arriving.
  products_index:
    path: out/products
    description: The index that the rebuild and append jobs write.
