"""Load a run, and use its model."""
