"""What the user stated: a file or a mapping, with overrides applied and paths made absolute."""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dtransx.config.data import FRAME, anchor, is_s3, s3_url, shown
from dtransx.config.loading import parse_override, read_config, set_key
from dtransx.errors import InputError

Raw = dict[str, Any]
Config = str | os.PathLike[str] | Mapping[str, Any]

PIECES = ("model", "loss", "optimizer", "regularizer")
_MOST_GROUPS = 1024


def flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted keys of nested settings, with their values."""
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten(inner, f"{prefix}{key}.")
    else:
        yield prefix[:-1], value


def _plain(value: Any) -> Any:
    """A copy of the containers, which leaves the caller's alone and shares no part twice."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's would raise for "~nobody-known")


def _absolute(path: Any, base: Path, key: str, also: str = " on this machine") -> Any:
    if not isinstance(path, str):
        return path  # validation will name it
    if not path or "://" in path or "\0" in path:
        raise InputError(f"{key}: should be a path{also}, not {shown(path)!r}")
    return os.path.normpath(base / _expanded(path))


def run_path(path: Any, base: Path, key: str) -> Any:
    """Where a run is, in one spelling."""
    if not (isinstance(path, str) and is_s3(path)):
        return _absolute(path, base, key, " or s3://BUCKET/PATH")
    try:
        bucket, _, inner = s3_url(path).removeprefix("s3://").partition("/")
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
    return f"s3://{bucket}{posixpath.normpath('/' + inner.lstrip('/'))}".rstrip("/")


def _anchor_pieces(value: Any, base: Path) -> Any:
    """A search's choices may be files of the user's own."""
    if isinstance(value, dict):
        return {key: _anchor_pieces(inner, base) for key, inner in value.items()}
    if isinstance(value, list):
        return [_anchor_pieces(inner, base) for inner in value]
    is_file = isinstance(value, str) and value.endswith(".py")
    return _absolute(value, base, "search.space") if is_file else value


def _normalize(raw: Raw, base: Path) -> Raw:
    """Spell out short forms, and anchor relative paths. Doing so again changes nothing."""
    raw = {key: value for key, value in raw.items() if value is not None}
    if isinstance(raw.get("data"), dict):
        raw["data"] = anchor(raw["data"], base)
    if "output" in raw:
        raw["output"] = run_path(raw["output"], base, "output")
    if isinstance(training := raw.get("training"), dict):
        start = training.get("start_from")
        if isinstance(start, str) and start != FRAME:
            training["start_from"] = run_path(start, base, "training.start_from")
    for kind in PIECES:
        if isinstance(raw.get(kind), str):
            raw[kind] = {"name": raw[kind]}
        if isinstance(piece := raw.get(kind), dict) and isinstance(name := piece.get("name"), str):
            is_file = name.endswith(".py")
            piece["name"] = _absolute(name, base, f"{kind}.name") if is_file else name.lower()
    if "search" in raw:
        raw["search"] = _anchor_pieces(raw["search"], base)
    groups = raw.get("groups", 1)
    if not isinstance(groups, list):
        if type(groups) is not int or not 1 <= groups <= _MOST_GROUPS:
            raise InputError(
                f"groups: should be a list of groups, or a number from 1 to {_MOST_GROUPS}"
            )
        raw["groups"] = [{} for _ in range(groups)]
    return raw


def _follow_run(raw: Raw, path: Path) -> Raw:
    """A run's own config means the folder that it is in, though that was moved or copied."""
    if path.name == "config.yaml":
        checkpoints = path.parent.glob("checkpoints/epoch-*/checkpoint.json")
        if not path.with_name("manifest.json").exists() and any(checkpoints):
            return raw | {"output": str(path.parent)}  # where the loss will be named
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads(path.with_name("manifest.json").read_bytes())
            if raw["output"] == manifest["settings"]["output"]:
                return raw | {"output": str(path.parent)}
    return raw


def stated(config: Config, overrides: Sequence[str] = ()) -> Raw:
    here = Path.cwd()
    if isinstance(config, Mapping):
        raw, base, name = _plain(config), here, "run"
    elif isinstance(config, str | os.PathLike):
        path = _expanded(config).absolute()
        raw, base, name = _follow_run(_plain(read_config(path)), path), path.parent, path.stem
    else:
        raise InputError(f"the config should be a path or a mapping, not {type(config).__name__}")
    raw = _normalize(raw, base)
    for override in overrides:
        set_key(raw, *parse_override(override))
        raw = _normalize(raw, here)
    raw.setdefault("output", str(base / "runs" / name))
    return raw
