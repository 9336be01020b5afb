"""What was understood of the input, and what to know about its splits, in plain lines."""

import re
from collections.abc import Iterator
from typing import Any

from dtransx.config.data import LOOKUPS, SPLITS
from dtransx.store.graph import GRAPH_INDEX, INHERITED, INHERITED_HELD_OUT, StoredGraph
from dtransx.store.types import UNTYPED
from dtransx.triples.reading import counts as reasons
from dtransx.triples.reading.counts import as_typed

_FILES_SHOWN = 10
_HARMLESS = (reasons.EMPTY, reasons.COMMENT, reasons.LEFT_OUT_BY_WHERE)
_COPIES_SHOWN = 5
_TYPES_SHOWN, _TYPED_RELATIONS_SHOWN = 8, 30
_LEAKS = {
    "in_train": "also in training",
    "mirrored_in_train": "in training as a mirror image (tail, relation, head)",
    "copied_in_train": "with a copy in training, under a relation that mirrors or repeats its own",
}
_INHERITED = {INHERITED: "learned by", INHERITED_HELD_OUT: "held out by"}


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _own_splits(graph: StoredGraph) -> dict[str, dict[str, Any]]:
    splits = graph.summary["splits"]
    return {split: counts for split, counts in splits.items() if split not in _INHERITED}


def _remarks(split: str, counts: dict[str, Any]) -> Iterator[str]:
    if counts["repeats"]:
        yield f"{counted(counts['repeats'], 'repeated row')} counted once"
    if counts["unseen"]:
        yield f"{counted(counts['unseen'], 'triple')} with an entity or relation unseen in training"
    if pairs := counts.get("withdrawn"):
        others = "validation or test" if split == "train" else "test"
        yield f"{counted(pairs, 'undirected pair')} left out for being among the {others} triples"
    for key, remark in _LEAKS.items():
        if counts.get(key):
            yield f"{counted(counts[key], 'triple')} {remark}"
    if split != "train" and not counts["triples"] and not counts["unseen"]:
        yield "empty"


def _copies(graph: StoredGraph) -> list[str]:
    copies = graph.summary.get("copies", [])
    lines = [
        f"'{as_typed(each['relation'])}' {'mirrors' if each['mirrors'] else 'repeats'} "
        f"'{as_typed(each['of'])}' in {each['shared']:,} of its {each['triples']:,} triples"
        + ("; a triple and its copy are held out together" if each["held_together"] else "")
        for each in copies[:_COPIES_SHOWN]
    ]
    if len(copies) > _COPIES_SHOWN:
        lines.append("more relations mirror or repeat each other; graph.json lists the largest")
    return lines


def _is_complete(graph: StoredGraph) -> bool:
    """Whether the training files link every two entities by every relation."""
    own = [each for name, each in _own_splits(graph).items() if name == "train" or each["held_out"]]
    links = sum(counts["triples"] - counts.get("loops", 0) for counts in own)
    entities = len(graph.entities)
    return links == entities * (entities - 1) * len(graph.relations)


def _doubts(graph: StoredGraph) -> Iterator[str]:
    for split, asked in graph.summary.get("asked", {}).items():
        yield (
            f"data.split.{split}: {graph.count(split):,} of the {asked:,} triples asked for are "
            "held out; those that training.start_from has learned, and their copies, cannot be"
        )
    if missing := graph.summary.get("missing_ancestor"):
        yield (
            f"training.start_from comes from {as_typed(missing, 1000)}, which is gone or has "
            "changed; it may have learned any link between old entities, so none is held out"
        )
    if _is_complete(graph):
        yield "the graph links every two entities by every relation, so there is nothing to predict"


def _describe_triples(graph: StoredGraph) -> Iterator[str]:
    if graph.weights:
        yield (
            "weights: from {least:.3g} to {most:.3g}, and divided by their mean, {mean:.3g}; a "
            "repeated triple has its highest"
        ).format(**graph.weights)
    if len(graph.undirected):
        names = as_typed(", ".join(sorted(graph.relations.take(graph.undirected))), 1000)
        yield f"undirected: {names}; a pair counts as two triples, one each way"


def _some(names: list[str]) -> str:
    more = [f"{len(names) - _TYPES_SHOWN:,} more"] * (len(names) > _TYPES_SHOWN)
    return ", ".join([*names[:_TYPES_SHOWN], *more]) or "none"


