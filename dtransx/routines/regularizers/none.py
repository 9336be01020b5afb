"""No penalty."""

from dtransx.routines.pieces import Regularizer


def regularizer() -> Regularizer:
    return Regularizer(None)
