"""Reading keeps within its memory, makes few requests, and survives tasks that run again."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dtransx.cluster.executor import LocalExecutor
from dtransx.cluster.memory import IDLE_BYTES, LEAST_BUDGET, in_turn, task_budget, tasks_at_once
from dtransx.cluster.worker import Worker
from dtransx.scoring.known import split_triples
from dtransx.store.folder import Folder
from dtransx.triples.shuffle.ranges import TaskSizes
from tests.memory import peak_memory
from tests.support import snapshot
from tests.triples.support import made_up, tsv

HELD_OUT = {"valid": 20, "test": 0.1}


def assert_same(one, other):
    assert one.summary["splits"] == other.summary["splits"]
    assert one.entities == other.entities
    np.testing.assert_array_equal(one.relation_counts, other.relation_counts)
    for split in one.splits:
        np.testing.assert_array_equal(split_triples(one, split), split_triples(other, split))


def with_hubs(count):
    """A third of the rows have one head, a third one tail, and a sixth are all the same."""
    ids = np.random.default_rng(0).integers(0, (count // 3, 2, count // 3), (count, 3))
    ids[0::3, 0] = ids[1::3, 2] = 7
    ids[2::6] = 1
    return tsv((f"Q{h}", f"P{r}", f"Q{t}") for h, r, t in ids.tolist())


def test_the_smallest_worker_sets_the_budget():
    small, large, free = (Worker("", "", 2, memory) for memory in (10**9, 10**10, 0))
    assert task_budget([large, small, free]) == task_budget([small]) < (10**9 - IDLE_BYTES) / 2
    assert LEAST_BUDGET < task_budget([small]) < task_budget([free])


def test_threads_that_memory_cannot_serve_take_turns(monkeypatch):
    assert [tasks_at_once(12, memory) for memory in (0, 10**10, 8 * 10**8, 10**8)] == [12, 12, 2, 1]
    worker, running = Worker("", "", 12, 8 * 10**8), []
    monkeypatch.setattr("dtransx.cluster.internals.this_worker", lambda: worker)

    @in_turn()
    def task(number):
        running.append(number)
        time.sleep(0.01)
        together = len(running)
        running.remove(number)
        return together

    with ThreadPoolExecutor(12) as pool:
        assert max(pool.map(task, range(12))) <= 2


def test_hubs_that_span_many_ranges(write, load, tiny_limits):
    path = write("t", with_hubs(900))
    wanted = load(train=path, split=HELD_OUT)
    tiny_limits()
    assert_same(load(train=path, split=HELD_OUT), wanted)


def test_no_task_outgrows_its_budget_under_skew(write, load, monkeypatch):
    path, budget = write("t", with_hubs(150_000)), 2 << 20
    monkeypatch.setattr(LocalExecutor, "task_budget", budget)
    monkeypatch.setattr("dtransx.triples.reading.text.BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr("dtransx.triples.shuffle.scratch.PAGE", 128)
    monkeypatch.setattr("dtransx.store.labels.PAGE", 1024)
    peaks = {}

    def measured(tasks, name, function, calls):
        for call in calls:
            result, peak = peak_memory(function, *call)
            peaks[name] = max(peak, peaks.get(name, 0))
            yield result

    monkeypatch.setattr(LocalExecutor, "stream", measured)
    load(train=path, split=HELD_OUT)
    assert len(peaks) == 9
    assert max(peaks.values()) < budget, peaks


def test_a_task_may_run_again_at_any_later_time(write, load, tiny_limits, monkeypatch):
    tiny_limits()
    stream, remove, done = LocalExecutor.stream, Folder.remove, []

    def noted(tasks, name, function, calls):
        calls = list(calls)
        done.extend((function, call) for call in calls)
        return stream(tasks, name, function, calls)

    def repeat_all(scratch):
        before = snapshot(scratch.path.removesuffix("scratch"))
        for function, call in reversed(done):
            function(*call)
        assert snapshot(scratch.path.removesuffix("scratch")) == before
        done.clear()
        remove(scratch)

    monkeypatch.setattr(LocalExecutor, "stream", noted)
    monkeypatch.setattr(Folder, "remove", repeat_all)
    load(train=write("t", tsv(made_up(300))), split=HELD_OUT)
    assert not done


@pytest.mark.parametrize("gigabytes", [1, 10, 50])
def test_ranges_grow_before_they_multiply(gigabytes):
    """Every range reads a slice of every chunk, and an object store charges for each."""
    assert TaskSizes(2 << 30).tasks(gigabytes << 30) <= 32
    assert TaskSizes(100 << 20).tasks(gigabytes << 30) * (100 << 20) >= gigabytes << 30
