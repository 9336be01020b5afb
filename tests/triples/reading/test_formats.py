"""Parquet, JSON Lines, workbooks, dataframes and OpenKE; and any label through every format."""

import datetime
import gzip
import io
import re
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from dtransx.errors import InputError
from dtransx.triples.describe import warnings
from dtransx.triples.reading.readers import read_labels
from tests.triples.support import HEADER, WRITERS, made_up, openke, parquet, read, stored, xlsx

IN_ORDER = {"head": 0, "relation": 1, "tail": 2}
AWKWARD = ["NA", "007", "1e3", "1.0", '"', '""', "#x", "=1+1", "a b", "head", "True", "\\", "北京"]
# The characters that each format cannot hold
LINES = "\t\r\n\0\ufeff"
EXCLUDED = {
    "plain.tsv": LINES,
    "header.txt": LINES,
    "utf16.txt": LINES,
    "openke": LINES,
    "book.xlsx": "".join(map(chr, range(32))) + "\ufffe\uffff",
    "lines.jsonl": "",
    "table.parquet": "",
    "pandas": "",
}


def triples_of(name):
    excluded = EXCLUDED.get(name, "\0\ufeff")
    letters = st.sampled_from([c for c in ' ",;|\t\r\n#é' if c not in excluded])
    letters |= st.characters(codec="utf-8", exclude_characters=excluded)
    label = st.sampled_from(AWKWARD) | st.text(letters, max_size=6).map(lambda s: s.strip(" "))
    label = label.filter(lambda s: s and not s.startswith("# "))
    if name.startswith("graph."):
        label = label.map(lambda s: "urn:x:" + "".join(c for c in s if c not in "<>\r\n"))
    return st.lists(st.tuples(label, label, label), min_size=1, max_size=6)


def escaped(iri):
    return "".join(c if c.isascii() and c.isalnum() else f"\\U{ord(c):08X}" for c in iri)


@pytest.mark.parametrize("name", [*WRITERS, "openke", "pandas"])
@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_any_label_comes_back(name, write, data):
    triples = [("urn:a", "urn:r", "urn:b"), *data.draw(triples_of(name))]
    if name == "pandas":
        source = pd.DataFrame(triples, columns=HEADER)
    elif name == "openke":
        source, *_ = (write(*file) for file in openke(triples).items())
    elif name.startswith("graph."):
        source = write(name, WRITERS[name]([map(escaped, row) for row in triples]))
    else:
        source = write(name, WRITERS[name](triples))
    # Random labels in random columns may well look like another order
    assert read(source, **({"columns": IN_ORDER} if name == "plain.tsv" else {})) == triples


def test_json_numbers_keep_their_spelling(write):
    content = '{"Subject": 1e3, "object": 1.0, "predicate": true, "more": {"a": []}}\n\n'
    assert read(write("t.jsonl", content)) == [("1e3", "true", "1.0")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"head": "a", "relation": "r"}', "the tail is empty"),
        ('{"head": null, "relation": "r", "tail": "b"}', "the head is empty"),
        ('{"head": ["a"], "relation": "r", "tail": "b"}', "a label is a JSON object or array"),
        ('{"head": "\\ud800", "relation": "r", "tail": "b"}', ".*surrogates"),
        ('{"head": "a", ', "not JSON Lines"),
        ('["a", "r", "b"]', "not a JSON object"),
        ("[" * 100_000, "the JSON is nested too deeply"),
    ],
    ids=range(7),
)
def test_bad_json(line, message, write, load):
    path = write("t.jsonl", WRITERS["lines.jsonl"](made_up(2)) + line.encode())
    with pytest.raises(InputError, match=rf"t\.jsonl, line 3: {message}"):
        read(path)
    assert load(train=path, bad_rows="skip").count("train") == 2


@pytest.mark.parametrize("name", ["t.json", "t.txt"])
def test_a_json_document_is_not_json_lines(name, write):
    with pytest.raises(InputError, match=r"line 1: a JSON document.* jq -c"):
        read(write(name, '[{"head": "a", "relation": "r", "tail": "b"}]'))


