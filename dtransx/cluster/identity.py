"""Which dtransx a process has. Others import this on their event loop, so it imports little."""

import hashlib
from functools import cache
from pathlib import Path

import dtransx


@cache  # a process goes on running the code that it loaded, whatever is installed later
def identity() -> str:
    root, digest = Path(dtransx.__file__).parent, hashlib.sha256()
    for name in sorted(file.relative_to(root).as_posix() for file in root.rglob("*.py")):
        digest.update(name.encode() + (root / name).read_bytes().replace(b"\r\n", b"\n"))
    return f"dtransx {dtransx.__version__} (source {digest.hexdigest()[:8]})"
