"""Read every input into chunks."""

from typing import Any

from dtransx.config.data import Data
from dtransx.errors import InputError
from dtransx.store.folder import Folder
from dtransx.triples.chunks import Chunk, write_chunks
from dtransx.triples.reading import read_labels
from dtransx.triples.sources import list_sources
from dtransx.triples.tasks import Tasks


def ingest(tasks: Tasks, data: Data, scratch: Folder) -> tuple[list[Chunk], list[dict[str, Any]]]:
    sources = list_sources(data)
    chunks = [
        chunk
        for s in sources
        for chunk in write_chunks(scratch, str(s.number), s.split, read_labels(s.path))
    ]
    if not any(chunk.split == "train" for chunk in chunks):
        raise InputError(f"{sources[0].name}: no triples")
    return chunks, [{"split": s.split, "name": s.name} for s in sources]
