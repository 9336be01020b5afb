"""Which dtransx a process has. Others import this on their event loop, so it imports little."""

import hashlib
from functools import cache
from importlib import import_module
from pathlib import Path


@cache  # a process goes on running the code that it loaded, whatever is installed later
def identity() -> str:
    root, digest = Path(__file__).parent.parent, hashlib.sha256()
    for name in sorted(file.relative_to(root).as_posix() for file in root.rglob("*.py")):
        digest.update(name.encode() + (root / name).read_bytes().replace(b"\r\n", b"\n"))
    version = import_module("dtransx").__version__  # the layers allow no import of their top
    return f"dtransx {version} (source {digest.hexdigest()[:8]})"
