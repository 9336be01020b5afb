"""The single files and dataframes that the `data:` section stands for, each with its settings."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dtransx.config.data import FRAME, SPLITS, Data, Dialect, File, NameFile, is_url
from dtransx.errors import InputError
from dtransx.triples import named

_PATTERN = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Source:
    split: str
    """train, valid or test, or `names` for display names."""
    key: str
    """The entry's dotted key."""
    entry: File | NameFile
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
    def path(self) -> str:
        return self.entry.path

    @property
    def name(self) -> str:
        """For messages. A URL loses its password and query, which may be secret."""
        if self.is_frame:
            return f"the dataframe in {self.key}"
        return re.sub(r"(?<=://)[^/@]*@|\?.*", "", self.path) if is_url(self.path) else self.path

    @property
    def is_openke(self) -> bool:
        if self.entry.format or self.is_frame or self.entry.columns or self.split == "names":
            return self.entry.format == "openke"
        return bool(re.search(r"(train|valid|test|triple)2id\.txt(\.\w+)?$", self.name))

    def setting(self, name: str) -> str:
        """The dotted key of a setting for this source."""
        return f"data.{name}" if self.alone else f"{self.key}.{name}"


def _visible(path: str) -> bool:
    """Not a hidden file, a marker such as Spark's _SUCCESS, or Excel's lock file."""
    return not Path(path).name.startswith((".", "_", "~$"))


def _expand_url(url: str, key: str) -> list[str]:
    import fsspec

    if url.startswith(("http://", "https://")):
        return [url]
    try:
        system, path = fsspec.url_to_fs(url)
        if system.isfile(path):
            return [url]
        found = system.glob(path) if _PATTERN.search(path) else system.find(path)
        return [system.unstrip_protocol(p) for p in found if _visible(p) and system.isfile(p)]
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"{key}: cannot list {url}: {error}") from None


def _expand_local(path: Path, split: str) -> list[str]:
    if path.is_dir():
        if (path / "train2id.txt").is_file() and split in SPLITS:
            return _expand_local(path / f"{split}2id.txt", split)
        return [str(p) for p in path.rglob("*") if p.is_file() and _visible(str(p))]
    if path.exists():
        return [str(path)]
    # A folder such as "graphs [old]" is a name, not a pattern
    base = next((parent for parent in path.parents if parent.is_dir()), Path())
    matches = glob.glob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207
    return [str(base / match) for match in matches if (base / match).is_file()]


def _expand(path: Any, split: str, key: str) -> list[Any]:
    if not isinstance(path, str):
        return [path]
    if path == FRAME:
        raise InputError(f"{key} was a dataframe; pass it again through dtransx.run")
    try:
        found = _expand_url(path, key) if is_url(path) else _expand_local(Path(path), split)
    except OSError as error:
        raise InputError(f"{key}: cannot read {path}: {error.strerror}") from None
    if not found:
        problem = "no file matches" if _PATTERN.search(path) else "no such file:"
        raise InputError(f"{key}: {'no files in' if Path(path).is_dir() else problem} {path}")
    if split == "train" and Path(path).is_dir():
        stems = {Path(name).name.partition(".")[0].lower() for name in found}
        if "train" in stems and stems & {"valid", "dev", "test"}:
            raise InputError(
                f"{key}: the folder {path} holds test or validation triples too; "
                "name its files in data.train, data.valid and data.test"
            )
    return sorted(found)


def inherit(entry: File, data: Data) -> File:
    """An entry with the section's settings where it has none of its own."""
    names = list(Dialect.model_fields)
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
        return {
            split: (File(path=path, format="tsv", header=False),)
            for split, path in named.locate(data.name).items()
        }
    entries = {split: getattr(data, split) for split in SPLITS}
    first, *others = entries["train"]
    if isinstance(first.path, str) and not others and not data.split:
        # An OpenKE folder brings its own validation and test triples
        for split in SPLITS[1:]:
            if not entries[split] and Path(first.path, f"{split}2id.txt").is_file():
                entries[split] = (first,)
    return {split: given for split, given in entries.items() if given}


def list_sources(data: Data, sole: str | None = None) -> list[Source]:
    """Every input, in the order of the splits. Raises `InputError` for a path without a file.

    With `sole`, the files of `data.train` alone are listed, as that split.
    """
    sources: list[Source] = []
    groups: dict[str, tuple[File | NameFile, ...]] = {**_entries(data), "names": data.names or ()}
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
