"""A remote file that is read by ranges, which grow for as long as it is read in order."""

import io
from collections.abc import Callable
from typing import Any

FIRST_BYTES, _MOST_BYTES = 1 << 16, 8 << 20


class RangedFile(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], bytes], size: int, first: bytes) -> None:
        self._fetch, self._size, self._position = fetch, size, 0
        self._start, self._held = 0, first

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a seek to before the file's start")
        self._position = position
        return position

    def readinto(self, out: Any) -> int:
        position, end = self._position, self._start + len(self._held)
        if position >= self._size:
            return 0
        if not self._start <= position < end:
            ahead = min(2 * len(self._held), _MOST_BYTES) if position == end else FIRST_BYTES
            stop = min(position + max(len(out), ahead), self._size)
            self._start, self._held = position, self._fetch(position, stop)
        part = memoryview(self._held)[position - self._start :][: len(out)]
        out[: len(part)] = part
        self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        out = bytearray(max(self._size - self._position, 0))
        done = 0
        while count := self.readinto(memoryview(out)[done:]) if done < len(out) else 0:
            done += count
        return bytes(memoryview(out)[:done])
