"""A text file as blocks of whole lines in valid UTF-8, and its pieces for parallel reading."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.triples.sources import Source
from dtransx.triples.streams import compression_of, is_web, open_bytes, read_up_to, status
from dtransx.triples.tally import CP1252, MALFORMED, UTF8, RowError, Tally

MAX_LINE = 8 << 20
BLOCK_BYTES = 1 << 20
PIECE_BYTES = 32 << 20
TOO_LONG = f"longer than the limit of {MAX_LINE >> 20} MiB"
_SAMPLE_BYTES = 1 << 15
_SAMPLE_LINES = 200
_MAX_STRIPES = 4
_LINE_END = re.compile(rb"\r\n?|\n")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

# Carries undecodable bytes through transcoding as invalid UTF-8, where their line is known
codecs.register_error("dtransx-invalid", lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Piece:
    """The lines that begin in a range of bytes, or every `stripes`th block of a whole stream."""

    start: int = 0
    end: int | None = None
    stripe: int = 0
    stripes: int = 1


def _line_ends(data: bytes) -> NDArray[np.int64]:
    """The offset after each line, whether it ends in LF, CRLF, CR or nothing."""
    codes = np.frombuffer(data, np.uint8)
    last = codes == 10
    if b"\r" in data:
        last[:-1] |= (codes[:-1] == 13) & ~last[1:]
    last[-1:] = True
    return np.flatnonzero(last) + 1


@dataclass(frozen=True)
class Block:
    data: bytes
    first_line: int

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        return np.concatenate([[0], _line_ends(self.data)])

    @property
    def count(self) -> int:
        return len(self.offsets) - 1

    def lines(self) -> pa.Array:
        """The lines without their ends."""
        buffers = pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        return pc.ascii_rtrim(pa.LargeStringArray.from_buffers(self.count, *buffers), "\r\n")

    def span(self, start: int, stop: int) -> bytes:
        return self.data[self.offsets[start] : self.offsets[stop]]


def find_encoding(start: bytes) -> str | None:
    """The encoding that a file's first bytes show; None leaves UTF-8 and Windows-1252 open."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    for encoding in ("utf-16-le", "utf-16-be") if b"\0" in start else ():
        text = start.decode(encoding, "ignore")
        if "\0" not in text and 5 * len(text.encode("ascii", "ignore")) > len(text):
            return encoding
    return None


def _decoded(line: bytes, encoding: str) -> str | None:
    try:
        return line.decode(encoding)
    except UnicodeDecodeError:
        return None


def _line_start(file: IO[bytes], position: int) -> int:
    """Just after the first line end from `position` on. Neighbouring pieces both ask this."""
    file.seek(position)
    data = b""
    while len(data) <= MAX_LINE and (more := file.read(max(len(data), 1 << 12))):
        data += more
        if (end := _LINE_END.search(data)) and end.end() < len(data):
            return position + end.end()
    return position + len(data)  # the file's end, or within a line that will be refused


