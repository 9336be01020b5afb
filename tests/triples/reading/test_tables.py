"""Text tables: labels, dialects, headers, and rows that are wrong."""

import gzip
import itertools
import os
import subprocess
import sys

import pytest

from dtransx.errors import InputError
from dtransx.triples.describe import describe, warnings
from dtransx.triples.reading import ingest
from dtransx.triples.reading.text import MAX_LINE
from tests.memory import peak_memory
from tests.triples.support import COMPRESSORS, HEADER, made_up, quoted, read, stored, tsv

TWO = [("a", "r", "b"), ("c", "q", "d")]


@pytest.mark.parametrize(
    "rows",
    [
        [("nan", "r", "NA"), ("null", "r", "None"), ("N/A", "r", "NaN")],
        [("007", "r", "7"), ("1e3", "r", "1000"), ("1.0", "r", "1")],
        [('"Big', "r", "x"), ("y", "r", 'z"'), ('"q"', "r", "'s'")],
        [("a", "r", "A"), ("a  b", "r", "a b"), ("\xa0a", "r", "a\u3000")],
        [("head", "r", "x"), ("#tag", "r", "#"), ("h", "r", "t")],
        [("node1", "r", "node2"), ("e1", "r", "e2"), ("source", "r", "target")],
        [("a,b,c", "r", "d;e;f"), ("<x>", "r", "<y>"), ("[1]", "r", "{}")],
    ],
)
def test_labels_stay_exact(rows, write, load):
    graph = load(train=write("t.txt", tsv(rows)))
    assert sorted(stored(graph)) == sorted(rows)
    assert len(graph.entities) == 6


def test_any_script_under_the_c_locale(write):
    path = write("t.tsv", "北京 市\t位于\tSão Paulo\n")
    script = (
        "import sys; from dtransx.triples.reading.readers import read_labels\n"
        "print(ascii(next(read_labels(sys.argv[1])).to_pylist()), 'dask' in sys.modules)"
    )
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=environment)
    expected = [{"head": "北京 市", "relation": "位于", "tail": "São Paulo"}]
    assert output.decode().strip() == f"{expected!a} False"


def test_repeats_count_once_and_loops_stay(write, load):
    graph = load(train=write("t.tsv", "a\tr\tb\n" * 3 + "a\tr\ta\n"))
    assert sorted(stored(graph)) == [("a", "r", "a"), ("a", "r", "b")]
    assert graph.summary["files"][0]["rows"] == 4
    assert warnings(graph) == ["train: 2 repeated rows counted once"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "a r b\nc q d"),
        ("t.txt", "  a   r b  \n\nc q  d\n"),
        ("t.txt", "a, r, b\nc, q, d\n"),
        ("t.txt", "a | r | b\nc | q | d\n"),
        ("t.csv", "a;r;b\r\n;;\r\nc;q;d\r\n"),
        ("t.csv", '"a";"r";"b"\n"c" ; "q" ;"d"\n'),
        ("t.csv", "sep=;\na;r;b\nc;q;d\n"),
        ("t.csv", '"a"\t"r"\t"b"\nc\tq\td\n'),
        ("t.tsv", "a,r,b\nc,q,d\n"),
        ("t.tsv", "a\tr\tb\t\rc\tq\td\t\r\x1a"),
        ("t.tsv", "\ufeffa\tr\tb\n\ufeffc \t q\td\n"),
        ("t.tsv", "# made today\n#v2\n\na\tr\tb\n \n# x\ty\tz\nc\tq\td\n"),
        ("t.txt", "# from Freebase to text\n# head tail relation\na b r\nc d q\n"),
        ("t.tsv", "#tail\thead\trelation\nb\ta\tr\nd\tc\tq\n"),
        ("t.tsv", '"head"\t"relation"\t"tail"\n"a"\t"r"\t"b"\n"c"\t"q"\t"d"\n'),
        ("t.csv", '# it\'s "odd,"\n#,"\nhead,relation,tail\na,r,b\nc,q,d\n'),
        ("t.csv", "Edges,,\nMade by me,2024,\n,,\nHead,Relation,Tail\na,r,b\nc,q,d\n"),
        ("t.csv", "From Paris to Rome\nhead,relation,tail\na,r,b\nhead,relation,tail\nc,q,d\n"),
        ("t.csv", ",head,relation,tail\n0,a,r,b\n1,c,q,d\n"),
        ("t.tsv", "The edges of 2024\n\na\tr\tb\nc\tq\td\n"),
        ("t.tsv", '"a"\t"r"\t"b"\n"c"\t"q"\t"d"\n'),
        ("no-extension", '["a","r","b"]\n["c","q","d"]\n'),
    ],
)
def test_dialects(name, content, write, monkeypatch):
    assert read(write(name, content)) == TWO
    monkeypatch.setattr(
        "dtransx.triples.reading.formats.quoting.SMALL_BYTES", 0
    )  # as a large file is read
    assert read(write(name, content)) == TWO