def _joined_types(names: list[str]) -> list[str]:
    """Those that look like a list with another of the types in it."""
    known = set(filter(None, names))
    lists = ((name, re.split(r" *[;|,] *", name)) for name in names)
    return [name for name, parts in lists if len(parts) > 1 and known.intersection(parts)]


def _type_warnings(graph: StoredGraph) -> Iterator[str]:
    if not graph.has_types:
        return
    summary = graph.type_summary
    if count := summary["sizes"][UNTYPED]:
        example = as_typed(graph.entities[int(graph.types.sets.of_entity.argmin())])
        yield (
            f"data.types: no type for {counted(count, 'entity', 'entities')}, such as {example}; "
            "those without one are offered wherever they might belong"
        )
    if joined := _joined_types(summary["names"]):
        yield (
            f"data.types: '{as_typed(joined[0])}' is read as one type; if it is several, set "
            "data.types.separator"
        )
    strays = [
        f"{as_typed(summary['names'][kind])} as the {('tail', 'head')[role % 2]} of "
        f"{as_typed(graph.relations[role // 2])} ({counted(count, 'triple')})"
        for role, kind, count in summary["strays"]
    ]
    if strays:
        yield (
            f"data.types: so rare that they may be mistakes: {_some(strays)}; predict offers "
            "every entity of such a type, unless you remove those triples"
        )
    if count := summary["test_misfits"]:
        yield (
            f"data.types: {counted(count, 'test triple')} with a type that the relation lacks; "
            "predict never gives such an answer"
        )


def _describe_types(graph: StoredGraph) -> Iterator[str]:
    if not graph.has_types:
        return
    summary = graph.type_summary
    names, sizes = [as_typed(name) or "untyped" for name in summary["names"]], summary["sizes"]
    largest = sorted(range(UNTYPED + 1, len(names)), key=lambda each: -sizes[each])
    yield "entity types: " + _some([f"{names[each]} ({sizes[each]:,})" for each in largest])
    if summary["others"]:
        yield f"  ignored: {counted(summary['others'], 'id')} that training lacks"
    commonest = (-graph.relation_counts[:, 0]).argsort(kind="stable").tolist()
    for relation in commonest[:_TYPED_RELATIONS_SHOWN]:
        tails, heads = (
            _some([names[each] for each in graph.types.types_in(2 * relation + side)])
            for side in range(2)
        )
        yield f"  {as_typed(graph.relations[relation])}: from {heads} to {tails}"
    if rest := commonest[_TYPED_RELATIONS_SHOWN:]:
        yield f"  and {counted(len(rest), 'rarer relation')}"
    yield from _type_warnings(graph)


def _describe_splits(graph: StoredGraph) -> list[str]:
    lines = []
    for split, counts in _own_splits(graph).items():
        total = counted(counts["triples"] + counts["unseen"], "distinct triple")
        lines.append(f"{split}: {total}{', held out of train' if counts['held_out'] else ''}")
        if split == "valid" and graph.has_unasked_validation:
            lines.append("  for early stopping or evidence alone, and learned before the run ends")
        lines += [f"  {remark}" for remark in _remarks(split, counts)]
    for split, verb in _INHERITED.items():
        if count := graph.count(split):
            lines.append(f"known too: {counted(count, 'triple')} {verb} training.start_from")
    return [*lines, *_copies(graph), *_doubts(graph)]


def split_warnings(graph: StoredGraph) -> list[str]:
    splits = _own_splits(graph).items()
    remarks = {split: "; ".join(_remarks(split, counts)) for split, counts in splits}
    lines = [f"{split}: {text}" for split, text in remarks.items() if text]
    return [*lines, *_copies(graph), *_doubts(graph)]


def _skipped(file: dict[str, Any], causes: list[str]) -> str:
    def one(reason: str) -> str:
        line = file["first_skipped"][reason]
        where = f" (first on {file['unit']} {line})" if line and reason not in _HARMLESS else ""
        return f"{file['skipped'][reason]:,} {reason}{where}"

    return ", ".join(map(one, causes))


