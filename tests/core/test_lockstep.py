"""Threads in lockstep, where they lack cores or one of them fails."""

import os
import threading
import time

import numpy as np
import pytest
from numba import njit

from dtransx.routines.lockstep import announce, in_lockstep, may_take, steps_taken
from dtransx.routines.team import Team

STEPS = 400


@njit(nogil=True)
def advance(thread, progress):
    for step in range(steps_taken(progress, thread), STEPS):
        if not may_take(progress, step):
            return False
        announce(progress, thread, step + 1)
    return True


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="threads cannot be confined")
def test_threads_that_share_a_core_do_not_spend_it_on_waiting():
    advance(0, np.full((1, 1), STEPS, np.int64))  # compiles
    cores, spent = os.sched_getaffinity(0), {}

    def timed(thread, progress):
        started = time.thread_time()
        has_ended = advance(thread, progress)
        spent[thread] = spent.get(thread, 0) + time.thread_time() - started
        return has_ended

    os.sched_setaffinity(0, {min(cores)})  # of this thread, and of those that it starts
    try:
        with Team(16) as team:
            in_lockstep(team, timed)
    finally:
        os.sched_setaffinity(0, cores)
    assert sum(spent.values()) < 16 * STEPS * 100e-6
