"""What a run was given to read, so that resuming notices any change. Needs no cluster."""

import os
from typing import Any

import xxhash

from dtransx.config.data import FRAME, LOOKUPS, SPLITS, Data, File, is_url
from dtransx.errors import InputError
from dtransx.triples.reading.files import open_raw, reading, status
from dtransx.triples.reading.sources import Source, list_sources

_VECTORS = "start vectors"


def _stamp(files: list[Source]) -> str | None:
    """Something that changes whenever one of the files does, if their file system offers that."""
    found = []
    for file in files:
        with reading(file.name):
            size, version = status(file.path)
        if version is None:
            return None
        found.append(f"{size} {version}")
    return " ".join(found)


def _file_digest(source: Source) -> str:
    digest = xxhash.xxh3_128()
    with reading(source.name), open_raw(source.path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _identify(source: Source, known: dict[tuple[str, str | None], str]) -> dict[str, Any]:
    stamp = None
    if source.is_frame:
        from dtransx.triples.reading.formats.frames import frame_digest

        digest = frame_digest(source)
    else:
        with reading(source.name):
            if not is_url(source.path) and not os.path.isfile(source.path):  # noqa: PTH113
                raise InputError(f"{source.name}: not a regular file; a pipe cannot be read twice")
            files = [source]
            if source.is_openke:
                from dtransx.triples.reading.formats.openke import companions

                files += companions(source)
        stamp = _stamp(files)
        digest = known.get((source.name, stamp)) or " ".join(map(_file_digest, files))
    return _record(source, stamp, digest)


def _record(source: Source, stamp: str | None, digest: str) -> dict[str, Any]:
    return {
        "split": source.split,
        "key": source.key,
        "name": source.name,
        "stamp": stamp,
        "digest": digest,
        "settings": source.entry.model_dump(mode="json", exclude={"path"}, exclude_defaults=True),
    }


def _known(previous: dict[str, Any] | None) -> dict[tuple[str, str | None], str]:
    before = previous["files"] if previous else []
    return {(file["name"], file["stamp"]): file["digest"] for file in before if file["stamp"]}


def fingerprint(data: Data, previous: dict[str, Any] | None = None) -> dict[str, Any]:
    """The content of every input, and the settings that say how it is read.

    A file whose size and time, or ETag, are those in `previous` is not read again.
    """
    known, elsewhere = _known(previous), {*SPLITS, *LOOKUPS, "name"}
    return {
        "settings": data.model_dump(mode="json", exclude=elsewhere, exclude_defaults=True),
        "files": [_identify(source, known) for source in list_sources(data)],
    }


def with_vectors(
    inputs: dict[str, Any], place: Any, width: int, previous: dict[str, Any] | None
) -> dict[str, Any]:
    """A fingerprint, and with it that of a table of start vectors."""
    from dtransx.triples.reading.vectors import KEY, VectorTable, labels_file

    if isinstance(place, str) and place == FRAME:
        raise InputError(f"{KEY} was a dataframe; pass it again through dtransx.run")
    table = VectorTable(place, width)
    if table.format == "dataframe":
        files = [_record(Source(_VECTORS, KEY, File(path=place)), None, table.digest())]
    else:
        paths = [place, labels_file(place)] if table.format == "npy" else [place]
        sources = (Source(_VECTORS, KEY, File(path=path)) for path in paths)
        files = [_identify(source, _known(previous)) for source in sources]
    return inputs | {"files": inputs["files"] + files}


def _different_key(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    return next((k for k in sorted({*before, *after}) if before.get(k) != after.get(k)), None)


def changed(previous: dict[str, Any], current: dict[str, Any]) -> str | None:
    """The file or the `data.` key in which two fingerprints differ, or None."""
    if key := _different_key(previous["settings"], current["settings"]):
        return f"data.{key}"
    for split in (*SPLITS, *LOOKUPS, _VECTORS):
        before, after = (
            [file for file in side["files"] if file["split"] == split]
            for side in (previous, current)
        )
        for these, those in ((after, before), (before, after)):
            digests = {file["digest"] for file in those}
            for file in these:
                if file["digest"] not in digests:
                    return file["name"]
        if [file["digest"] for file in before] != [file["digest"] for file in after]:
            return f"data.{split}"
        for old, new in zip(before, after, strict=True):
            if key := _different_key(old["settings"], new["settings"]):
                return f"{new['key']}.{key}"
    return None
