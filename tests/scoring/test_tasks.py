import weakref

import numpy as np
import pytest

from dtransx.cluster.dask_executor import DaskExecutor
from dtransx.cluster.executor import LocalExecutor
from dtransx.cluster.memory import task_budget
from dtransx.cluster.worker import Worker
from dtransx.scoring import tasks
from dtransx.scoring.known import known_answers
from dtransx.scoring.ranks import TripleQueries, count_better, rank
from dtransx.scoring.scan import Span
from dtransx.store.checkpoint import Checkpoint
from tests.memory import peak_memory
from tests.support import DIM


@pytest.mark.parametrize("model", [{"name": "transe"}, {"name": "transh"}], ids=str)
def test_ranks_do_not_depend_on_how_the_work_is_cut(embed, client, monkeypatch, model):
    rng = np.random.default_rng(3)
    embedding = embed(model, np.tile(rng.standard_normal((150, DIM), "f4"), (2, 1)), blocks=7)
    known = rng.integers(0, (300, 3, 300), (3000, 3), np.int32)
    known[::2, 2] = 5  # a hub
    test, parts = known[:40], [known[900 * part : 900 * part + 1200] for part in range(3)]
    monkeypatch.setattr(tasks, "_FEWEST_ENTITIES", 70)
    monkeypatch.setattr(tasks, "_SCORES_PER_TASK", 1000)
    monkeypatch.setattr(tasks, "task_budget", lambda workers: 40_000)
    monkeypatch.setattr(tasks, "ANSWER_BYTES", 100)
    found = tasks.rank_triples(DaskExecutor(client), embedding, parts.copy, test, "rank")
    np.testing.assert_array_equal(found, rank(embedding, test, [known]))


def test_a_table_in_memory_and_the_local_executor_give_the_same_ranks(embed, monkeypatch):
    rng = np.random.default_rng(6)
    entities = rng.standard_normal((300, DIM), "f4")
    embedding = embed({"name": "transh"}, entities, blocks=7)
    known = rng.integers(0, (300, 3, 300), (3000, 3), np.int32)
    wanted = rank(embedding, known[:100], [known])
    monkeypatch.setattr(tasks, "_FEWEST_ENTITIES", 70)
    monkeypatch.setattr(tasks, "_SCORES_PER_TASK", 1000)
    found = tasks.rank_triples(LocalExecutor(), embedding, [known].copy, known[:100], "rank")
    np.testing.assert_array_equal(found, wanted)

    monkeypatch.setattr("dtransx.scoring.scan.CHUNK_ENTITIES", 64)
    vars(embedding)["entities"] = entities
    queries = TripleQueries.of(known[:100])
    answers = known_answers([known], queries.given, queries.roles)
    spans = [Span(range(101), answers), Span(range(101, 300), answers)]
    better = count_better(embedding, queries.encode(embedding), spans, threads=3)
    np.testing.assert_array_equal(queries.ranks(better), wanted)


def test_a_finished_task_keeps_no_table_of_relations(embed, client, monkeypatch):
    rng, read, tables, alive = np.random.default_rng(3), Checkpoint.read_for_query, [], []

    def noted(*arguments):
        alive.append(sum(table() is not None for table in tables))
        tables.append(weakref.ref(table := read(*arguments)))
        return table

    embedding = embed({"name": "transe"}, rng.standard_normal((30, DIM), "f4"))
    test = rng.integers(0, (30, 3, 30), (40, 3), np.int32)
    monkeypatch.setattr(tasks, "_MOST_PER_TASK", 10)
    monkeypatch.setattr(Checkpoint, "read_for_query", noted)
    tasks.rank_triples(DaskExecutor(client), embedding, [test].copy, test, "rank")
    assert alive == [0] * 4


def test_many_entities_and_test_triples_in_a_small_worker(embed, client, monkeypatch):
    """All the scores would take 8 GB."""
    rng = np.random.default_rng(4)
    embedding = embed({"name": "distmult"}, rng.standard_normal((200_000, DIM), "f4"), blocks=9)
    test = rng.integers(0, (200_000, 3, 200_000), (5000, 3), np.int32)
    wanted = rank(embedding, test[::50], [test])
    workers = [Worker("small", "here", 8, 10**9)]
    monkeypatch.setattr(tasks, "task_budget", lambda _: task_budget(workers))
    monkeypatch.setattr(tasks, "_SCORES_PER_TASK", 1 << 28)
    arguments = DaskExecutor(client), embedding, [test].copy, test, "rank"
    found, peak = peak_memory(tasks.rank_triples, *arguments)
    assert peak < task_budget(workers) < 10**8
    np.testing.assert_array_equal(found[::50], wanted)
