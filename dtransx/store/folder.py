"""Files under one folder, written whole and durably. All of the store goes through here."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import IO, Any


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Folder:
    """A place that the client and every worker can reach, by its absolute path."""

    path: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(str(Path(self.path, name)))

    def __str__(self) -> str:
        return self.path

    def exists(self, name: str = "") -> bool:
        return Path(self.path, name).exists()

    def names(self) -> list[str]:
        path = Path(self.path)
        return sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []

    def open(self, name: str) -> IO[bytes]:
        return Path(self.path, name).open("rb")

    def read(self, name: str) -> bytes:
        return Path(self.path, name).read_bytes()

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name))

    @contextmanager
    def create(self, name: str, *, durable: bool = True) -> Iterator[IO[bytes]]:
        """Write a file that appears whole or not at all. Scratch files need not be durable."""
        target = Path(self.path, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with partial.open("wb") as file:
                yield file
            if durable:
                _sync(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        if durable:
            _sync(target.parent)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())

    def sync(self, name: str = "") -> None:
        """Make a file, or a folder with all that is in it, survive a power cut."""
        path = Path(self.path, name)
        for entry in (*path.rglob("*"), path, path.parent):
            _sync(entry)

    def remove(self, name: str = "") -> None:
        path = Path(self.path, name)
        if path.is_dir() and not path.is_symlink():
            rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