@pytest.mark.parametrize(
    "header",
    [
        "HEAD,Relation,tail,x",
        "subject,predicate,object,label",
        "?s,?p,?o",
        "source,metaedge,target,type",
        "Source,Type,Target,Weight",
        "from,rel,to,since",
        "source,relation,tail,x",
        "head_id,relation_id,tail_id,head_name",
        "node1,label,node2,id",
        ":START_ID(Person),:TYPE,:END_ID(Person),role",
        "~from,~label,~to,~id",
        "x_index,relation,y_index,display_relation,x_id,y_id,x_name,y_name",
    ],
)
def test_headers_in_any_order(header, write):
    names = header.split(",")
    rows = [names, *([*row, *["7"] * (len(names) - 3)] for row in TWO)]
    for shift in range(len(names)):
        assert read(write("t.csv", quoted(row[shift:] + row[:shift] for row in rows))) == TWO


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_each_column_order_declared(order, write):
    columns = {role: order.index(index) for index, role in enumerate(HEADER)}
    assert read(write("t.tsv", tsv([row[i] for i in order] for row in TWO)), columns=columns) == TWO


def test_csv_quotes(write):
    content = '"Paris, TX",in,US\n"say ""hi""",in,5" disk\n"two\r\n\n# lines",in,"# x"\n'
    assert read(write("t.csv", content)) == [
        ("Paris, TX", "in", "US"),
        ('say "hi"', "in", '5" disk'),
        ("two\r\n\n# lines", "in", "# x"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, end, write):
    text = end.join(["head;relation;tail", "São Paulo;coûte;5 €", ""])
    assert read(write("t.csv", text.encode(encoding))) == [("São Paulo", "coûte", "5 €")]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("cp1251", "Москва"),
        ("cp1252", "Gävle"),
        ("cp1250", "Łódź"),
        ("gbk", "上海"),
        ("big5", "臺北"),
        ("euc-kr", "서울"),
    ],
)
def test_another_encoding_must_be_stated(encoding, label, write, load):
    path = write("t.csv", f"a,r,b\n{label},r,b\n".encode(encoding))
    with pytest.raises(InputError, match=r"t\.csv, line 2: not UTF-8.* data\.encoding") as error:
        load(train=path, bad_rows="skip")
    assert "skip" not in str(error.value).removeprefix(path)
    assert read(path, encoding=encoding)[1][0] == label


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_a_mark_or_the_setting(encoding, write):
    with pytest.raises(InputError, match=r"line 1: not UTF-8.* data\.encoding"):
        read(path := write("t.tsv", "a\tr\tb\n".encode(encoding)))
    marked = write("u.tsv", "\ufeffa\tr\tb\n".encode(encoding))
    assert read(path, encoding=encoding) == read(marked) == TWO[:1]


