"""How work runs: in this process or on Dask, in stages that resume, one writer at a time."""
