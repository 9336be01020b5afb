"""A user's own piece travels as source text, so workers need not have its file."""

import ast
import hashlib
import linecache
import re
import sys
import tokenize
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from dtransx.errors import InputError
from dtransx.neural.model import INSTALL_PYTORCH

_LIBRARIES = sys.stdlib_module_names | {"dtransx", "numba", "numpy", "torch"}


def is_user_file(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".py")


def read_source(key: str, path: str) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{key}: cannot read {path}: {reason}") from None


def digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def _imported(source: str) -> set[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.append(node.module)
    return {name.partition(".")[0] for name in names} - _LIBRARIES


@cache
def code_digest(path: str, source: str) -> str:
    """Of all that a piece may compile: itself, and the modules that it could reach by imports."""
    execute(path, source)
    packages, texts = _imported(source), [source]
    for name, module in sorted(sys.modules.items()) if packages else ():
        file, package = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        is_own = isinstance(file, str) and not file.startswith((sys.prefix, sys.base_prefix))
        if file and (is_own or package in packages) and package not in _LIBRARIES:
            with suppress(OSError):
                texts.append(hashlib.sha256(Path(file).read_bytes()).hexdigest())
    return digest("".join(texts))


def _place(error: BaseException, paths: tuple[str, ...]) -> tuple[str, int, str] | None:
    """The innermost line of the files that an error passed through, and what went wrong there."""
    if isinstance(error, SyntaxError) and error.filename in paths:
        return error.filename, error.lineno or 1, f"SyntaxError: {error.msg}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in paths:
            return frame.filename, frame.lineno or 1, f"{type(error).__name__}: {error}"
    # Numba nests the error of each function inside its caller's, with the innermost first.
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    for found in re.finditer(
        r"(?:During: [^\n]* at |File \")([^\n\"]+?)(?: \(|\", line )(\d+)", text
    ):
        path = next((path for path in paths if path.endswith(found[1].split("../")[-1])), None)
        if path:
            cause = re.split(r"Failed in \w+ mode pipeline", text[: found.start()])[-1]
            lines = [line.strip() for line in cause.splitlines()[1:] if line.strip()]
            return path, int(found[2]), "cannot be compiled: " + " ".join(lines[:2])
    return None


@contextmanager
def pointing_into(*names: str) -> Iterator[None]:
    """Turn a mistake in a user's file into one message with its file and line."""
    paths = tuple(name for name in names if is_user_file(name) and name in linecache.cache)
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not (place := _place(error, paths)):
            raise
        path, line, cause = place
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            cause = f"this file needs PyTorch; {INSTALL_PYTORCH}"
        shown = linecache.getline(path, line).strip()
        raise InputError(f"{path}, line {line}: {cause}\n    {shown}") from error


@cache
def _module(path: str, source: str) -> ModuleType:
    module = ModuleType(f"dtransx_piece_{digest(source)}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Numba and dataclasses look a function's module up
    with pointing_into(path):
        exec(compile(source, path, "exec"), module.__dict__)
    return module


def execute(path: str, source: str) -> ModuleType:
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    return _module(path, source)
