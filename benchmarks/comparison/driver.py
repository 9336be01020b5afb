"""What the scripts that run in a peer's own environment share. It needs only NumPy."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Snapshots:
    """Each epoch's vectors and the time it ended, on a clock that stands while they are saved."""

    def __init__(self, folder: str, entities: Sequence[str], relations: Sequence[str]) -> None:
        self._folder, self._saving = Path(folder), 0.0
        self._orders = np.argsort(entities), np.argsort(relations)
        self._ends: list[float] = []

    def save(self, entities: np.ndarray, **relations: np.ndarray) -> None:
        """Rows are saved in the order of their labels."""
        start = time.perf_counter()
        self._ends.append(start - self._saving)
        tables = {name: table[self._orders[1]] for name, table in relations.items()}
        path = self._folder / f"epoch-{len(self._ends)}.npz"
        np.savez(path, entities=entities[self._orders[0]], **tables)
        self._saving += time.perf_counter() - start

    def times(self) -> dict[str, Any]:
        """What saving took, and how much sooner a run would have ended after each epoch."""
        return {"saving": self._saving, "sooner": [self._ends[-1] - end for end in self._ends]}


def answer(*tasks: Callable[..., Any]) -> None:
    """Run the task that the command line names, with its JSON arguments, and print the result."""
    name, arguments = sys.argv[1:]
    print(json.dumps({task.__name__: task for task in tasks}[name](**json.loads(arguments))))