@pytest.mark.parametrize(
    ("content", "setting", "answer"),
    [
        ("a\tb\nc\td\n", "data.relation", {"relation": "r"}),
        ("from,to\na,b\nc,d\n", "data.relation", {"relation": "r"}),
        ("source,weight,target\na,1,b\nc,2,d\n", "data.columns", {"relation": "r"}),
        ("head\topposite\ttail\na\tr\tb\n", "data.header", {"header": False}),
        ("drug\trelation\tgene\na\tr\tb\nc\tr\td\n", "data.header", {"header": True}),
        ("x\ty\tz\nhead\trelation\ttail\na\tr\tb\nc\tr\td\n", "data.header", {"header": True}),
        ("node1 edge node2\nnode2 edge node3\n", "data.header", {"header": False}),
        ("a,1;r;b,1\nc,1;r;d,1\n", "data.delimiter", {"delimiter": "semicolon"}),
        ("a r b 1\nc r d 2\n", "data.columns", {"columns": {"head": 0, "relation": 1, "tail": 2}}),
        (
            "source,target,from,to,relation\na,b,1,2,r\nc,d,1,2,r\n",
            "data.columns",
            {"columns": {"head": "Source", "relation": 4, "tail": "target"}},
        ),
    ],
)
def test_ambiguity_shows_rows_and_names_the_setting(content, setting, answer, write, load):
    path = write("t.txt", content)
    with pytest.raises(InputError, match=rf"(?s)t\.txt: .*{setting}.*first rows:\n  1: "):
        load(train=path)
    assert load(train=path, **answer).count("train") == 2


def test_neo4j_id_spaces_that_overlap(write, load):
    header = ":START_ID(Actor),:END_ID(Movie),:TYPE\n"
    with pytest.raises(InputError, match="id spaces"):
        load(train=(path := write("t.csv", header + "1,1,ACTED_IN\n")))
    assert len(load(train={"path": path, "prefix": {"head": "actor:"}}).entities) == 2
    assert read(write("u.csv", header + "a1,m1,ACTED_IN\n")) == [("a1", "ACTED_IN", "m1")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"head": "haed", "relation": 1, "tail": 2}}, "did you mean 'head'"),
        ({"columns": {"head": 0, "relation": 1, "tail": 3}}, "columns are 0 to 2"),
        ({"columns": {"head": 0, "relation": 1, "tail": "head"}}, "one column two roles"),
        ({"columns": {"head": 0, "tail": 2}}, "there is no relation"),
        ({"relation": "r"}, "holds relations"),
    ],
)
def test_settings_that_do_not_fit(settings, message, write, load):
    with pytest.raises(InputError, match=message):
        load(train=write("t.tsv", tsv([HEADER, *TWO])), **settings)


def test_comments_can_be_decided(write, load):
    path = write("t.tsv", "#a\tr\tb\n# c\tr\td\ne\tr\tf\n")
    assert [row[0] for row in read(path)] == ["#a", "e"]
    assert [row[0] for row in read(path, comments=True)] == ["e"]
    assert [row[0] for row in read(path, comments=False)] == ["#a", "# c", "e"]
    told = "\n".join(warnings(load(train=path)))
    assert "1 commented out (first on line 2)" in told
    assert "line 1 begins with #" in told


