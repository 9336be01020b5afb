"""A text file as blocks of whole lines in UTF-8, and its pieces for parallel reading."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.triples.reading.counts import RowCounts, RowError
from dtransx.triples.reading.files import compression_of, is_web, open_bytes, status

MAX_LINE = 8 << 20
BLOCK_BYTES = 1 << 20
PIECE_BYTES = 32 << 20
TOO_LONG = f"longer than the limit of {MAX_LINE >> 20} MiB"
_SAMPLE_BYTES = 1 << 15
_SAMPLE_LINES = 200
_MAX_SHARING_TASKS = 4
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf]")
# Undecodable bytes become a lone surrogate, so that the line which holds them can be named
codecs.register_error("dtransx.mark", lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]


@dataclass(frozen=True)
class FilePart:
    """The lines that begin in a range of bytes, or every `step`th block from `offset` on."""

    start: int = 0
    end: int | None = None
    offset: int = 0
    step: int = 1


@dataclass(frozen=True)
class TextBlock:
    data: bytes
    first_line: int

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """0, and the offset after each line, whether it ends in LF, CRLF, CR or nothing."""
        codes = np.frombuffer(self.data, np.uint8)
        last = codes == 10
        if b"\r" in self.data:
            last[:-1] |= (codes[:-1] == 13) & ~last[1:]
        last[-1:] = True
        return np.concatenate([[0], np.flatnonzero(last) + 1])

    @property
    def count(self) -> int:
        return len(self.offsets) - 1

    def lines(self) -> pa.Array:
        """The lines without their ends."""
        buffers = pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        return pc.ascii_rtrim(pa.LargeStringArray.from_buffers(self.count, *buffers), "\r\n")

    def line_at(self, position: int) -> int:
        return self.first_line + int(self.offsets.searchsorted(position, "right")) - 1

    def span(self, start: int, stop: int) -> bytes:
        return self.data[self.offsets[start] : self.offsets[stop]]


def _line_start(file: IO[bytes], position: int) -> int:
    """Just after the first line end from `position` on. Neighbouring pieces both ask this."""
    file.seek(position)
    text = io.TextIOWrapper(file, "latin-1", newline="")  # a character for each byte
    position += len(text.readline(MAX_LINE + 2))
    text.detach()
    return position


def _next_lines(text: IO[str], size: int) -> bytes:
    """About `size` bytes of UTF-8. Read in steps, since a `str` may take four bytes a character."""
    data = io.BytesIO()
    while data.tell() < size and (part := text.read(min(size, 1 << 14))):
        data.write(part.encode(errors="surrogatepass"))
    data.write(text.readline(MAX_LINE).encode(errors="surrogatepass"))
    return data.getvalue()


@dataclass(frozen=True)
class Text:
    path: str
    compression: str | None
    start: bytes
    """Its first bytes, decompressed."""
    encoding: str
    encoding_key: str | None
    """Any setting that names the encoding, for messages."""

    @cached_property
    def size(self) -> int | None:
        return None if is_web(self.path) else status(self.path)[0]

    def pieces(self, threads: int, *, shareable: bool) -> list[FilePart]:
        """Ranges of a plain file. A compressed one is `shareable` if no row spans two lines."""
        if not self.size or self.encoding not in ("utf-8", "utf-8-sig"):
            return [FilePart()]
        if self.compression is None:
            count = max(1, round(self.size / PIECE_BYTES))
            # As many for each thread, unless they would be too small to be worth a task
            count = max(count, min(-(-count // threads) * threads, 8 * self.size // PIECE_BYTES))
            cuts: list[Any] = [self.size * number // count for number in range(count)] + [None]
            return [FilePart(cuts[number], cuts[number + 1]) for number in range(count)]
        # Each task decompresses everything, which pays only where that is faster than parsing
        if shareable and self.compression in ("gzip", "zstd") and self.size > PIECE_BYTES // 4:
            step = min(threads, _MAX_SHARING_TASKS)
            return [FilePart(offset=offset, step=step) for offset in range(step)]
        return [FilePart()]

    def undecodable(self, line: int) -> RowError:
        name = self.encoding.removesuffix("-sig").upper()
        problem = f"not {name} text; save the file as UTF-8"
        if self.encoding_key:
            examples = "cp1252, gbk or utf-16-le"
            problem += f", or set {self.encoding_key} to its encoding, such as {examples}"
        return RowError(line, problem)

    def _whole_lines(self, piece: FilePart, size: int) -> Iterator[TextBlock]:
        with open_bytes(self.path, self.compression) as file:
            left = _line_start(file, piece.end) if piece.end else sys.maxsize
            if piece.start or piece.end:
                left -= file.seek(_line_start(file, piece.start) if piece.start else 0)
            # `blocks` removes UTF-8's byte order mark, whose bytes must count here
            encoding = self.encoding.removesuffix("-sig")
            text, line = io.TextIOWrapper(file, encoding, "dtransx.mark", newline=""), 1
            try:
                while left > 0 and (data := _next_lines(text, min(size, left))):
                    block = TextBlock(data[:left].removesuffix(b"\x1a"), line)  # DOS's end of file
                    if len(block.data) >= MAX_LINE and np.diff(block.offsets).max() >= MAX_LINE:
                        longest = int(np.diff(block.offsets).argmax())
                        raise RowError(line + longest, f"the line is {TOO_LONG}")
                    if not block.data.isascii() and (mark := _SURROGATE.search(block.data)):
                        raise self.undecodable(block.line_at(mark.start()))
                    left, line = left - len(block.data), line + block.count
                    yield block
            except UnicodeError:  # UTF-16 of unknown byte order
                raise self.undecodable(line) from None

    def blocks(
        self, piece: FilePart, counts: RowCounts, size: int | None = None
    ) -> Iterator[TextBlock]:
        for number, block in enumerate(self._whole_lines(piece, size or BLOCK_BYTES)):
            if piece.end:
                counts.lines += block.count
            if number % piece.step != piece.offset:
                continue
            if (
                not block.data.isascii() and codecs.BOM_UTF8 in block.data
            ):  # also where files were joined
                yield TextBlock(
                    re.sub(rb"(?<![^\r\n])\xef\xbb\xbf", b"", block.data), block.first_line
                )
            else:
                yield block

    def sample(self) -> TextBlock:
        """The first lines: enough to see how the file is written, past any opening comments."""
        pieces: list[bytes] = []
        lines = size = 0
        for block in self.blocks(FilePart(), RowCounts(), _SAMPLE_BYTES):
            pieces.append(block.data)
            lines += sum(line.strip()[:1] not in b"#" for line in block.data.splitlines())
            size += len(block.data)
            if lines >= _SAMPLE_LINES or size >= MAX_LINE // 2:
                break
        return TextBlock(b"".join(pieces), 1)


def open_text(path: str, encoding: str | None, encoding_key: str | None) -> Text:
    """A byte order mark overrules `encoding`, which may be meant for the files beside this one."""
    with open_bytes(path, None) as file:
        start = file.read(512)
    if compression := compression_of(start):
        with open_bytes(path, compression) as file:
            start = file.read(512)
    marked = json.detect_encoding(start)
    encoding = marked if marked in ("utf-8-sig", "utf-16", "utf-32") else encoding or "utf-8"
    return Text(path, compression, start, encoding, encoding_key)
