"""Losses, optimizers, and the loops that train and score."""
