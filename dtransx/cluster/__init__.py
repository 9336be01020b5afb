"""Start or join a Dask cluster, check it, and call functions on it."""