@dataclass(frozen=True)
class Text:
    path: str
    compression: str | None
    encoding: str | None
    encoding_key: str
    """The setting that names the encoding, for messages."""

    @property
    def _transcoded(self) -> bool:
        return self.encoding not in (None, "utf-8", "utf-8-sig")

    def pieces(self, threads: int, *, stripes: bool) -> list[Piece]:
        """Ranges of a plain file. Of a compressed one, stripes, if no row spans two lines."""
        if is_web(self.path) or self._transcoded:
            return [Piece()]
        size = status(self.path)[0]
        if self.compression is None:
            count = max(1, round(size / PIECE_BYTES))
            # As many for each thread, unless they would be too small to be worth a task
            count = max(count, min(-(-count // threads) * threads, 8 * size // PIECE_BYTES))
            cuts: list[Any] = [size * number // count for number in range(count)] + [None]
            return [Piece(cuts[number], cuts[number + 1]) for number in range(count)]
        # Each stripe decompresses everything, which pays only where that is faster than parsing
        if stripes and self.compression in ("gzip", "zstd") and size > PIECE_BYTES // 4:
            count = min(threads, _MAX_STRIPES)
            return [Piece(stripe=stripe, stripes=count) for stripe in range(count)]
        return [Piece()]

    def _bytes(self, piece: Piece, size: int) -> Iterator[bytes]:
        with open_bytes(self.path, self.compression) as file:
            left = 1 << 62
            if piece.start or piece.end:
                end = _line_start(file, piece.end) if piece.end else left
                left = end - file.seek(_line_start(file, piece.start) if piece.start else 0)
            if self._transcoded:
                decoder = codecs.getincrementaldecoder(str(self.encoding))("dtransx-invalid")
                while data := read_up_to(file, size):
                    yield decoder.decode(data).encode("utf-8", "surrogatepass")
                yield decoder.decode(b"", True).encode("utf-8", "surrogatepass")
                return
            while data := read_up_to(file, min(size, left)):
                left -= len(data)
                yield data

    def _whole_lines(self, piece: Piece, size: int) -> Iterator[Block]:
        rest, line = b"", 1
        for data in self._bytes(piece, size):
            rest += data
            if len(rest) > MAX_LINE and not _LINE_END.search(rest, 0, MAX_LINE + 1):
                raise RowError(line, f"the line is {TOO_LONG}")
            # A CR at the very end may be half of a CRLF
            if cut := max(rest.rfind(b"\n"), rest.rfind(b"\r", 0, -1)) + 1:
                block, rest = Block(rest[:cut], line), rest[cut:]
                line += block.count
                yield block
        if rest := rest.removesuffix(b"\x1a"):  # DOS's end of file
            yield Block(rest, line)

    def _repaired(self, block: Block, tally: Tally) -> bytes:
        """Windows-1252 lines as UTF-8. A line that cannot be decoded is bad, and becomes blank."""
        lines = block.data.splitlines(keepends=True)
        for index, line in enumerate(lines):
            number = block.first_line + index
            if line.isascii():
                continue
            if _decoded(line, "utf-8") is not None:
                tally.remark(UTF8, number)
            elif self.encoding is None and (text := _decoded(line, "cp1252")) is not None:
                tally.remark(CP1252, number)
                lines[index] = text.encode()
            else:
                expected = self.encoding or f"{UTF8} or {CP1252}"
                problem = f"not {expected} text (set {self.encoding_key} for another encoding)"
                tally.bad(MALFORMED, [number], problem)
                tally.blanked += 1
                lines[index] = b" \n"
        return b"".join(lines)

    def _valid(self, block: Block, tally: Tally) -> Block:
        data = block.data
        if data.isascii():
            return block
        if _decoded(data, "utf-8") is None:
            data = self._repaired(block, tally)
        elif UTF8 not in tally.first_lines:
            first = np.argmax(np.frombuffer(data, np.uint8) > 127)
            tally.remark(UTF8, block.first_line + block.offsets.searchsorted(first, "right") - 1)
        if codecs.BOM_UTF8 in data:  # on any line, since files get joined with cat
            data = re.sub(rb"(?<![^\r\n])\xef\xbb\xbf", b"", data)
        return block if data is block.data else Block(data, block.first_line)

    def blocks(self, piece: Piece, tally: Tally, size: int | None = None) -> Iterator[Block]:
        for number, block in enumerate(self._whole_lines(piece, size or BLOCK_BYTES)):
            if piece.end:
                tally.lines += block.count
            if number % piece.stripes == piece.stripe:
                yield self._valid(block, tally)

    def sample(self) -> Block:
        """The first lines: enough to see how the file is written, past any opening comments."""
        pieces: list[bytes] = []
        lines = size = 0
        for block in self.blocks(Piece(), Tally(), _SAMPLE_BYTES):
            pieces.append(block.data)
            lines += sum(line.strip()[:1] not in b"#" for line in block.data.splitlines())
            size += len(block.data)
            if lines >= _SAMPLE_LINES or size >= MAX_LINE // 2:
                break
        return Block(b"".join(pieces), 1)


def open_text(source: Source) -> Text:
    compression = compression_of(source.path)
    with open_bytes(source.path, compression) as file:
        start = read_up_to(file, 4096)
    encoding = source.entry.encoding
    # A mark is sure, and the section's encoding may be meant for another of its files
    if encoding is None or start.startswith(tuple(_MARKS)):
        encoding = find_encoding(start)
    elif encoding in ("utf-16", "utf-32"):  # Python reads these only with a mark
        encoding += "-be" if start[::2].count(0) > start[1::2].count(0) else "-le"
    return Text(source.path, compression, encoding, source.setting("encoding"))
