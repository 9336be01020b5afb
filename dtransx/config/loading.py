"""From YAML as people type it, and `KEY=VALUE` overrides, to validated settings."""

import difflib
import json
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from dtransx.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000

Model = TypeVar("Model", bound=BaseModel)
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Plain values as in YAML 1.2: `1e-3` is a number; `007`, `no` and `1:30` stay text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML fills it per class)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+"
    r"|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)


def _check_events(text: str) -> None:
    """Refuse deep nesting, exploding aliases and unseen typos, before anything is built."""
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, _Loader):
        problem = None
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            name, before = opened.pop()
            anchored[name] = values - before
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
            if not event.style and ":\xa0" in event.value:  # as copied from a web page
                problem = "a no-break space follows the colon; type a plain space"
        elif isinstance(event, yaml.AliasEvent):
            values += anchored.get(event.anchor, 1)
            if any(name == event.anchor for name, _ in opened):
                problem = "an alias refers to the value that it is in"
        if len(opened) > MAX_DEPTH:
            problem = f"nested more than {MAX_DEPTH} levels deep"
        if values > MAX_VALUES:
            problem = f"more than {MAX_VALUES:,} values"
        if problem:
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _parse(text: str, origin: str, *, lines: bool) -> Any:
    try:
        _check_events(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in problem:
            problem = "YAML takes spaces here, not tabs"
        elif "scanning an alias" in problem:
            problem = "YAML takes a leading * for an alias; put a pattern such as '*.tsv' in quotes"
        elif "escape" in problem:
            problem += "; put a path with backslashes in single quotes"
        mark = error.problem_mark
        where = f", line {mark.line + 1}" if lines and mark else ""
        raise InputError(f"{origin}{where}: {problem}") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        # PyYAML lets built-in errors out for a value that does not suit its !!tag
        raise InputError(f"{origin}: not YAML: {str(error).splitlines()[0]}") from None


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The mapping in a YAML file, not yet validated."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: a config may have at most {MAX_BYTES >> 20} MiB")
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the config as UTF-8") from None
    raw = _parse(text, str(path), lines=True)
    if not isinstance(raw, dict):
        found = "is empty" if raw is None else "is not a mapping of settings"
        raise InputError(f"{path}: the config {found}; the least is 'data: {{train: FILE}}'")
    return raw


def parse_override(text: str) -> tuple[list[str], Any]:
    """`groups.0.nodes=4` as its keys and its value."""
    key, equals, value = text.partition("=")
    keys = key.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"{text!r} is not a setting; write KEY=VALUE, as in training.epochs=10")
    return keys, _parse(value, key, lines=False)


def set_key(raw: dict[str, Any], keys: Sequence[str], value: Any) -> None:
    """Set a dotted key in place, making sections as needed. One past a list's end appends."""
    name = ".".join(keys)
    node: Any = raw
    for depth, key in enumerate(keys):
        above = ".".join(keys[:depth])
        slot: Any = key
        if isinstance(node, list):
            if not key.isdecimal() or len(key) > 9 or int(key) > len(node):
                raise InputError(f"{name}: {above} is a list of {len(node)}, numbered from 0")
            slot = int(key)
            if slot == len(node):
                node.append(None)
        elif isinstance(node, dict):
            node.setdefault(key, None)
        else:
            raise InputError(f"{name}: {above} is a single value, with no {key!r}; set it whole")
        if depth == len(keys) - 1:
            node[slot] = value
            return
        # Copied, because a YAML alias may share it with another key
        if node[slot] is None:
            node[slot] = [] if keys[depth + 1].isdecimal() else {}
        elif isinstance(node[slot], Mapping):
            node[slot] = dict(node[slot])
        elif isinstance(node[slot], list | tuple):
            node[slot] = list(node[slot])
        node = node[slot]


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


def _all_keys(model: type[BaseModel], depth: int = 3) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        for section in _sections(field.annotation) if depth else ():
            yield from (f"{name}.{key}" for key in _all_keys(section, depth - 1))


def _locate(
    model: type[BaseModel], raw: Any, location: Sequence[int | str]
) -> tuple[list[str], list[type[BaseModel]]]:
    """The keys of an error's location as the user wrote them, and the sections at its end."""
    keys: list[str] = []
    sections = [model]
    for step in location:
        if isinstance(step, int):
            if isinstance(raw, list | tuple) and step < len(raw):  # not a list made by a shorthand
                keys.append(str(step))
                raw = raw[step]
            continue
        fields = [s.model_fields[step] for s in sections if step in s.model_fields]
        # Otherwise the step is pydantic's name for a member of a union, or a shorthand's key
        if isinstance(raw, Mapping) and (fields or step in raw):
            keys.append(step)
            raw = raw.get(step)
            sections = [section for field in fields for section in _sections(field.annotation)]
    return keys, sections


def _unknown(model: type[BaseModel], raw: Any, location: Sequence[int | str]) -> str:
    above, sections = _locate(model, raw, location[:-1])
    key = str(location[-1])
    known = [name for section in sections for name in section.model_fields]
    close = difflib.get_close_matches(key.lower(), known, 1, 0.7)
    elsewhere = [name for name in _all_keys(model) if f".{name}".endswith(f".{key.lower()}")]
    if above:  # what lies deep in another section only happens to have the name
        elsewhere = [name for name in elsewhere if name.count(".") < 2 or name.startswith(above[0])]
    if close:
        advice = f"did you mean {'.'.join([*above, close[0]])}?"
    elif elsewhere:
        advice = f"did you mean {min(elsewhere, key=len)}?"
        if "." in key:
            advice = "in a config, write each part of it as a section of its own"
    else:
        advice = f"the settings here are {', '.join(known)}"
    shown = key if key.isprintable() else repr(key)
    return f"{'.'.join([*above, shown[:80]])}: unknown setting; {advice}"


def _explain(model: type[BaseModel], raw: Any, error: Mapping[str, Any]) -> str:
    kind, given = error["type"], error["input"]
    if kind in ("extra_forbidden", "invalid_key"):
        return _unknown(model, raw, error["loc"])
    keys, sections = _locate(model, raw, error["loc"])
    name = ".".join(keys)
    shown = repr(given)[:80] if isinstance(given, str | int | float) else None
    if kind == "missing":
        problem = "is required"
    elif kind == "value_error":
        problem = str(error["ctx"]["error"])
    elif kind in ("model_type", "model_attributes_type") and sections:
        problem = f"must be a mapping, with keys from: {', '.join(sections[0].model_fields)}"
    else:
        problem = re.sub(r"^\w+ should", "must", error["msg"])
        problem += ", not empty" if given is None else f", not {shown}" if shown else ""
        if kind == "string_type" and shown:
            problem += "; put it in quotes"
        if kind == "literal_error" and isinstance(given, str):
            choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
            for close in difflib.get_close_matches(given.lower(), choices, 1):
                problem += f"; did you mean {close}?"
    return f"{name}: {problem}" if name and not problem.startswith(name) else problem


def validate(model: type[Model], raw: Any) -> Model:
    """Validate settings, or raise one `InputError` that names the key."""
    try:
        return model.model_validate(raw)
    except ValidationError as failure:
        # A mistyped key explains the missing one; of a union's members, the deepest came closest
        errors = failure.errors()
        error = min(errors, key=lambda e: (e["type"] != "extra_forbidden", -len(e["loc"])))
        raise InputError(_explain(model, raw, error)) from None
