"""OpenKE and Fast-TransX: a count, then `head tail relation` as ids, with two files of labels."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtransx.config.data import is_url
from dtransx.errors import InputError
from dtransx.triples.reading.columns.layout import ColumnLayout
from dtransx.triples.reading.counts import MALFORMED, RowCounts, RowError, escape
from dtransx.triples.reading.files import reading_from_start
from dtransx.triples.reading.formats.base import Batch, InputFile, Reader, mask
from dtransx.triples.reading.formats.cells import select
from dtransx.triples.reading.formats.quoting import Splitter
from dtransx.triples.reading.sources import Source, find_text
from dtransx.triples.reading.text import FilePart, Text, TextBlock, open_text

_LABEL_FILES = ("entity2id.txt", "relation2id.txt")
_ENTRY = r"^ *(?P<label>.*[^ \t])[ \t]+(?P<id>[0-9]+)[ \t]*$"


def companions(source: Source) -> list[Source]:
    """The files of entities' and relations' labels; none, if neither is beside the triples."""
    path = source.path
    folder = path.rpartition("/")[0] if is_url(path) else str(Path(path).parent)
    there = {name: find_text(folder, name.removesuffix(".txt")) for name in _LABEL_FILES}
    paths = [found or f"{folder}/{name}" for name, found in there.items()]
    sources = [replace(source, entry=source.entry.model_copy(update={"path": p})) for p in paths]
    return sources if any(there.values()) else []


def _count(block: TextBlock) -> tuple[int | None, int]:
    """The number of rows that the first line states, and that line."""
    for line, text in enumerate(block.data[:4096].splitlines(), 1):
        if text := text.strip():
            return (int(text), line) if text.isdigit() and len(text) < 19 else (None, 0)
    return None, 0


def _labels(source: Source) -> tuple[pa.Array, pa.Array]:
    """The ids and the labels in entity2id.txt or relation2id.txt."""
    found = []
    with reading_from_start(source.name):
        text = open_text(source.path, source.entry.encoding, source.setting("encoding"))
        for block in text.blocks(FilePart(), RowCounts()):
            lines = block.lines()
            entries = pc.extract_regex(lines, _ENTRY)
            odd = mask(entries.is_null()) & mask(pc.match_substring_regex(lines, r"[^ \t]"))
            if block.first_line == 1 and (line := _count(block)[1]):
                odd[line - 1] = False
            if odd.any():
                raise RowError(block.first_line + int(odd.argmax()), "not a label and its id")
            found.append(entries.drop_null())
    if not found:
        raise InputError(f"{source.name}: the file is empty")
    entries = pa.concat_arrays(found)
    for field, other in (("id", "label"), ("label", "id")):
        counts = entries.field(field).value_counts()
        if len(counts) < len(entries):
            twice = escape(counts.field("values")[int(np.argmax(counts.field("counts")))].as_py())
            raise InputError(
                f"{source.name}: the {field} {twice} is given to more than one {other}; "
                f"repair it, or move {' and '.join(_LABEL_FILES)} away to train on the ids"
            )
    return entries.field("id"), entries.field("label")


class OpenKE(Reader):
    format = "OpenKE"
    is_table = False
    text: Text

    def __init__(self, file: InputFile) -> None:
        super().__init__(source := file.source)
        self.text, self.companions = file.text, companions(source)
        self.count, line = _count(file.sample)
        indices = {"head": 0, "relation": 2, "tail": 1}
        # Names of columns can only be meant for the tables beside it
        asked = source.entry.columns.model_dump(exclude={"weight"}) if source.entry.columns else {}
        if asked and all(isinstance(column, int) for column in asked.values()):
            indices = asked
        self.layout = ColumnLayout(indices, max(indices.values()) + 1, header_line=line)
        if not self.companions:
            self.layout.notes.append("no entity2id.txt is beside it, so the ids are the labels")

    def _labelled(
        self, batch: Batch, tables: list[tuple[pa.Array, ...]], counts: RowCounts
    ) -> Batch:
        columns, known = {}, np.ones(len(batch.lines), bool)
        for role, ids in batch.columns.items():
            file = int(role == "relation")
            if tables:
                columns[role] = tables[file][1].take(pc.index_in(ids, tables[file][0]))
                unknown, problem = mask(columns[role].is_null()), f"not in {_LABEL_FILES[file]}"
            else:
                columns[role] = ids
                unknown, problem = ~mask(pc.ascii_is_decimal(ids)), "not a number"
                problem += f" (for a table of labels, set {self.source.setting('format')})"
            if (unknown := unknown & known).any():
                shown = escape(ids[int(unknown.argmax())].as_py())
                counts.bad(MALFORMED, batch.lines[unknown], f"the {role}'s id {shown} is {problem}")
                known &= ~unknown
        return Batch({r: column.filter(known) for r, column in columns.items()}, batch.lines[known])

    def batches(self, piece: FilePart, counts: RowCounts) -> Iterator[Batch]:
        assert self.layout
        tables: list[tuple[pa.Array, ...]] = [_labels(file) for file in self.companions]
        rows = Splitter(" ", False, True).stream(
            self.text.blocks(piece, counts), counts, to_end=True
        )
        held: list[Batch] = []
        for cells in chain(rows, [None]):
            if cells:
                held.append(select(cells, self, counts, piece))
            # Each look-up hashes all ids anew, so it waits for as many rows
            if held and (
                not cells or not tables or sum(len(b.lines) for b in held) >= len(tables[0][0])
            ):
                columns = {r: pa.concat_arrays([b.columns[r] for b in held]) for r in held[0][0]}
                lines, held = np.concatenate([batch.lines for batch in held]), []
                yield self._labelled(Batch(columns, lines), tables, counts)
        total = counts.kept + counts.skipped[MALFORMED]
        if self.count not in (None, total):
            problem = f"states {self.count:,} triples, but the file has {total:,}"
            raise RowError(self.layout.header_line, problem)
