"""Zarr tables, checkpoints and the run folder."""
