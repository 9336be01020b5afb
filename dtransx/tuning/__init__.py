"""Choosing settings on validation triples.

Within a run, short trials on a sample choose the regularizer's weight: ``sample``, ``trial`` and
``weight``. ``search/`` is for ``dtransx search``, whose trials are whole runs of any settings.
"""
