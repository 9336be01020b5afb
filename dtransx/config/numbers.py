"""The kinds of number that settings take."""

from typing import Annotated

from pydantic import BeforeValidator, Field


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Whole = Annotated[int, BeforeValidator(_no_bool), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_no_bool), Field(ge=1, lt=2**31)]
Amount = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, le=1e38)]
Positive = Annotated[float, BeforeValidator(_no_bool), Field(gt=0, le=1e38)]
Decay = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, le=0.99999)]
Epsilon = Annotated[float, BeforeValidator(_no_bool), Field(ge=1e-18, le=1)]