@pytest.mark.parametrize(
    ("name", "bad", "reason", "message"),
    [
        ("t.tsv", b"x\ty", "malformed", "expected 3 fields, found 2"),
        ("t.tsv", b"e1\tr1\te2\tz", "malformed", "expected 3 fields, found 4"),
        ("t.tsv", b"e1 r1 e2", "malformed", "expected 3 fields, found 1"),
        ("t.tsv", b"x\t \tz", "incomplete", "the relation is empty"),
        ("t.csv", b'"x,y,z', "malformed", "a quote is never closed"),
        ("t.csv", b'"x" y,r,z', "malformed", "a quote is not closed"),
    ],
)
@pytest.mark.parametrize("line", [1, 250])
@pytest.mark.parametrize("packed", [False, True])
def test_a_bad_row(name, bad, reason, message, line, packed, write, load, tiny_limits):
    tiny_limits()
    triples = made_up(260)
    lines = (tsv if name == "t.tsv" else quoted)(triples).splitlines()
    lines.insert(line - 1, bad)
    content = b"\r\n".join(lines)
    path = write(name, gzip.compress(content) if packed else content)
    with pytest.raises(InputError, match=f"{name}[,:] line {line}:? {message}"):
        load(train=path)
    graph = load(train=path, bad_rows="skip")
    assert graph.count("train") == 260
    [file] = graph.summary["files"]
    assert (file["rows"], file["skipped"]) == (261, {reason: 1})
    assert f"1 {reason} (first on line {line})" in warnings(graph)[0]


@pytest.mark.parametrize(
    ("opening", "closing"), [('x,r,"y', 'z,r,w"'), ('"x,r,y', 'z",r,w'), ('x,"r,y', 'z,r",w')]
)
@pytest.mark.parametrize("between", [0, 300])
def test_stray_quotes_stop_where_they_open(opening, closing, between, write, load, tiny_limits):
    tiny_limits()
    lines = ["head,relation,tail", "a,r,b", opening, *map(",".join, made_up(between)), closing]
    with pytest.raises(InputError, match=r"t\.csv, line 3: a quote is not closed on its line"):
        load(train=write("t.csv", "\n".join(lines)))


def test_a_cell_may_have_lines_and_commas(write):
    rows = [("a", "at", "1 High St\nLeeds, Yorkshire, UK"), ("b, c\nd", "at", "e")]
    assert read(write("t.csv", quoted([HEADER, *rows]))) == rows
    assert read(write("t.csv", '"a, b" , r , "c ""d"" , e" \n')) == [("a, b", "r", 'c "d" , e')]


@pytest.mark.parametrize("title", ["My own graph", "2", "a"])
def test_a_title_that_may_be_a_broken_row(title, write):
    with pytest.raises(InputError, match=r"line 1: .* if it is a title, put # before"):
        read(write("t.tsv", tsv([[title], *TWO])))


def test_quotes_between_tabs_that_may_be_csv_s(write):
    with pytest.raises(InputError, match=r"set data\.format: csv to remove the quotes"):
        read(path := write("t.tsv", 'a\tr\t"5"" disk"\n'))
    assert read(path, format="csv") == [("a", "r", '5" disk')]
    assert read(path, format="tsv") == [("a", "r", '"5"" disk"')]


def test_optional_columns(write):
    triples = made_up(30)
    for absent in [(), ("",)]:
        content = tsv((*row, *(("0.5",) if n % 2 else absent)) for n, row in enumerate(triples))
        for header in (b"", b"head\trelation\ttail\tp\n")[: 2 - len(absent)]:
            with pytest.raises(InputError, match=r"set data\.columns") as error:
                read(path := write("t.tsv", header + content))
            assert "bad_rows" not in str(error.value)
            assert read(path, columns=IN_ORDER) == triples
    assert read(write("t.tsv", "?s\t?p\t?o\t?g\na\tr\tb\tx\nc\tq\td\t\n")) == TWO


def test_many_small_files_share_tasks(write, load, tmp_path, monkeypatch):
    triples, stems, write_chunks = made_up(200), [], ingest.write_chunks
    for number in range(50):
        write(f"kg/{number:02}.tsv", tsv(triples[number::50]))
    monkeypatch.setattr(ingest, "write_chunks", lambda *a: stems.append(a[1]) or write_chunks(*a))
    assert sorted(stored(load(train=tmp_path / "kg"))) == sorted(triples)
    assert len(stems) == 1
    write("kg/31.tsv", "e1\tr1\te2\n" * 3 + "e1\tr1\n")
    with pytest.raises(InputError, match=r"31\.tsv, line 4: expected 3"):
        load(train=tmp_path / "kg")


