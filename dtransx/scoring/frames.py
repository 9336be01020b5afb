"""The triples of a dataframe, row for row, read as ``dtransx.run`` reads them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dtransx.config.data import SPLITS
from dtransx.errors import InputError
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import ids_of_triples
from dtransx.store.graph import COLUMNS
from dtransx.triples.reading.readers import read_labels

_Reading = Callable[[], Sequence[Any]]  # gives the heads, the relations and the tails
_ADVICE = "pass rows of (head, relation, tail) in its place"


def _by_position(frame: pd.DataFrame) -> list[list[Any]]:
    return [frame.iloc[:, number].tolist() for number in range(3)]


def _as_input(frame: pd.DataFrame, settings: dict[str, Any]) -> list[pa.ChunkedArray]:
    # Every row is to be scored, so none of them is a header.
    has_names = list(map(str, frame.columns)) != list(map(str, range(frame.shape[1])))
    tables = list(read_labels({**settings, "header": has_names, "path": frame}))
    if sum(map(len, tables)) != len(frame):
        raise InputError("some of its rows hold no triple")
    return pa.concat_tables(tables).select(COLUMNS).columns


def _settings_of_inputs(loaded: LoadedRun) -> list[dict[str, Any]]:
    """Names that the run recognised count as stated, so no further column raises a question."""
    columns = {(f["split"], f["name"]): f["columns"] for f in loaded.graph.summary["files"]}
    found: list[dict[str, Any]] = []
    for file in loaded.manifest.inputs["files"]:
        stated, used = file["settings"], columns.get((file["split"], file["name"]))
        settings = {key: stated[key] for key in ("columns", "relation", "prefix") if key in stated}
        if used and all(isinstance(name, str) for name in used.values()):
            settings.setdefault("columns", used)
        if file["split"] in SPLITS and settings not in found:
            found.append(settings)
    return found


def _names_other_columns(settings: dict[str, Any]) -> bool:
    columns = settings.get("columns", {})
    return any(isinstance(name, str) and name != role for role, name in columns.items())


def _readings(loaded: LoadedRun, frame: pd.DataFrame) -> Iterator[list[_Reading]]:
    """Groups of readings that are equally likely, the likeliest first."""
    stated = _settings_of_inputs(loaded)
    if set(COLUMNS) <= set(frame.columns):
        by_name = [each for each in stated if _names_other_columns(each)]
        yield [
            partial(_by_position, frame[list(COLUMNS)]),
            *(partial(_as_input, frame, each) for each in by_name),
        ]
    yield [partial(_as_input, frame, each) for each in stated]
    if {} not in stated:
        yield [partial(_as_input, frame, {})]
    if frame.shape[1] == 3:
        yield [partial(_by_position, frame)]


def _ids(loaded: LoadedRun, frame: pd.DataFrame) -> np.ndarray:
    """By the first reading in which the run knows every label."""
    unreadable, unknown = [], []
    for group in _readings(loaded, frame):
        found = []
        for reading in group:
            try:
                columns = reading()
            except InputError as error:
                unreadable.append(str(error))
                continue
            try:
                found.append(ids_of_triples(loaded.graph, columns))
            except InputError as error:
                unknown.append(error)
        if any(not np.array_equal(found[0], other) for other in found[1:]):
            raise InputError(f"the run's settings fit the dataframe in two ways; {_ADVICE}")
        if found:
            return found[0]
    if unknown:
        raise unknown[0]
    problem = re.sub(
        r"^the dataframe in [\w.]+[:,] |(;|\. Its first).*", "", unreadable[0], flags=re.S
    )
    raise InputError(f"cannot score the dataframe: {problem}; {_ADVICE}")


def score_frame(loaded: LoadedRun, frame: Any) -> np.ndarray:
    """A score for each row of a pandas or Dask dataframe, and NaN for an empty row."""
    frame = frame if isinstance(frame, pd.DataFrame) else frame.compute()
    scores, is_filled = (
        np.full(len(frame), np.nan, np.float32),
        frame.notna().any(axis=1).to_numpy(),
    )
    if is_filled.any():
        scores[is_filled] = loaded.embedding.score(_ids(loaded, frame[is_filled]))
    return scores