def test_typed_columns_become_text(write, load):
    frame = pd.DataFrame(
        {"source": [25, 2**62, 3], "type": pd.Categorical([*"rrr"]), "target": [7.0, 0.5, None]},
        index=[5, 9, 2],
    )
    for source in (frame, write("t.parquet", frame.to_parquet())):
        with pytest.raises(InputError, match="row 3: the tail is empty"):
            read(source)
        graph = load(train=source, bad_rows="skip")
        assert sorted(stored(graph)) == [("25", "r", "7"), (str(2**62), "r", "0.5")]


def test_parquet_faults(write, load, tiny_limits):
    tiny_limits()
    content = parquet([*made_up(200), ("a", None, "b")], row_group_size=30)
    with pytest.raises(InputError, match=r"t\.parquet, row 201: the relation is empty"):
        load(train=write("t.parquet", content))
    with pytest.raises(InputError, match=r"t\.parquet: the file is cut off"):
        read(write("t.parquet", content[:-9]))
    with pytest.raises(InputError, match="the column 'tail' holds list"):
        read(write("t.parquet", parquet([("a", "r", ["b"])])))


def test_dataframes_without_known_names():
    assert read(pd.DataFrame([("a", "r", 1), (2, "r", "b")])) == [("a", "r", "1"), ("2", "r", "b")]
    assert read(pd.DataFrame([("tail", "head", "relation"), ("b", "a", "r")])) == [("a", "r", "b")]
    frame = pd.DataFrame({"gene": ["g"], "drug": ["d"], "how": ["r"]})
    with pytest.raises(InputError, match="no known convention"):
        read(frame)
    columns = {"head": "drug", "relation": 2, "tail": "gene"}
    assert read(dd.from_pandas(frame), columns=columns) == [("d", "r", "g")]


def test_workbook_cells(write):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["My edges"], [], [None, *HEADER], [None, 7, "on", datetime.date(2020, 9, 2)]]:
        book.active.append(row)
    book.active.append([None, 7, 2.5, 1e3])
    book.active["B4"].number_format = "000"
    book.save(file)
    assert read(write("t.xlsx", file.getvalue())) == [
        ("007", "on", "2020-09-02"),
        ("7", "2.5", "1000"),
    ]
    book.active.append([None, "a", "r", "#N/A"])
    book.save(file := io.BytesIO())
    with pytest.raises(InputError, match="row 6: the tail is empty"):
        read(write("t.xlsx", file.getvalue()))


def rewritten(book, old, new):
    """A workbook with some of its XML replaced."""
    source, file = zipfile.ZipFile(io.BytesIO(book)), io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return file.getvalue()


ESCAPES = {
    "two_x000D_\nlines": "two\r\nlines",
    "caf_x00e9__x0020__xD83E__xDD8A_": "café 🦊",
    "First_x005F_x0020_Name": "First_x0020_Name",
    "half_xD83E_": "half_xD83E_",
}