def test_stray_quotes_hide_no_rows(write, load):
    path = write("t.csv", 'a,r,b\n"c,r,d\ne,r,f\ng,r,h"\n')
    assert sorted(row[0] for row in stored(load(train=path, bad_rows="skip"))) == ["a", "e", "g"]


def test_mixed_encodings_are_refused_however_far_apart(write, load, tiny_limits):
    tiny_limits()
    path = write("t.tsv", "é\tr\tb\n".encode() + tsv(made_up(300)) + "é\tr\tc\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 302: not UTF-8 text"):
        load(train=path)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_pieces_of_wide_characters_meet_exactly(end, write, load, tiny_limits):
    tiny_limits()
    triples = made_up(300, stem="北京")
    text = "\ufeff" + tsv(triples).decode().replace("\n", end) + "\x1a"
    graph = load(train=write("t.tsv", text))
    assert sorted(stored(graph)) == sorted(triples)
    assert graph.summary["files"][0]["rows"] == 300


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_whole_joined_and_cut_off(suffix, write):
    triples = made_up(3000, entities=9999)
    packed = COMPRESSORS[suffix](tsv(triples))
    assert read(write("unnamed", packed + packed)) == triples + triples
    for size in (12, len(packed) // 2, len(packed) - 1):
        with pytest.raises(InputError, match=rf"t\.{suffix}: the file is cut off or damaged"):
            read(write(f"t.{suffix}", packed[:size]))


def test_an_endless_line_is_refused_in_bounded_memory(write):
    path = write("t.gz", gzip.compress(b"a\tr\tb\n") + gzip.compress(b"x" * MAX_LINE) * 200)

    def refused():
        with pytest.raises(InputError, match=r"t\.gz, line 2: the line is longer than the limit"):
            read(path)

    _, peak = peak_memory(refused)
    assert peak < 5 * MAX_LINE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\n \n# nothing\n", "empty"),
        (b"head,relation,tail\n", "empty"),
        (b"\x00\x01\x02\x00\x00\x00binary", "not UTF-8 text"),
        (b"<!DOCTYPE html>\n<html>", "this is a web page"),
        (b'<?xml version="1.0"?>\n<rdf:RDF>', "this is XML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "this is a Git LFS pointer"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "this is an old"),
        (b"PK\x03\x04 and no more", "the file is cut off"),
    ],
)
def test_files_without_triples(content, message, write, load):
    with pytest.raises(InputError, match=rf"t\.txt(, line 1)?: {message}"):
        load(train=write("t.txt", content))


def test_describe_escapes_control_characters(write, load):
    lines = describe(load(train=write("t.tsv", "\x1b[31mred\tr\tb\n")))
    assert any(r"\x1b[31mred | r | b" in line for line in lines)
    assert all(line.isprintable() for line in lines)


IN_ORDER = {"head": 0, "relation": 1, "tail": 2}
SWAPPED = {"head": 0, "relation": 2, "tail": 1}


@pytest.mark.parametrize(
    ("content", "message", "answer"),
    [
        ("0,1,2\na,r,b\nc,q,d\n", "may be a header", {"header": True}),
        ("V1,V2,V3\na,r,b\nc,q,d\n", "may be a header", {"header": True}),
        ("_c0,_c1,_c2\na,r,b\nc,q,d\n", "may be a header", {"header": True}),
        ("# Columns: head, tail, relation\na\tb\tr\nc\td\tq\n", "comment", {"columns": SWAPPED}),
        (
            "who,relation,where,from,to\na,r,b,1999,2004-05-01\nc,q,d,2001,\n",
            "seem to hold dates",
            {"columns": IN_ORDER},
        ),
        (
            "subject,predicate,target,source\na,r,b,x\nc,q,d,x\n",
            "'subject' or 'source'",
            {"columns": IN_ORDER},
        ),
        (
            "node1,relation,node2,label\na,r,b,1\nc,q,d,1\n",
            "'label' or 'relation'",
            {"columns": IN_ORDER},
        ),
    ],
)
def test_misleading_columns_stop_the_run(content, message, answer, write):
    path = write("t.txt", content)
    with pytest.raises(InputError, match=message):
        read(path)
    assert read(path, **answer) == TWO


