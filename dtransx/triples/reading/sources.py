"""The single files and dataframes that the `data:` section stands for, each with its settings."""

import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import fsspec
from fsspec.utils import glob_translate

from dtransx.config.data import (
    FRAME,
    HIDDEN,
    LOOKUPS,
    SPLITS,
    Data,
    Dialect,
    File,
    NameFile,
    TypeFile,
    is_s3,
    is_url,
    shown,
)
from dtransx.errors import InputError
from dtransx.store import s3
from dtransx.store.faults import StorageError
from dtransx.store.graph import WEIGHT
from dtransx.triples.reading import datasets
from dtransx.triples.reading.files import is_web

_PATTERN = re.compile(r"[*?[]")
_HIDDEN = (".", "_", "~$")
_COMPRESSED = ("", ".gz", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class Source:
    split: str
    """train, valid or test, or `names` or `types`."""
    key: str
    """The entry's dotted key."""
    entry: File | NameFile | TypeFile
    """With one file or dataframe as its path, and the section's settings filled in."""
    alone: bool = True
    """Whether the section's own keys are the place to say how to read it."""
    number: int = 0
    """Its place among all sources, which keeps the blank nodes of different files apart."""
    skip_bad_rows: bool = False
    keep_literals: bool = False

    @property
    def is_frame(self) -> bool:
        return not isinstance(self.entry.path, str)

    @property
    def has_triples(self) -> bool:
        return self.split not in LOOKUPS

    @property
    def path(self) -> str:
        return self.entry.path

    @property
    def name(self) -> str:
        """For messages."""
        return f"the dataframe in {self.key}" if self.is_frame else shown(self.path)

    @property
    def is_openke(self) -> bool:
        if self.entry.format or self.is_frame or not self.has_triples:
            return self.entry.format == "openke"
        return bool(re.search(r"(train|valid|test|triple)2id\.txt(\.\w+)?$", self.name))

    @property
    def roles(self) -> list[str]:
        """What its columns are to hold."""
        if not isinstance(self.entry, File):
            return ["id", "type" if self.split == "types" else "name"]
        return ["head", "tail"] if self.entry.relation else ["head", "relation", "tail"]

    @property
    def where(self) -> dict[str, Any]:
        return getattr(self.entry, "where", None) or {}

    @property
    def stated_columns(self) -> dict[str, int | str]:
        """By role. Only training reads weights, so other files need not have them."""
        if not self.entry.columns:
            return {}
        unread = None if self.split == "train" else {WEIGHT}
        return self.entry.columns.model_dump(exclude_none=True, exclude=unread)

    @property
    def may_hold_negatives(self) -> bool:
        """Whether a further column may mark rows as false. Stating `columns` ignores all others."""
        return self.has_triples and not self.entry.columns

    def setting(self, name: str) -> str:
        """The dotted key of a setting for this source."""
        return f"data.{name}" if self.alone else f"{self.key}.{name}"


def _visible(path: str, asked: str) -> bool:
    """Whether a file that was found for a folder or a pattern is meant.

    Not so hidden files, Excel's lock files, Spark's _SUCCESS and _temporary, or a notebook's stale
    copies in .ipynb_checkpoints, unless the name is asked for with that beginning.
    """
    spelled = [part for part in asked.split("/") if part.startswith(_HIDDEN)]
    return all(
        any(part == name or fnmatchcase(part, name) for name in spelled)
        for part in path.split("/")
        if part.startswith(_HIDDEN) and part.strip(".") and "=" not in part  # _a=x is a partition
    )


def _is_file(path: str) -> bool:
    if not is_url(path):
        return os.path.isfile(path)  # noqa: PTH113
    system, inner = fsspec.url_to_fs(path)
    return system.isfile(inner)


def find_text(folder: str, *stems: str) -> str | None:
    """The first STEM.txt that a folder has, plain or compressed."""
    folder = folder.rstrip("/") if is_url(folder) else str(Path(folder))
    paths = (f"{folder}/{stem}.txt{suffix}" for stem in stems for suffix in _COMPRESSED)
    if is_s3(folder):  # one request for each stem
        there = {url for stem in stems for url in s3.listing(f"{folder}/{stem}.txt", deep=False)}
        return next((path for path in paths if path in there), None)
    return next(filter(_is_file, paths), None)


def _openke(folder: Any, split: str) -> str | None:
    """The file of a split, if this is an OpenKE or Fast-TransX folder that has it."""
    if not isinstance(folder, str) or is_web(folder):
        return None
    # Listing the folder will say what is wrong, but a store is not waited for twice
    with suppress(*(() if is_s3(folder) else (ImportError, ValueError, OSError))):
        return find_text(folder, f"{split}2id", *["triple2id"] * (split == "train"))
    return None


def _expand_s3(url: str) -> list[str]:
    """One listing, where a file system's own glob would ask about each match again."""
    if s3.status(url):
        return [url]
    found = list(s3.listing(url.rstrip("/") + "/", deep=True))
    if not found and (wild := _PATTERN.search(url)):
        rest, pattern = url[wild.start() :], re.compile(glob_translate(url))
        near = s3.listing(url[: wild.start()], deep="/" in rest or "**" in rest)
        found = list(filter(pattern.match, near))
    return [each for each in found if not each.endswith("/") and _visible(each, url)]


def _expand_url(url: str, key: str) -> list[str]:
    if is_s3(url):
        return _expand_s3(url)
    if is_web(url):
        return [url]
    try:
        system, path = fsspec.url_to_fs(url)
        if system.isfile(path):
            return [url]
        found = system.glob(path) if _PATTERN.search(path) else system.find(path)
        return [system.unstrip_protocol(p) for p in found if _visible(p, path) and system.isfile(p)]
    except (ImportError, ValueError, OSError) as error:
        why = error if shown(url) == url else type(error).__name__  # its words may quote the URL
        raise InputError(f"{key}: cannot list {shown(url)}: {why}") from None


def _expand_local(path: Path) -> list[str]:
    if path.is_dir():
        return [str(p) for p in path.rglob("*") if _visible(str(p), str(path)) and p.is_file()]
    if path.exists():
        return [str(path)]
    # A folder such as "graphs [old]" is a name, not a pattern
    base = next((parent for parent in path.parents if parent.is_dir()), Path())
    pattern = str(path.relative_to(base))
    matches = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207
    return [str(base / m) for m in matches if _visible(m, pattern) and (base / m).is_file()]


def _expand(path: Any, split: str, key: str) -> list[Any]:
    if not isinstance(path, str):
        return [path]
    if path == FRAME:
        raise InputError(f"{key} was a dataframe; pass it again through dtransx.run")
    if is_url(path) and HIDDEN in path:
        raise InputError(f"{key}: a run keeps no URL's password or query; give the whole URL again")
    if split in SPLITS and _openke(path, "train"):
        if file := _openke(path, split):
            return [file]
        raise InputError(f"{key}: the OpenKE folder {shown(path)} has no {split}2id.txt")
    try:
        found = _expand_url(path, key) if is_url(path) else _expand_local(Path(path))
    except StorageError:
        raise
    except OSError as error:
        raise InputError(f"{key}: cannot read {shown(path)}: {error.strerror}") from None
    if not found:
        problem = "no file matches" if _PATTERN.search(path) else "no such file:"
        problem = "no files in" if Path(path).is_dir() else problem
        raise InputError(f"{key}: {problem} {shown(path)}")
    if split == "train" and (Path(path).is_dir() or not _PATTERN.search(path)):
        # As in train.txt, wn18_train.tsv, train-00001.parquet or train/part-0.csv
        below = [name.rpartition(Path(path).name + "/")[2].lower() for name in found]
        words = [set(re.findall("[a-z]+", name)) for name in below]
        train, others = {"train", "training"}, {"valid", "validation", "val", "dev", "test"}
        if any(w & train for w in words) and any(w & others and not w & train for w in words):
            raise InputError(
                f"{key}: the folder {shown(path)} holds test or validation triples too; "
                "name its files in data.train, data.valid and data.test"
            )
    return sorted(found)


def inherit(entry: File, data: Data) -> File:
    """An entry with the section's settings where it has none of its own."""
    names = [*Dialect.model_fields, "where"]
    if entry.columns is None and (entry.relation is None or not _names_relation(data)):
        names.append("columns")
    if not _names_relation(entry):
        names.append("relation")
    update = {name: getattr(data, name) for name in names if getattr(entry, name) is None}
    return entry.model_copy(update=update)


def _names_relation(settings: File | Data) -> bool:
    return settings.columns is not None and settings.columns.relation is not None


def _entries(data: Data) -> dict[str, tuple[File, ...]]:
    if data.name:
        # A user's own folder may hold anything, a header for one
        known: dict[str, Any] = {"format": "tsv", "header": False}
        known = known if datasets.is_public(data.name) else {}
        paths = datasets.locate(data.name)
        return {split: (File(path=path, **known),) for split, path in paths.items()}
    entries = {split: getattr(data, split) for split in SPLITS}
    first, *others = entries["train"]
    if not others and not data.split and _openke(first.path, "train"):
        # An OpenKE folder brings its own validation and test triples
        for split in SPLITS[1:]:
            if not entries[split] and _openke(first.path, split):
                entries[split] = (first,)
    return {split: given for split, given in entries.items() if given}


def list_sources(data: Data, sole: str | None = None) -> list[Source]:
    """Every input, in the order of the splits. Raises `InputError` for a path without a file.

    With `sole`, the files of `data.train` alone are listed, as that split.
    """
    try:
        return _list(data, sole)
    except StorageError as error:  # nothing has been read, so the settings are the likely cause
        raise InputError(f"data: {error}") from None


def _list(data: Data, sole: str | None) -> list[Source]:
    sources: list[Source] = []
    groups: dict[str, tuple[File | NameFile | TypeFile, ...]] = {**_entries(data)}
    groups |= {key: getattr(data, key) or () for key in LOOKUPS}
    if sole and data.train:
        groups = {sole: data.train}
    for split, entries in groups.items():
        for index, entry in enumerate(entries):
            key = f"data.{split}" if len(entries) == 1 else f"data.{split}.{index}"
            alone = len(entries) == 1 and isinstance(entry, File)
            alone = alone and entry.model_fields_set == {"path"}
            if isinstance(entry, File):
                entry = inherit(entry, data)
            for path in _expand(entry.path, split, key):
                sources.append(
                    Source(
                        split,
                        key,
                        entry.model_copy(update={"path": path}),
                        alone=alone,
                        number=len(sources),
                        skip_bad_rows=data.bad_rows == "skip",
                        keep_literals=data.literals == "keep",
                    )
                )
    return sources
