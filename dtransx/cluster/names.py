"""Task names that stay readable on Dask's dashboard."""

import re
import uuid
from functools import lru_cache

_SHOWN = 15  # characters; the progress panel cuts a longer name to 12


@lru_cache(maxsize=4096)
def shown(name: str) -> str:
    """``train-group0-node1`` becomes ``train g0 n1``.

    The dashboard drops a key's hyphenated words from the first that has a digit, but keeps spaces.
    """
    text = re.sub(r"\b(g)roup(?=\d)|\b(n)ode(?=\d)", r"\1\2", name).replace("-", " ")
    return text if len(text) <= _SHOWN else text.replace("relations", "rels")


def unique(name: str, token: str | None = None) -> str:
    """The first item of a task's key. Dask groups the tasks that share it."""
    return f"{shown(name)}-{token or uuid.uuid4().hex}"
