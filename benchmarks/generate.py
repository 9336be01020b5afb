"""A seeded graph of any size, as tab-separated text, with skewed degrees and something to learn.

An entity has a type and a region. A relation leads to one type, mostly within the head's region,
and all but the commonest start from one type. Lines are grouped by head, as in Wikidata's dumps.
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TYPES, _REGIONS = 8, 16
_COMMON = 3  # relations that every type has
_STRAYS = 0.05  # the share of tails that follow no rule
_BATCH = 1_000_000


class _Rules:
    """Draws triples as keys: ``(head * relations + relation) * entities + tail``."""

    def __init__(self, entities: int, relations: int, seed: int) -> None:
        self.entities, self.relations, self.rng = entities, relations, np.random.default_rng(seed)
        ranks = np.arange(relations)
        has = (ranks % _TYPES == np.arange(_TYPES)[:, None]) * _TYPES
        weights = np.where(ranks < _COMMON, 1, has) / (ranks + 1)
        shares = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
        self._bounds = (shares + np.arange(_TYPES)[:, None]).ravel()
        self._leads_to = self.rng.integers(_TYPES, size=relations)

    def draw(self, heads: np.ndarray, attempt: int = 0) -> np.ndarray:
        """Later attempts stray more, so that a head with many triples finds enough."""
        rng, count, kinds = self.rng, len(heads), _TYPES * _REGIONS
        relations = self._bounds.searchsorted(heads % _TYPES + rng.random(count)) % self.relations
        kind = heads % kinds - heads % _TYPES + self._leads_to[relations]
        tails = kind + kinds * (rng.random(count) ** 4 * (self.entities // kinds)).astype(np.int64)
        strays = (rng.random(count) < _STRAYS * (attempt + 1)) | (tails >= self.entities)
        tails[strays] = rng.integers(self.entities, size=strays.sum())
        relations[strays] = rng.integers(self.relations, size=strays.sum())
        return (heads * self.relations + relations) * self.entities + tails

    def new(self, heads: np.ndarray, *taken: np.ndarray) -> np.ndarray:
        """A distinct key for each head, sorted, and in none of the sorted arrays ``taken``."""
        found: list[np.ndarray] = [heads[:0]]
        while len(heads):
            keys = np.sort(self.draw(heads, len(found) - 1))
            is_old = np.diff(keys, prepend=-1) == 0
            for others in filter(len, (*taken, *found)):
                is_old |= others.take(others.searchsorted(keys), mode="clip") == keys
            found.append(keys[~is_old])
            heads = keys[is_old] // (self.relations * self.entities)
        return np.sort(np.concatenate(found), kind="stable")

    def lines(self, keys: np.ndarray) -> pa.Buffer:
        rest, tails = np.divmod(keys, self.entities)
        head, relation, tail = (
            pa.array(ids + 1).cast(pa.string()) for ids in (*np.divmod(rest, self.relations), tails)
        )
        text = pc.binary_join_element_wise("Q", head, "\tP", relation, "\tQ", tail, "\n", "")
        return text.buffers()[2][: pc.sum(pc.binary_length(text)).as_py() or 0]


def _heads(triples: int, entities: int) -> Iterator[np.ndarray]:
    """Each triple's head, in batches of whole heads. All have one, and the first have the most."""
    first = 0
    while first < entities:
        ids = np.arange(first, min(first + _BATCH, entities) + 1)
        starts = ids + ((triples - entities) * np.sqrt(ids / entities)).astype(np.int64)
        count = min(int(starts.searchsorted(starts[0] + _BATCH)), len(ids) - 1)
        yield np.repeat(ids[:count], np.diff(starts[: count + 1]))
        first += count


def generate(
    folder: Path,
    triples: int,
    entities: int,
    relations: int,
    *,
    valid: int = 0,
    test: int = 0,
    seed: int = 0,
) -> dict[str, str]:
    """Write ``train.tsv``, and any ``valid.tsv`` and ``test.tsv``. Returns a ``data:`` section.

    Training has exactly these numbers of distinct triples, entities and relations.
    """
    if not 0 < min(entities, relations) <= max(entities, relations) <= triples:
        raise ValueError("there must be at least one triple for each entity and each relation")
    if 4 * (triples + valid + test) > entities**1.5 * relations:
        raise ValueError("too many triples for so few entities and relations")
    if entities**2 * relations >= 2**63:
        raise ValueError("entities x entities x relations must stay below 2**63")
    rules, done = _Rules(entities, relations, seed), 0
    sizes = {"train": triples, "valid": valid, "test": test}
    paths = {split: folder / f"{split}.tsv" for split, size in sizes.items() if size}
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        files = {split: stack.enter_context(path.open("wb")) for split, path in paths.items()}
        for heads in _heads(triples, entities):
            each = np.arange(done, min(done + len(heads), relations))  # so that all of them occur
            firsts = (heads[: len(each)] * relations + each) * entities
            firsts += rules.rng.integers(entities, size=len(each))
            keys = np.concatenate([firsts, rules.new(heads[len(each) :], firsts)])
            found = {"train": np.sort(keys, kind="stable")}
            for split in list(paths)[1:]:
                before, after = (sizes[split] * n // triples for n in (done, done + len(heads)))
                found[split] = rules.new(rules.rng.choice(heads, after - before), *found.values())
            for split, keys in found.items():
                files[split].write(rules.lines(keys))
            done += len(heads)
    return {split: str(path) for split, path in paths.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name in ("triples", "entities", "relations"):
        parser.add_argument(name, type=int)
    for name in ("--valid", "--test", "--seed"):
        parser.add_argument(name, type=int, default=0)
    try:
        print(*generate(**vars(parser.parse_args())).values(), sep="\n")
    except ValueError as error:
        parser.error(str(error))
