"""The stages of the pipeline, as work on a Dask cluster."""