@pytest.mark.parametrize("stem", ["", "v"])
def test_numbered_labels_are_no_header(stem, write):
    rows = [tuple(f"{stem}{n}" for n in range(first, first + 3)) for first in (0, 5)]
    assert read(write("t.tsv", tsv(rows))) == rows


@pytest.mark.parametrize("columns", [None, IN_ORDER])
def test_a_title_above_an_unknown_header(columns, write):
    path = write("t.csv", "My drugs,,\ndrug,effect,gene\na,r,b\nc,q,d\n")
    assert read(path, header=True, columns=columns) == TWO


@pytest.mark.parametrize("first", [[], [HEADER]])
def test_headers_of_joined_files(first, write, load, tiny_limits):
    tiny_limits()
    triples = made_up(300)
    content = tsv([*first, *triples])
    graph = load(train=write("t.tsv", content + b"Subject\tPredicate\tObject\na\tr\tb\n"))
    assert sorted(stored(graph)) == sorted([*triples, TWO[0]])
    assert "1 repeated header" in warnings(graph)[0]
    path = write("t.tsv", content + b"Relation\tHead ID\tTail ID\nr\ta\tb\n")
    with pytest.raises(InputError, match=f"line {301 + len(first)}: a header .* another order"):
        load(train=path, bad_rows="skip")


def test_a_header_in_the_first_file_only(write, load, tmp_path):
    header = write("kg/a.csv", ":START_ID,:END_ID,:TYPE\n")
    rows = write("kg/b.csv", "a,b,r\nc,d,q\n")
    for train in ([header, rows], tmp_path / "kg"):
        with pytest.raises(InputError, match=r"b\.csv: .*\{head: 0, relation: 2, tail: 1\}"):
            load(train=train)
        assert sorted(stored(load(train=train, columns=SWAPPED))) == TWO
    headed = write("c.csv", "head,tail,relation\na,b,r\n")
    assert sorted(stored(load(train=[headed, write("d.csv", "c,q,d\n")]))) == TWO
    with pytest.raises(InputError, match="has one in another order"):
        load(train=headed, test=rows)
    assert stored(load(train=headed, test=write("e.csv", "a,r,b\n")), "test") == TWO[:1]


def test_declared_columns_hold_beyond_the_first_rows(write):
    triples = made_up(300)
    content = tsv([*((*row, "") for row in triples), ("a", "r", "b", "a note")])
    assert read(write("t.tsv", content), columns=IN_ORDER) == [*triples, TWO[0]]
    assert read(write("t.tsv", "\t\t\n" * 3000 + "a\tb\tr\n"), columns=SWAPPED) == TWO[:1]


@pytest.mark.parametrize(
    ("actual", "stated"),
    [
        ("utf-8-sig", "latin-1"),
        ("utf-16", "cp1251"),
    ],
)
def test_a_mark_overrules_the_stated_encoding(actual, stated, write):
    assert read(write("t.tsv", "é\tr\tb\n".encode(actual)), encoding=stated) == [("é", "r", "b")]


def test_check_tells_of_skipped_rows_in_any_file(write, load):
    paths = [write(f"{n:02}.tsv", "a\tr\tb\n" + "c\t\td\n" * (n == 11)) for n in range(12)]
    lines = describe(load(train=paths, bad_rows="skip"))
    assert any("11.tsv: rows skipped: 1 incomplete" in line for line in lines)
