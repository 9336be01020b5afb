"""Files under one folder, written whole and durably. All of the store goes through here."""

import json
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO, Any

from dtransx.config.data import is_s3
from dtransx.store import disk, s3
from dtransx.store.faults import intact


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


@dataclass(frozen=True)
class Folder:
    """A place that the client and every worker can reach: an absolute path, or an s3:// URL.

    A missing file is a ``FileNotFoundError``. A full disk, and a store that cannot be reached or
    that refuses, are a ``StorageError``.
    """

    path: str
    hold: object = field(default=None, compare=False, repr=False)  # see sweep.holding

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.path,)  # the client holds for its workers

    @property
    def is_local(self) -> bool:
        return not is_s3(self.path)

    @property
    def name(self) -> str:
        return PurePath(self.path).name

    @property
    def _storage(self) -> Any:
        return disk if self.is_local else s3

    def _at(self, name: str) -> str:
        if self.is_local:
            return str(Path(self.path, name))
        return f"{self.path.rstrip('/')}/{name}".rstrip("/")

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self._at(name), self.hold)

    def __str__(self) -> str:
        return self.path

    def exists(self, name: str = "") -> bool:
        return self._storage.exists(self._at(name))

    def names(self) -> list[str]:
        return self._storage.names(self._at(""))

    def free_bytes(self) -> int | None:
        """None where the storage does not say."""
        return self._storage.free_bytes(self.path)

    def open(self, name: str) -> IO[bytes]:
        return self._storage.open_file(self._at(name))

    @contextmanager
    def checked(self, name: str) -> Iterator[IO[bytes]]:
        """``open``, where a missing file or a failure to parse it is an error that names it."""
        with intact(self / name), self.open(name) as file:
            yield file

    def read(self, name: str) -> bytes:
        return self._storage.read(self._at(name))

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def read_into(self, name: str, out: Any, offset: int = 0) -> None:
        """Fill a contiguous buffer. Raises ``EOFError`` if the file is too short."""
        view = memoryview(out)
        if view.nbytes and (
            self._storage.read_into(self._at(name), view.cast("B"), offset) < view.nbytes
        ):
            raise EOFError(f"{self / name} ends too soon")

    def read_ranges(self, name: str, ranges: Iterable[Sequence[int]]) -> list[bytes]:
        """The bytes of each (start, stop). Raises ``EOFError`` if the file is too short."""
        bounds = [(int(start), int(stop)) for start, stop in ranges]
        found = self._storage.read_ranges(self._at(name), bounds)
        if sum(map(len, found)) < sum(stop - start for start, stop in bounds):
            raise EOFError(f"{self / name} ends too soon")
        return found

    def create(self, name: str, *, durable: bool = True) -> AbstractContextManager[IO[bytes]]:
        """Write a file that appears whole or not at all. Scratch files need not be durable."""
        return self._storage.create(self._at(name), durable)

    def write(self, name: str, content: bytes | memoryview) -> None:
        self._storage.write(self._at(name), content)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, as_json(value))

    def move_in(self, name: str, source: "Folder") -> None:
        """Take a file from a local folder, which for a local one is on the same disk."""
        self._storage.move_in(self._at(name), source._at(name))

    def sync(self, name: str = "") -> None:
        """Make a file, or a folder with all that is in it, survive a power cut."""
        self._storage.sync(self._at(name))

    def remove(self, name: str = "") -> None:
        """A file or a whole folder, if it is there."""
        self._storage.remove(self._at(name))

    def remove_many(self, names: Iterable[str]) -> None:
        """Files, not folders, in as few requests as can be. Missing ones are no error."""
        self._storage.remove_files([self._at(name) for name in names])


def copy_files(source: Folder, target: Folder, but: Collection[str] = ()) -> None:
    """All that is in a folder, which has no empty one. ``Folder.sync`` makes the copy durable."""
    for name in source.names():
        if name in but:
            continue
        if (source / name).names():
            copy_files(source / name, target / name)
        else:
            with source.checked(name) as file, target.create(name, durable=False) as copy:
                shutil.copyfileobj(file, copy)
