"""A folder means the same on a disk and in a bucket."""

import subprocess
import sys

import numpy as np
import pytest
import xarray
import zarr

import dtransx
from dtransx.grid import Column, Grid
from dtransx.store import s3
from dtransx.store.checkpoint import CheckpointWriter, TableGroup
from dtransx.store.faults import DamageError
from dtransx.store.folder import Folder
from dtransx.store.run import RunFolder
from tests.memory import peak_memory

CONTENT = np.random.default_rng(0).bytes(1_500_000)


def test_files_come_and_go(folder):
    assert (folder.names(), folder.exists(), folder.exists("a")) == ([], False, False)
    for name in ("a", "ab/c [1]*", "ab/d/é+%20", "abc"):
        folder.write(name, name.encode())
    assert folder.names() == ["a", "ab", "abc"]
    assert (folder / "ab").names() == ["c [1]*", "d"]
    assert folder.exists("ab")
    assert (folder / "ab").read("d/é+%20") == "ab/d/é+%20".encode()
    folder.remove("ab")
    assert [folder.exists(name) for name in ("a", "ab/c [1]*", "abc")] == [True, False, True]
    folder.remove_many(["a", "never"])
    for read in (folder.read, folder.open, lambda name: folder.read_into(name, bytearray(1))):
        with pytest.raises(FileNotFoundError):
            read("a")
    assert folder.read("abc") == b"abc"
    assert (folder.free_bytes() is None) != folder.is_local


