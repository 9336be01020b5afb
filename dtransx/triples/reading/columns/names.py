"""The header names that are recognised as head, relation and tail."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Found = dict[str, list[int]]
"""For each role, the columns that have the best claim to it."""

# Head, tail and the relation's own names, by how sure they are: `from` and `to` may be dates
_CONVENTIONS = (
    [
        ("head", "tail", "relation"),
        ("subject", "object", "predicate"),
        ("node1", "node2", "label"),  # KGTK
        (":startid", ":endid", ":type"),  # Neo4j
        ("~from", "~to", "~label"),  # Gremlin
        ("xindex", "yindex", "relation"),  # PrimeKG, whose x_id repeats across types
        ("entity1", "entity2", "relation"),
    ],
    [
        ("source", "target", "metaedge"),  # Hetionet
        ("source", "destination", "relation"),
        ("src", "dst", "relation"),
        ("from", "to", "relation"),
        ("subj", "obj", "pred"),
        ("sub", "obj", "pred"),
    ],
    [("start", "end", "relation")],
)
_LETTERS = (
    {"head": "h", "relation": "r", "tail": "t"},
    {"head": "s", "relation": "p", "tail": "o"},
)
_SUFFIXES = (("",), ("id", "uri", "iri", "entity", "node", "entityid", "nodeid"), ("name", "label"))
RELATION_WORDS = ("relation", "predicate", "relationship", "metaedge", "rel", "pred", "edge")
_RELATIONS = (
    RELATION_WORDS,
    tuple(word + end for word in RELATION_WORDS for end in ("type", "id", "uri", "iri")),
    tuple(word + end for word in RELATION_WORDS for end in ("name", "label")),
    ("property", "interaction", "type", "label"),
)
RELATION_NAMES = frozenset(name for tier in _RELATIONS[:3] for name in tier) - {"edge", "rel"}
"""Names that a column has, and a relation hardly ever."""
RELATION_NOUNS = frozenset(
    [
        "action",
        "association",
        "attribute",
        "connection",
        "edge",
        "effect",
        "interaction",
        "kind",
        "link",
        "property",
        "rel",
        "role",
        "verb",
    ]
)
"""Names that a column of relations often has, and a relation sometimes."""
END_NOUNS = frozenset(
    [
        "child",
        "compound",
        "concept",
        "destination",
        "disease",
        "drug",
        "entity",
        "gene",
        "head",
        "id",
        "item",
        "name",
        "node",
        "object",
        "other",
        "parent",
        "person",
        "product",
        "protein",
        "source",
        "subject",
        "tail",
        "target",
        "term",
        "thing",
        "user",
        "value",
        "vertex",
        "word",
    ]
)
"""Words that the name of a column of entities often has, and an entity sometimes."""
_LINKING_WORDS = frozenset(
    "as at by for from has in into is near of on to was with".split()  # noqa: SIM905
)
_INFLECTED = re.compile(r"[a-z]+([^aisu]s|[^e]ed)")  # treats or married, but not status or speed
_COLUMN_WORDS = RELATION_NAMES | END_NOUNS | {"edge", "interaction", "link", "type", "label"}
_IDS = (
    ("nodeindex", "id", ":id", "~id"),
    ("identifier", "entity", "entityid", "node", "nodeid", "uri", "iri", "qid", "curie"),
)
_BESIDE_IDS = {
    "name": (("name", "displayname", "nodename", "entityname", "name:string"), ("label", "title")),
    "type": (("type", "kind", "nodetype", "entitytype", ":label", "~label"), ("category", "class")),
}


def _any_of(words: Iterable[str]) -> str:
    return "(?:" + "|".join(r"[\s_-]*".join(word) for word in sorted(set(words))) + ")"


_WORD = _any_of(word for tier in (*_CONVENTIONS, _RELATIONS) for words in tier for word in words)
_SUFFIX = _any_of(suffix for tier in _SUFFIXES for suffix in tier)
_COLUMN_NAME = re.compile(
    rf"^[#?\s_-]*(?:[hs]|{_WORD}[\s_-]*{_SUFFIX})[\s_-]*$|^[^:]*:[\s_-]*(?:start|end)[\s_-]*id"
)
"""In lower case, every known header has a cell that matches, and hardly any triple has."""


def may_be_names(cells: pa.Array) -> NDArray[np.bool_]:
    if len(cells) > 1000:  # Arrow compiles its pattern anew for each call, in 2 ms
        found = pc.match_substring_regex(cells, _COLUMN_NAME.pattern, ignore_case=True)
        return found.to_numpy(zero_copy_only=False)
    return np.array(
        [bool(_COLUMN_NAME.match(cell[:200].lower())) for cell in cells.to_pylist()], bool
    )


def normal(cell: str) -> str:
    """A column's name without case, spacing, a comment mark, SPARQL's ? or a Neo4j id space."""
    name = re.sub(r"[\s_-]+", "", cell[:200].lower()).lstrip("#?")
    neo4j = re.fullmatch(r"[^:]*(:(?:startid|endid|id))(\(.*\))?", name)
    return neo4j[1] if neo4j else name


def words(label: str) -> list[str]:
    """In lower case, of a label in snake case, camel case or plain words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", label[:200])]


