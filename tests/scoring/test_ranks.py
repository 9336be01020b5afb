import numpy as np
import pytest

from dtransx.custom import HEAD, TAIL
from dtransx.errors import RunError
from dtransx.scoring.known import known_answers
from dtransx.scoring.ranks import TripleQueries, rank
from tests import naive
from tests.memory import peak_memory
from tests.support import DIM

MODELS = [{"name": name} for name in naive.SCORES] + [{"name": "transe", "norm": 2}]


@pytest.mark.parametrize("model", [*MODELS, {"name": "transh", "inverse": True}], ids=str)
def test_ranks_agree_with_the_formula(embed, model, monkeypatch):
    monkeypatch.setattr("dtransx.scoring.ranks.TILE_ENTITIES", 7)
    monkeypatch.setattr("dtransx.scoring.ranks.TILE_QUERIES", 5)
    rng = np.random.default_rng(2)
    entities = rng.standard_normal((40, DIM), "f4")
    entities[30:] = entities[:10]  # ties, across blocks
    embedding = embed(model, entities)
    known = rng.integers(0, (40, 3, 40), (900, 3), np.int32)
    test, options = known[:20], {key: model[key] for key in ("norm",) if key in model}

    def score(h, r, t, side):
        relation = embedding.relations[r].astype(float)
        if model.get("inverse"):
            relation, (h, t) = np.split(relation, 2)[side], (t, h) if side == HEAD else (h, t)
        return naive.SCORES[model["name"]](entities[h], relation, entities[t], **options)

    wanted = []
    for h, r, t in test:
        tails = np.array([score(h, r, e, TAIL) for e in range(40)])
        heads = np.array([score(e, r, t, HEAD) for e in range(40)])
        own = known[known[:, 1] == r]
        wanted.append(
            [
                naive.ranks(tails, t, own[own[:, 0] == h, 2]),
                naive.ranks(heads, h, own[own[:, 2] == t, 0]),
            ]
        )
    np.testing.assert_array_equal(rank(embedding, test, [known[:600], known[400:]]), wanted)


@pytest.mark.parametrize("size", [1, 1e-30, 1e25])
def test_l1_ranks_in_16_bits_are_those_of_the_exact_scores(embed, size):
    rng = np.random.default_rng(0)
    entities = (size * rng.standard_normal((1500, DIM))).astype("f4")
    entities[1000:] = entities[:500] * rng.choice(
        np.float32([1, 1 + 1e-6]), (500, DIM), p=[0.9, 0.1]
    )
    embedding = embed({"name": "transe"}, entities)
    embedding.relations[:] *= np.float32(size)
    test = rng.integers(0, (1500, 3, 1500), (30, 3), np.int32)
    known = np.vstack([test, np.column_stack([np.tile(test[:, :2], (20, 1)), range(600)])])
    wanted = []
    for h, r, t in test:
        scores = embedding.score(np.int32([(h, r, e) for e in range(1500)]))
        wanted.append(naive.ranks(scores, t, known[(known[:, :2] == (h, r)).all(axis=1), 2]))
    np.testing.assert_array_equal(rank(embedding, test, [known.astype("i4")])[:, TAIL], wanted)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize(
    ("count", "blocks", "wanted"), [(5, 1, 3), (5, 5, 3), (1003, 1, 502), (1003, 7, 502)]
)
def test_equal_vectors_take_the_mean_rank(embed, model, count, blocks, wanted, monkeypatch):
    monkeypatch.setattr("dtransx.scoring.ranks._MOST_TIES", 1003)
    entities = np.tile(np.random.default_rng(0).standard_normal(DIM, "f4"), (count, 1))
    test = np.array([[0, 0, 1], [count - 1, 2, 3]], np.int32)
    assert (rank(embed(model, entities, blocks), test, [test]) == wanted).all()


@pytest.mark.parametrize("name", ["transe", "complex"])
@pytest.mark.parametrize(("row", "value"), [(0, np.nan), (1, np.nan), (4, np.nan), (4, np.inf)])
def test_a_score_that_is_not_finite_is_an_error(embed, name, row, value):
    entities = np.random.default_rng(0).standard_normal((70, DIM), "f4")
    entities[row, 2] = value
    test = np.array([[0, 0, 1], [0, 1, 1]], np.int32)
    with pytest.raises(RunError, match="not finite"):
        rank(embed({"name": name}, entities), test, [test])


def test_the_filter_keeps_only_the_queries_answers():
    graph = np.random.default_rng(0).integers(0, (5000, 4, 5000), (100_000, 3), np.int32)
    known = known_answers(
        np.array_split(graph, 7), np.array([9, 9]), np.array([[1, TAIL], [1, HEAD]])
    )
    tails = sorted(set(graph[(graph[:, 0] == 9) & (graph[:, 1] == 1), 2]))
    heads = sorted(set(graph[(graph[:, 2] == 9) & (graph[:, 1] == 1), 0]))
    assert [known.ids[a:b].tolist() for a, b in zip(known.starts, known.stops, strict=True)] == [
        tails,
        heads,
    ]
    assert len(known.ids) == len(tails) + len(heads)


def test_ten_queries_against_five_million_known_triples():
    def part(number):
        return np.random.default_rng(number).integers(0, (10**5, 3, 10**5), (50_000, 3), np.int32)

    given, roles, _, _ = TripleQueries.of(part(0)[:10])
    known, peak = peak_memory(lambda: known_answers(map(part, range(100)), given, roles))
    assert peak < 6e6  # the graph has 60 MB
    assert (known.stops - known.starts).min() >= 1
    assert 20 * 10 < len(known.ids) < 20 * 25  # 17 answers to a query, on average
