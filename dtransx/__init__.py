"""Knowledge graph embeddings, trained on a laptop or a Dask cluster."""

__version__ = "0.1.0"