def with_shared_strings(book):
    """The workbook as Excel saves it, with its text in one table and not in the cells."""
    strings, file = [], io.BytesIO()

    def share(cell):
        strings.append(b"<si>%s</si>" % cell[1])
        return b't="s"><v>%d</v>' % (len(strings) - 1)

    entry = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    with zipfile.ZipFile(io.BytesIO(book)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            content = re.sub(rb'(?s)t="inlineStr"><is>(.*?)</is>', share, source.read(name))
            content = re.sub(rb"<Override [^>]*sharedStrings[^>]*>", b"", content)
            target.writestr(name, content.replace(b"</Types>", entry.encode()))
        table = b'<sst xmlns="%s">%s</sst>' % (SHEET_MAIN_NS.encode(), b"".join(strings))
        target.writestr("xl/strings.xml", table)
    assert strings
    return file.getvalue()


@pytest.mark.parametrize("saved", [bytes, with_shared_strings])
def test_excel_s_escapes(saved, write):
    book = saved(xlsx(edges=[HEADER, *(("a", "r", cell) for cell in ESCAPES)]))
    assert [tail for _, _, tail in read(write("t.xlsx", book))] == list(ESCAPES.values())


def test_a_strict_workbook_gets_advice(write):
    usual, strict = (
        b"schemas.openxmlformats.org/spreadsheetml/2006",
        b"purl.oclc.org/ooxml/spreadsheetml",
    )
    book = rewritten(xlsx(edges=[HEADER, ("a", "r", "b")]), usual, strict)
    book = rewritten(
        book,
        b"schemas.openxmlformats.org/officeDocument/2006/rel",
        b"purl.oclc.org/ooxml/officeDocument/rel",
    )
    with pytest.raises(InputError, match=r"Strict Open XML.* save it as"):
        read(write("t.xlsx", book))


def repeated_cell(size, rows):
    column = pa.DictionaryArray.from_arrays([0] * rows, ["x" * size])
    table, file = pa.table([["a"] * rows, ["r"] * rows, column], HEADER), io.BytesIO()
    pq.write_table(table, file, store_schema=False, dictionary_pagesize_limit=2 * size)
    return file.getvalue()


BOMBS = {
    "cell.xlsx": lambda: rewritten(xlsx(a=[("a", "r", "BIG")]), b"BIG", b"x" * (20 << 20)),
    "cells.xlsx": lambda: rewritten(
        xlsx(a=[("a", "r", f"BIG{n}") for n in range(70)]), b"BIG", b"x" * (1 << 20)
    ),
    "prefix.ttl": lambda: f"@prefix p: <urn:{'x' * (1 << 20)}> .\n" + "p:a p:r p:b .\n" * 2000,
    "subject.ttl": lambda: f"<urn:{'x' * (1 << 20)}> <urn:r> " + "<urn:b>, " * 2000 + "<urn:c> .",
    "lines.tsv": lambda: gzip.compress(b"a\tr\t" + b"x" * (1 << 20) + b"\n") * 100,
    "dictionary.parquet": lambda: repeated_cell(1 << 20, 2000),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_of_huge_labels_is_refused(name, write):
    with pytest.raises(InputError, match=rf"{name}.* the limit of"):
        for _ in read_labels(write(name, BOMBS[name]())):
            pass


def test_workbook_sheets(write, load):
    first, second = [HEADER, ("a", "r", "b")], [HEADER, ("c", "r", "d")]
    assert read(write("t.xlsx", xlsx(notes=[["Read me"]], edges=first))) == first[1:]
    graph = load(train=write("t.xlsx", xlsx(more=second[1:], edges=first)))
    assert "only the sheet 'edges' was read" in warnings(graph)[0]
    path = write("t.xlsx", xlsx(one=first, two=second))
    with pytest.raises(InputError, match=r"sheet 'one' or 'two'; set data\.sheet"):
        read(path)
    assert read(path, sheet="two") == second[1:]
    with pytest.raises(InputError, match="its sheets are 'one', 'two'"):
        read(path, sheet="three")


@pytest.fixture
def folder(write):
    for name, content in openke([("a", "r", "New York"), ("c", "q", "a")]).items():
        path = write(f"kg/{name}", content)
    return Path(path).parent


def test_an_openke_folder_brings_its_splits(folder, load):
    (folder / "test2id.txt").write_text("1\n2\t1\t0\n")
    graph = load(train=folder)
    assert sorted(stored(graph)) == [("a", "r", "New York"), ("c", "q", "a")]
    assert graph.splits == ("train", "test")
    assert stored(graph, "test") == [("c", "r", "New York")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train2id.txt", "3\n0 1 0\n", "train2id.txt, line 1: states 3 triples"),
        ("train2id.txt", "1\n0 9 0\n", "line 2: the tail's id 9 is not in entity2id.txt"),
        ("entity2id.txt", "2\na\t0\nb\t0\n", "the id 0 is given to more than one label"),
        ("relation2id.txt", "2\nr\t0\nq\n", "relation2id.txt, line 3: not a label and its id"),
    ],
)
def test_openke_faults(name, content, message, folder, load):
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load(train=folder)


def test_an_openke_label_with_two_ids(folder, load):
    (folder / "entity2id.txt").write_text("3\na\t0\nb\t1\na\t2\n")
    with pytest.raises(InputError, match="the label a is given to more than one id"):
        load(train=folder)


def test_openke_folders_of_other_kinds(folder, load):
    expected = [("a", "r", "New York"), ("c", "q", "a")]
    (folder / "test2id.txt").write_text("1\n2\t1\t0\n")
    (folder / "train2id.txt").rename(folder / "triple2id.txt")
    for path in list(folder.iterdir()):
        path.with_suffix(".txt.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    for place in (folder, folder.as_uri()):
        graph = load(train=place)
        assert sorted(stored(graph)) == expected
        assert stored(graph, "test") == [("c", "r", "New York")]
    with pytest.raises(InputError, match=r"data\.valid: the OpenKE folder .* no valid2id\.txt"):
        load(train=folder, valid=folder)


def test_openke_and_columns(folder, write, load):
    table = write("t.csv", "x,y,z\nd,e,r\n")
    graph = load(train=[folder, table], columns={"head": "x", "relation": "z", "tail": "y"})
    assert sorted(stored(graph)) == [("a", "r", "New York"), ("c", "q", "a"), ("d", "r", "e")]
    (folder / "train2id.txt").write_text("1\n0 1 2\n")
    assert read(folder / "train2id.txt", columns={"head": 0, "relation": 1, "tail": 2}) == [
        ("a", "q", "c")
    ]


def test_partitioned_parquet(tmp_path):
    triples = [("a", "007", "b"), ("c", "_is a/b", "d")]
    pd.DataFrame(triples, columns=HEADER).to_parquet(tmp_path / "kg", partition_cols=["relation"])
    assert sorted(read(tmp_path / "kg")) == triples


def test_empty_rows_of_typed_tables(write, load):
    rows = [("a", "r", "b"), (None, None, None)]
    for source in (pd.DataFrame(rows, columns=HEADER), write("t.parquet", parquet(rows))):
        graph = load(train=source)
        assert (stored(graph), graph.summary["files"][0]["skipped"]) == (rows[:1], {"empty": 1})


def test_dataframes_loaded_without_a_header():
    rows = [("a", "b", "r")] * 4
    frame = pd.DataFrame([("Edges", "by me", None), ("head", "tail", "relation"), *rows])
    assert read(frame) == read(dd.from_pandas(frame, 2)) == [("a", "r", "b")] * 4
    twice = dd.from_pandas(pd.concat([frame[1:]] * 2, ignore_index=True), 2)
    assert read(twice) == [("a", "r", "b")] * 8
    parts = dd.from_pandas(pd.DataFrame([("x", "y", "z"), ("a", "b", "r")]), 2)
    columns = {"head": 0, "relation": 2, "tail": 1}
    assert read(parts[parts[0] == "a"], columns=columns) == [("a", "r", "b")]


def test_an_indented_json_document_is_refused_whole(write, load):
    content = '[\n{"s": "a", "p": "r", "o": "b"},\n{"s": "c", "p": "r", "o": "d"}\n]\n'
    with pytest.raises(InputError, match="line 1: a JSON document"):
        load(train=write("t.json", content), bad_rows="skip")


def test_a_repeated_header_of_json_arrays(write):
    content = '["head", "relation", "tail"]\n["a", "r", "b"]\n'
    assert read(write("t.jsonl", content * 2)) == [("a", "r", "b")] * 2


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pa.array([Decimal("250.00"), Decimal("2.50")]), ["250", "2.50"]),
        (
            pa.array([datetime.datetime(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, 0, 10)]),
            ["2020-01-02", "2020-01-02 03:00:10"],
        ),
        (
            pa.array([bytes(16), b"\xff" * 16], pa.uuid()),
            [str(uuid.UUID(int=0)), str(uuid.UUID(int=2**128 - 1))],
        ),
    ],
)
def test_parquet_types(column, labels, tmp_path):
    pq.write_table(pa.table([["a", "b"], ["r", "r"], column], HEADER), tmp_path / "t.parquet")
    assert [row[2] for row in read(tmp_path / "t.parquet")] == labels


def test_parquet_columns_that_cannot_be_read(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table([["a"], ["r"], pa.array([b"\xff"]).view(pa.string())], HEADER), path)
    with pytest.raises(InputError, match="the column 'tail' holds string, not UTF-8"):
        read(path)
    pq.write_table(pa.table([["a"], ["r"], ["b"]], ["x", "y", "x"]), path)
    with pytest.raises(InputError, match="several columns are named 'x'"):
        read(path, columns={"head": 0, "relation": 1, "tail": 2})


def test_the_encoding_of_openke_labels(folder, load):
    (folder / "relation2id.txt").write_bytes("2\nв\t0\nq\t1\n".encode("cp1251"))
    with pytest.raises(InputError, match=r"relation2id\.txt, line 2: not UTF-8.*data\.encoding"):
        load(train=folder)
    assert sorted(load(train=folder, encoding="cp1251").relations) == ["q", "в"]
