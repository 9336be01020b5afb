"""From the `data:` section to a stored graph, in stages of which none holds the whole graph."""

from collections import Counter
from typing import Any

from dtransx.cluster.executor import Executor
from dtransx.config.data import SPLITS, Data, Split
from dtransx.errors import InputError
from dtransx.store.folder import Folder
from dtransx.store.graph import WEIGHT, StoredGraph, write_graph_manifest
from dtransx.triples.encoding.encode import encode
from dtransx.triples.encoding.storing import StoredTriples, store_triples
from dtransx.triples.encoding.types import store_types
from dtransx.triples.encoding.vocabulary import Vocabulary, build_vocabularies
from dtransx.triples.reading.ingest import ParsedInput, ingest
from dtransx.triples.splits.ancestry import Ancestry, inherit_triples
from dtransx.triples.splits.holdout import SplitRequest, Splits, make_splits, relation_ids
from dtransx.triples.splits.undirected import withdraw_tested_pairs


def prepare(
    data: Data,
    folder: Folder,
    executor: Executor,
    *,
    needs_validation: bool = False,
    of_all_relations: bool = False,
    ancestry: Ancestry | None = None,
) -> StoredGraph:
    """Read the input and store it under `folder`, by the tasks of `executor`.

    With `needs_validation` and no validation data, a small part of the training triples becomes
    that, if the graph can spare it: with `of_all_relations`, whatever `split.relations` says. A
    frozen update keeps its origin's labels and triples.
    """
    scratch, graph = folder / "scratch", StoredGraph(folder)
    kept = ancestry.origin if ancestry and ancestry.inherited else None
    try:
        # 1. Parse the files into a Dask dataframe of labels
        parsed = ingest(executor, data, scratch)
        request = SplitRequest(
            data.split or Split(), parsed.given_splits, needs_validation, ancestry, of_all_relations
        )
        # 2. Number the entities and the relations
        vocabularies = build_vocabularies(executor, folder, scratch, parsed, kept)
        # 3. Turn each partition into sorted runs of ids, with undirected pairs both ways
        undirected = relation_ids(graph.relations, data.undirected or (), "data.undirected")
        sorted_runs, pairs = encode(
            executor, scratch, parsed, vocabularies, undirected, request.needs_pairs
        )
        if ancestry:
            sorted_runs |= inherit_triples(executor, scratch, ancestry, graph, undirected)
        if len(undirected) and request.given:
            pairs, withdrawn = withdraw_tested_pairs(executor, scratch, pairs, undirected)
            sorted_runs |= withdrawn
        # 4. Choose the triples to hold out, and count the leaks in those that were given
        splits = make_splits(executor, graph, scratch, pairs, request)
        # 5. Merge the sorted runs into the parts of `graph.dataframe`
        has_weights = WEIGHT in parsed.triples.columns
        stored = store_triples(
            executor, graph, scratch, sorted_runs, splits.held, undirected, has_weights
        )
        if not stored.counts["train"]["triples"]:
            raise InputError(
                "data.undirected: the validation and test files have every pair of data.train, "
                "which leaves nothing to learn"
            )
        # 6. Record what was found, after which the graph can be read
        summary = _summary(parsed, vocabularies, request, splits, stored)
        summary["has_types"] = bool(data.types)
        summary["undirected"] = sorted(set(undirected.tolist()))
        write_graph_manifest(
            folder, stored.parts, splits.learned_hashes, stored.relation_counts, summary
        )
        # 7. Match any types with the entities, and with the relations
        if data.types:
            store_types(executor, graph, scratch, parsed.types)
    finally:
        scratch.remove()
    return graph


def _summary(
    parsed: ParsedInput,
    vocabularies: list[Vocabulary],
    request: SplitRequest,
    splits: Splits,
    stored: StoredTriples,
) -> dict[str, Any]:
    repeats: Counter[str] = Counter()
    for chunk in parsed.chunks:
        repeats[chunk.split] += chunk.rows
    for split in stored.counts.keys() & SPLITS:
        counts = stored.counts[split]
        distinct = counts["triples"] + counts["unseen"] + counts["withdrawn"] - counts["mirrors"]
        repeats["train" if split in splits.held else split] -= distinct
    by_split = {
        split: {
            **splits.leaks.get(split, {}),
            **counts,
            "repeats": repeats[split],
            "held_out": split in splits.held,
        }
        for split, counts in stored.counts.items()
    }
    return {
        **splits.summary,
        **{vocabulary.kind: vocabulary.summary() for vocabulary in vocabularies},
        "files": parsed.files,
        "unasked": request.unasked and "valid" in splits.held,
        "missing_ancestor": request.ancestry and request.ancestry.missing,
        "splits": by_split,
        "weights": stored.weights,
    }