@pytest.mark.parametrize("size", [0, 10, len(CONTENT)])
def test_a_file_appears_whole_or_not_at_all(folder, size, monkeypatch):
    monkeypatch.setattr(s3, "_SPOOLED_BYTES", 1000)
    array = np.frombuffer(CONTENT[:size], np.uint8)
    with folder.create("a") as file:
        np.save(file, array)
    with pytest.raises(KeyboardInterrupt), folder.create("a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    with folder.open("a") as file:
        assert np.array_equal(np.load(file), array)
    folder.write("b", CONTENT[:size])
    with folder.open("b") as file:
        assert file.read() == CONTENT[:size]
    assert folder.names() == ["a", "b"]


def test_parts_of_a_file(folder):
    folder.write("a", CONTENT)
    end = len(CONTENT)
    ranges = [(end - 5, end), (3, 9), (0, 0), (5, 700), (600_000, 600_001), (3, 9), (end, end)]
    assert folder.read_ranges("a", ranges) == [CONTENT[start:stop] for start, stop in ranges]
    out = np.empty((1000, 300), "<f4")
    folder.read_into("a", out, 7)
    assert out.tobytes() == CONTENT[7 : 7 + out.nbytes]
    with folder.open("a") as file:
        file.seek(-100_000, 2)
        assert file.read(10) + file.read() == CONTENT[-100_000:]
    for start in (end - 1, end + 1):
        with pytest.raises(EOFError):
            folder.read_into("a", out, start)
        with pytest.raises(EOFError):
            folder.read_ranges("a", [(start, start + 2)])


def test_near_ranges_share_a_request(bucket, requests):
    Folder(bucket).write("a", CONTENT)
    near = [(start, start + 5) for start in range(0, 100_000, 1000)]
    Folder(bucket).read_ranges("a", [*near, (1_000_000, 1_000_005)])
    assert [method for method, *_ in requests] == ["put_object", "get_object", "get_object"]


def test_a_file_too_large_for_one_request(bucket, monkeypatch):
    for name in ("_SPOOLED_BYTES", "_PART_BYTES", "_WHOLE_BYTES"):
        monkeypatch.setattr(s3, name, 5 << 20)
    with Folder(bucket).create("a") as file:
        file.write(CONTENT * 4)
    assert Folder(bucket).read("a") == CONTENT * 4


def test_a_long_listing_is_whole(bucket):
    for name in "abcde":
        Folder(bucket).write(name, b"")
    assert list(s3.listing(f"{bucket}/", deep=True, most=2)) == [f"{bucket}/{n}" for n in "abcde"]


GRID = Grid(10, 4)
COLUMNS = (Column("vectors", 0, (3,)), Column("matrices", 3, (2, 2)))
ROWS = np.arange(70, dtype=np.float32).reshape(10, 7)
ROWS[:4] = 0  # a chunk that Zarr would leave out


def checkpoint_in(folder):
    writer = CheckpointWriter(folder, {"entity": TableGroup(GRID, COLUMNS, frozenset({"vectors"}))})
    writer.begin()
    digests = {}
    for block in range(GRID.count):
        digests |= writer.write("entity", block, ROWS[GRID.span(block)])
    return writer.finish(digests, {})


def test_zarr_itself_opens_a_checkpoint(folder):
    checkpoint_in(folder)
    group = zarr.open_group(folder.path, mode="r")
    assert np.array_equal(group["vectors"], ROWS[:, :3])
    assert np.array_equal(group["matrices"], ROWS[:, 3:].reshape(10, 2, 2))
    assert group["vectors"].nchunks_initialized == 3


@pytest.mark.filterwarnings("error")
def test_xarray_opens_a_checkpoint(folder):
    checkpoint_in(folder)
    tables = xarray.open_zarr(folder.path)
    assert tables["vectors"].dims == ("entity", "dim_3")
    assert tables["matrices"].dims == ("entity", "dim_2", "dim2_2")
    assert np.array_equal(tables["vectors"], ROWS[:, :3])  # zeros too, which are not masked


def test_xarray_opens_the_model_of_a_run(finished):
    run = RunFolder.at(finished)
    tables = xarray.open_zarr(run.checkpoint(run.trained().result).folder.path)
    model = dtransx.load(finished)
    assert (tables.sizes["entity"], tables.sizes["relation"]) == (
        len(model.entities),
        len(model.relations),
    )
    assert np.array_equal(tables["entities"], model.entity_vectors)


@pytest.mark.parametrize("block", [1, 2], ids=["whole", "padded"])
def test_zarr_never_takes_a_harmed_chunk_for_numbers(folder, block):
    checkpoint, name = checkpoint_in(folder), f"vectors/c.{block}.0"
    content = folder.read(name)
    for harmed in (None, content[:5], b"\1" + content[1:]):
        folder.remove(name) if harmed is None else folder.write(name, harmed)
        problem = "missing" if harmed is None else "damaged"
        with pytest.raises(DamageError, match=f"{name} is {problem}"):
            checkpoint.read(COLUMNS, block)


def test_zarr_makes_no_copy_of_a_block(tmp_path):
    grid, columns = Grid(2000, 1000), (Column("vectors", 0, (1000,)),)
    rows = np.ones((1000, 1000), np.float32)
    writer = CheckpointWriter(Folder(str(tmp_path)), {"entity": TableGroup(grid, columns, set())})
    checkpoint = writer.finish(
        writer.write("entity", 0, rows) | writer.write("entity", 1, rows), {}
    )
    _, writing = peak_memory(writer.write, "entity", 0, rows)
    _, reading = peak_memory(checkpoint.read, columns, 0, rows)
    assert max(writing, reading) < rows.nbytes / 2


def test_a_query_does_not_load_zarr(finished):
    code = (
        "import sys, dtransx; dtransx.load(sys.argv[1]).predict(relation='exports', tail='honey')\n"
        "sys.exit('zarr' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, finished], check=True)


def test_blocks_are_read_into_the_callers_array(folder):
    checkpoint = checkpoint_in(folder)
    for columns, width in ((COLUMNS, 7), (COLUMNS[:1], 3)):
        out = np.full((4, width), -1, np.float32)
        assert np.shares_memory(checkpoint.read(columns, 2, out), out)
        assert np.array_equal(out, [*ROWS[8:, :width], *[[-1] * width] * 2])
    with pytest.raises(ValueError, match="does not fit"):
        checkpoint.table("vectors").block(0, np.empty((4, 3)))


@pytest.mark.parametrize("size", [1, 3, 4, 9, 99])
def test_stretches_cover_just_the_rows_asked_for(tmp_path, size):
    table = checkpoint_in(Folder(str(tmp_path))).table("vectors")
    for rows in (range(10), range(3, 9), range(5, 6), range(4, 8), range(5, 5)):
        found = list(table.stretches(size, rows))
        assert [n for first, some in found for n in range(first, first + len(some))] == list(rows)
        for first, some in found:
            assert len(some) <= size
            assert np.array_equal(some, ROWS[first : first + len(some), :3])


def test_a_chunk_costs_one_request_to_write_and_one_to_read(bucket, requests):
    checkpoint = checkpoint_in(Folder(bucket))
    table = checkpoint.table("vectors")
    # Six chunks, Zarr's three files and the index, which is then read
    assert [method for method, *_ in requests] == ["put_object"] * 10 + ["get_object"]
    requests.clear()
    assert np.array_equal(table[[9, 4, 5]], ROWS[[9, 4, 5], :3])
    assert [url for _, url, _ in requests] == [f"{bucket}/vectors/c.{n}.0" for n in (1, 2)]
    requests.clear()
    assert np.array_equal(checkpoint.read(COLUMNS, 2), ROWS[8:])
    assert [method for method, *_ in requests] == ["get_object"] * 2
