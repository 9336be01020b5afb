"""The checks that refuse a table whose header or column order is ambiguous.

The checks come at three times: `check_header` on opening a file, `check_tables` once all are open,
and `later_headers` and `check_truth_columns` on every row that is read.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dtransx.errors import InputError
from dtransx.triples.reading.columns.content import Labels, Profile
from dtransx.triples.reading.columns.layout import (
    ColumnLayout,
    InputRow,
    TableSample,
    ambiguous,
    as_setting,
    offer_weights,
    set_columns,
)
from dtransx.triples.reading.columns.names import may_be_names, normal, sure_triple_columns
from dtransx.triples.reading.columns.where import marks_false_rows
from dtransx.triples.reading.counts import RowCounts, RowError, escape
from dtransx.triples.reading.sources import Source

_FEW_ROWS, _SOME_ROWS, _MANY_ROWS = 2_000, 20_000, 300_000
_DATE = re.compile(r"(1[89]|20)\d\d(-\d\d(-\d\d.*)?)?|\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{4}")


@dataclass(frozen=True)
class InputTable:
    source: Source
    layout: ColumnLayout
    rows: Sequence[InputRow]
    """The first rows of data."""
    all_labels: Callable[[], Iterator[Labels]]

    @cached_property
    def first_labels(self) -> list[Labels]:
        indices = list(self.layout.labels.values())
        whole = (row.cells for row in self.rows if len(row.cells) > max(indices))
        return list(filter(all, (tuple(map(cells.__getitem__, indices)) for cells in whole)))

    @property
    def end_names(self) -> list[str]:
        return [str(self.layout.name(self.layout.indices[role])) for role in ("head", "tail")]

    def error(self, problem: str) -> InputError:
        return ambiguous(self.source, problem, self.rows)


def check_header(sample: TableSample, header: InputRow | None, layout: ColumnLayout) -> None:
    """Whether the header may be data, or a comment gives the columns another order."""
    setting, indices = sample.source.setting, layout.indices
    if sample.entry.header is not None or sample.stated_names:
        return
    if header and (above := sample.full_rows_above(header)):
        raise sample.error(
            f"line {header.line} looks like a header, but line {above[0].line} above it looks like "
            f"data; set {setting('header')}: true to skip all above the header, or false to read "
            "both as data"
        )
    if header and header.line and "head" in indices and not layout.stated:
        ends = [indices["head"], indices["tail"]]
        relations = [index for index in indices.values() if index not in ends]
        if all(sample.recurs(header, columns) for columns in (ends, relations) if columns):
            raise sample.error(
                f"line {header.line} could be a header or a triple; set {setting('header')} to "
                "true or false"
            )
    for row in sample.opening_comments if layout.in_order and "relation" in indices else ():
        words = re.findall(r"\w+", " ".join(row.cells)[-200:])[-3:]
        if (said := sure_triple_columns(words)) and said != indices:
            raise sample.error(
                f"the comment on line {row.line} says that its columns are {', '.join(words)}; "
                f"if so, set {setting('columns')}: {as_setting(said)}"
            )


def _check_dates(table: InputTable) -> None:
    """As in "person, relation, company, from, to"."""
    head, tail = table.end_names
    if normal(head) in ("from", "start") and table.layout.ignored():
        index = table.layout.indices["head"]
        dates = [c for row in table.rows for c in row.cells[index:][:1] if _DATE.fullmatch(c)]
        if 2 * len(dates) > len(table.rows):
            problem = f"the columns {head!r} and {tail!r} seem to hold dates"
            raise table.error(f"{problem}; {set_columns(table.source)}")


def _check_id_spaces(table: InputTable) -> None:
    spaces = set(re.findall(r"(?i)_ID\((.+)\)", "\n".join(table.end_names)))
    if len(spaces) > 1 and "prefix" not in table.source.entry.model_fields_set:
        rows = list(islice(table.all_labels(), _MANY_ROWS))
        if {row[0] for row in rows} & {row[-1] for row in rows}:
            raise table.error(
                "heads and tails are in different Neo4j id spaces, and share ids; give the entry "
                f"in {table.source.key} a prefix to keep them apart, or prefix: {{}} if equal ids "
                "are one entity"
            )


def _check_header_in_other_file(table: InputTable, headed: InputTable) -> None:
    """A file that was cut into parts, or a Neo4j export, has its header in the first one only."""
    source, other = table.source, headed.source
    if table.layout.indices == headed.layout.indices or source.roles != other.roles:
        return
    if source.split != other.split:  # its relations show whether it is in the usual order
        relations = {row[1] for row in headed.first_labels}
        may_apply = not any(row[1] in relations for row in table.first_labels)
    else:
        may_apply = source.key == other.key or not headed.rows
    if may_apply:
        raise table.error(
            f"it has no header, and {other.name} has one in another order; set "
            f"{source.setting('columns')}: {as_setting(headed.layout.indices)} if that holds here "
            f"too, or {source.setting('header')}: false in an entry of its own if not"
        )


def _objection(
    tables: list[InputTable], rows: list[Labels], others: list[Labels]
) -> InputError | None:
    """What these rows of one entry, beside some of all entries, say against its layout."""
    first, source = tables[0], tables[0].source
    unheaded = [t for t in tables if not t.layout.header and len(t.rows) > 1]
    if unheaded and source.entry.header is None:
        profile = Profile(rows + [row for row in others if len(row) == len(source.roles)])
        repeats = Counter(table.first_labels[0] for table in unheaded)
        for number, table in enumerate(unheaded):
            # A later file rarely has a header unless the first ones do, or others have it too
            row = table.first_labels[0]
            if (repeats.pop(row, 0) > 1 or number < 10) and profile.may_be_header(row):
                return table.error(
                    f"the first row may be a header; set {source.setting('header')}: true to skip "
                    f"it, or false to read it as data, and {source.setting('columns')} if the "
                    f"columns are not {', '.join(source.roles)} in that order"
                )
    if first.layout.in_order and (reason := (profile := Profile(rows)).against_order()):
        has_scores = any(column.is_numeric for column in profile.columns)
        return first.error(f"{reason}; {set_columns(source)}{offer_weights(source) * has_scores}")
    return None


def _check_content(tables: list[InputTable], others: list[Labels]) -> None:
    """The first rows are not always like the whole, as in a sorted file, so more rows decide."""

    def objection(rows: Iterable[Iterable[Labels]], limit: int) -> InputError | None:
        firsts = [table.first_labels[0] for table in tables]
        return _objection(tables, [*firsts, *islice(chain.from_iterable(rows), limit)], others)

    sizes = [len(set(cells)) for cells in zip(*tables[0].first_labels, strict=True)]
    many_relations = len(sizes) == 3 and sizes[1] > min(sizes)
    if not many_relations and not objection((t.first_labels for t in tables), _FEW_ROWS):
        return
    if objection((table.all_labels() for table in tables), _SOME_ROWS) and (
        error := objection((table.all_labels() for table in tables), _MANY_ROWS)
    ):
        raise error


def check_tables(tables: Sequence[InputTable]) -> None:
    """The files of one entry are judged together."""
    entries: dict[tuple[str, bool], list[InputTable]] = defaultdict(list)
    headed = None
    for table in tables:
        layout = table.layout
        if layout.header:
            _check_id_spaces(table)
        if layout.header and not layout.stated:
            _check_dates(table)
            headed = table if layout.header_line else headed
        elif headed and layout.in_order and table.rows and table.source.entry.header is None:
            _check_header_in_other_file(table, headed)
        if (layout.in_order or not layout.header) and table.first_labels:
            entries[table.source.key, layout.in_order].append(table)
    others = list(islice(chain.from_iterable(table.first_labels for table in tables), _FEW_ROWS))
    for group in entries.values():
        _check_content(group, others)


def later_headers(
    source: Source,
    layout: ColumnLayout,
    cells_of: Callable[[int], list[str]],
    labels: dict[str, pa.Array],
    lines: NDArray[np.int64],
) -> NDArray[np.bool_]:
    """Which rows are known headers, as in files that were joined. Their order must be the same."""
    found = np.zeros(len(lines), bool)
    assumed = layout.header_line if layout.header else source.entry.header is None
    if layout.stated or not assumed or "relation" not in labels:
        return found
    # Among three columns, a header has a name where the relations are, and those are few
    if layout.width == 3 and not may_be_names(labels["relation"].unique()).any():
        return found
    for row in np.flatnonzero(may_be_names(labels["head"]) | may_be_names(labels["tail"])):
        indices = sure_triple_columns(names := cells_of(int(row)))
        if indices and indices != layout.indices:
            raise RowError(
                int(lines[row]),
                f"a header with the columns in another order ({escape(' | '.join(names))}); "
                "give each table as a file of its own, or set columns if this is a triple",
            )
        found[row] = bool(indices)
    return found


def check_truth_columns(read: Iterable[tuple[InputTable, RowCounts]]) -> None:
    """Whether a further column, over all files of a split, tells true rows from false."""
    columns: dict[tuple[str, str], tuple[InputTable, Counter[str]]] = {}
    for table, counts in read:
        for name, cells in counts.truth_values.items():
            columns.setdefault((table.source.split, name), (table, Counter()))[1].update(cells)
    for (_, name), (table, cells) in columns.items():
        if values := marks_false_rows(name, cells):
            setting, name = table.source.setting, escape(name)
            held = "only" if len(values) == len(cells) else "mostly"
            raise table.error(
                f"the column '{name}' holds {held} {' and '.join(map(repr, values))}, so some "
                f"rows may not be facts; set {setting('where')} to those that are, as in "
                f"{{{name}: 1}}, or {setting('columns')} to read every row"
            )