def _notes(file: dict[str, Any]) -> Iterator[str]:
    yield from file["doubts"]
    if reasons.COMMENTED_OUT in file["skipped"]:
        yield "if the rows that begin with '# ' are data, set data.comments: false"
    if not file["rows"] and file["split"] in ("train", *LOOKUPS):
        yield "the file is empty"


def _unmatched_names(graph: StoredGraph) -> list[str]:
    matched = graph.summary["entities"]["named"] + graph.summary["relations"]["named"]
    if matched or not graph.entities.named:
        return []
    return ["data.names: none of its ids is a label in training; does it need a prefix?"]


def _named(graph: StoredGraph, row: list[str]) -> str:
    """A triple and any weight, with display names beside the ids that have one."""
    cells = []
    for label, labels in zip(row, (graph.entities, graph.relations, graph.entities), strict=False):
        ids = labels.find([label]) if labels.named else [-1]
        name = labels.display(ids)[0] if ids[0] >= 0 else None
        cells.append(as_typed(label) + (f" ({as_typed(name)})" if name else ""))
    return " | ".join([*cells, *row[3:]])


def _file(graph: StoredGraph, file: dict[str, Any]) -> Iterator[str]:
    yield f"{file['split']}: {as_typed(file['name'], 1000)}"
    form = [file["format"], file["compression"], file["encoding"]]
    yield f"  format:  {as_typed(', '.join(filter(None, form)))}"
    if columns := file["columns"]:
        roles = ", ".join(f"{role} = {as_typed(str(column))}" for role, column in columns.items())
        yield f"  columns: {roles}{'' if file['header'] else ' (no header)'}"
    if ignored := file.get("ignored"):
        yield f"  ignored: {as_typed(', '.join(map(str, ignored)), 1000)}"
    for number, row in enumerate(file["first_rows"]):
        shown = _named(graph, row) if len(row) >= 3 else " | ".join(map(as_typed, row))
        yield f"  {'' if number else 'first:':9}{shown}"
    yield f"  rows:    {file['rows']:,}"
    if file["skipped"]:
        yield f"  skipped: {_skipped(file, list(file['skipped']))}"
    for note in _notes(file):
        yield f"  note:    {note}"


def describe(graph: StoredGraph) -> list[str]:
    """What `check` shows of the data. It includes all that `warnings` says."""
    summary = graph.summary
    lines = []
    for split in (*SPLITS, *LOOKUPS):
        files = [file for file in summary["files"] if file["split"] == split]
        lines += [line for file in files[:_FILES_SHOWN] for line in _file(graph, file)]
        if rest := files[_FILES_SHOWN:]:
            rows = counted(sum(file["rows"] for file in rest), "row")
            lines.append(f"{split}: {counted(len(rest), 'more file')}, with {rows}")
            lines += [f"  {line}" for line in _file_warnings(rest, "")]
    for kind, noun in (("entities", "entity"), ("relations", "relation")):
        labels = summary[kind]
        line = f"{counted(labels['count'], noun, kind)} in training"
        if labels["named"]:
            line += f", {labels['named']:,} with a display name"
        if labels["unseen"]:
            examples = ", ".join(map(as_typed, labels["unseen_examples"]))
            line += f"; {labels['unseen']:,} unseen in training, such as {examples}"
        lines.append(line)
    return [
        *lines,
        *_describe_types(graph),
        *_describe_triples(graph),
        *_describe_splits(graph),
        *_unmatched_names(graph),
    ]


def _file_warnings(files: list[dict[str, Any]], where: str) -> list[str]:
    lines = []
    for file in files:
        name = as_typed(file["name"], 1000)
        if causes := [reason for reason in file["skipped"] if reason not in _HARMLESS]:
            lines.append(f"{name}: rows skipped: {_skipped(file, causes)}")
        lines += [f"{name}: {note}" for note in _notes(file)]
    if len(lines) > 2 * _FILES_SHOWN:
        lines[_FILES_SHOWN:] = [f"{len(lines) - _FILES_SHOWN:,} more such warnings{where}"]
    return lines


def warnings(graph: StoredGraph) -> list[str]:
    """What a user should hear of before trusting a run."""
    summary = graph.summary
    lines = _file_warnings(summary["files"], f" are in {graph.folder / GRAPH_INDEX}")
    return [*lines, *_unmatched_names(graph), *_type_warnings(graph), *split_warnings(graph)]
