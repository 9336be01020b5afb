"""Finding a piece by its name: a built-in module, or a user's own file."""

import importlib
import inspect
import pkgutil
from difflib import get_close_matches
from types import ModuleType
from typing import Any

from dtransx.errors import InputError
from dtransx.recipes.user_files import execute, is_user_file, pointing_into

_PACKAGES = {
    "model": "dtransx.models",
    "loss": "dtransx.routines.losses",
    "optimizer": "dtransx.routines.optimizers",
    "regularizer": "dtransx.routines.regularizers",
}


def _built_in(kind: str, name: str) -> ModuleType | None:
    package = importlib.import_module(_PACKAGES[kind])
    if name not in {found.name for found in pkgutil.iter_modules(package.__path__)}:
        return None
    module = importlib.import_module(f"{package.__name__}.{name}")
    return module if hasattr(module, kind) else None


def names(kind: str) -> list[str]:
    """The built-in pieces of a kind."""
    modules = pkgutil.iter_modules(importlib.import_module(_PACKAGES[kind]).__path__)
    return sorted(found.name for found in modules if _built_in(kind, found.name))


def find(kind: str, name: Any, sources: dict[str, str]) -> ModuleType:
    """The module with the function named ``kind``, which makes the piece."""
    if is_user_file(name):
        own = execute(name, sources[name])
        if not callable(getattr(own, kind, None)):
            raise InputError(f"{name}: a {kind} file needs a function named {kind}()")
        return own
    if isinstance(name, str) and (module := _built_in(kind, name)):
        return module
    known = names(kind)
    hint = "".join(f" Did you mean {close}?" for close in get_close_matches(str(name), known, 1))
    raise InputError(
        f"{kind}.name: {name!r} is not one of {', '.join(known)}, or a file ending in .py.{hint}"
    )


def options(kind: str, module: ModuleType) -> dict[str, tuple[Any, Any]]:
    """The type and default of each setting that a piece adds to its section."""
    found = {}
    with pointing_into(module.__file__ or ""):
        parameters = inspect.signature(getattr(module, kind), eval_str=True).parameters
    for name, parameter in parameters.items():
        default = ... if parameter.default is parameter.empty else parameter.default
        guess = type(default) if isinstance(default, bool | int | float | str) else Any
        annotation = guess if parameter.annotation is parameter.empty else parameter.annotation
        if (kind, name) != ("model", "dim"):
            found[name] = (annotation, default)
    return found
