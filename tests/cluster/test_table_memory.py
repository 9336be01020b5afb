import gc
import weakref

import numpy as np

from dtransx.cluster.memory import in_turn
from dtransx.cluster.table_memory import TABLE_MEMORY, TableMemory

SHAPE = 1024, 512


def memory_of(table):
    return weakref.ref(table.base.base.obj)


def test_a_table_takes_the_memory_of_one_that_was_dropped():
    empty = TableMemory().empty
    kept, dropped = empty(SHAPE), empty(SHAPE)
    memory = memory_of(dropped)
    del dropped
    table = empty((1000, 512))
    assert table.shape == (1000, 512)
    assert np.shares_memory(table, memory())
    assert not np.shares_memory(table, kept)


def test_a_view_keeps_its_table_from_being_reused():
    empty = TableMemory().empty
    _kept, view = empty(SHAPE), np.asarray(empty(SHAPE)[10:20])[:, 3]
    assert not np.shares_memory(empty(SHAPE), view)


def test_no_more_is_held_than_was_once_in_use():
    empty = TableMemory().empty
    _kept, memory = empty(SHAPE), memory_of(empty(SHAPE))
    assert memory() is not None
    _other = empty((700, 512))
    assert memory() is None


def test_nothing_is_held_once_no_table_is_in_use():
    empty = TableMemory().empty
    tables = [empty(SHAPE), empty(SHAPE)]
    memories = [memory_of(table) for table in tables]
    tables.clear()
    assert [memory() for memory in memories] == [None, None]


def test_the_collector_may_free_the_last_table_while_another_is_being_made():
    empty, thresholds = TableMemory().empty, gc.get_threshold()
    for allocations in range(1, 20):  # until the collector runs
        gc.collect(0)
        cycle = [empty(SHAPE)]
        cycle.append(cycle)
        empty(SHAPE)
        del cycle
        gc.set_threshold(gc.get_count()[0] + allocations)
        try:
            assert empty(SHAPE).shape == SHAPE
        finally:
            gc.set_threshold(*thresholds)


def test_a_task_outside_training_gets_the_memory_that_is_not_in_use():
    _kept, memory = TABLE_MEMORY.empty(SHAPE), memory_of(TABLE_MEMORY.empty(SHAPE))
    assert memory() is not None
    with in_turn():
        assert memory() is None
