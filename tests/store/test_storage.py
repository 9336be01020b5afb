"""A folder means the same on a disk and in a bucket."""

import numpy as np
import pytest

from dtransx.store import s3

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