def is_verb_phrase(label: str) -> bool:
    """Whether it is worded as an English relation is: eats, born_in, hasPart, TREATS."""
    parts = words(label)
    if not parts or label.istitle() or parts[0].removesuffix("s") in _COLUMN_WORDS:
        return False
    return bool(_INFLECTED.fullmatch(parts[0]) or _LINKING_WORDS & {parts[0], parts[-1]})


def _best(names: list[str], tiers: Sequence[Sequence[str]]) -> list[int]:
    for tier in tiers:
        if found := [index for index, name in enumerate(names) if name in tier]:
            return found
    return []


def _ends(names: list[str]) -> list[tuple[str, str, str]]:
    """The surest conventions of which the row has both ends."""
    for conventions in _CONVENTIONS:
        for suffixes in _SUFFIXES:
            spelled = [(h + end, t + end, r) for h, t, r in conventions for end in suffixes]
            if found := [c for c in spelled if c[0] in names and c[1] in names]:
                return found
    return []


def find_triple_columns(row: Sequence[str]) -> Found | None:
    """The columns, if the row names a head and a tail. The relation may be missing."""
    if not any(map(_COLUMN_NAME.match, map(str.lower, row))):  # as most rows show at once
        return None
    names = [normal(cell) for cell in row]
    for letters in _LETTERS:
        if all(names.count(letter) == 1 for letter in letters.values()) and not _ends(names):
            return {role: [names.index(letter)] for role, letter in letters.items()}
    if not (ends := _ends(names)):
        # Conventions may be mixed, as in "source, relation, tail", if the relation is sure
        ends = [convention for tier in _CONVENTIONS for convention in tier]
        if not _best(names, [RELATION_WORDS]):
            return None
    heads, tails, relations = zip(*ends, strict=True)
    found = {
        "head": _best(names, [heads]),
        "relation": _best(names, [relations, *_RELATIONS]),
        "tail": _best(names, [tails]),
    }
    if not found["head"] or not found["tail"]:
        return None
    if sure := _best(names, [RELATION_WORDS]):
        # In "subject, predicate, target, source" the source may be where the fact is from
        if ends[0] not in _CONVENTIONS[0]:
            for role, words in (("head", ("head", "subject")), ("tail", ("tail", "object"))):
                found[role] = sorted({*found[role], *_best(names, [words])})
        if names[found["relation"][0]] == "label":  # KGTK's relation, or a class
            found["relation"] += sure
    return found


def sure_triple_columns(row: Sequence[str]) -> dict[str, int] | None:
    """The columns, if the row names each just once, in words that a triple would hardly have."""
    found = find_triple_columns(row)
    if not found or any(len(columns) != 1 for columns in found.values()):
        return None
    indices = {role: columns[0] for role, columns in found.items()}
    relation = normal(row[indices["relation"]])
    return None if len(relation) == 1 or relation in (*_RELATIONS[-1], "edge") else indices


def find_lookup_columns(role: str, row: Sequence[str]) -> Found | None:
    """Those of the ids, and of their names or types."""
    names = [normal(cell) for cell in row]
    found = {"id": _best(names, _IDS), role: _best(names, _BESIDE_IDS[role])}
    return found if all(found.values()) else None
