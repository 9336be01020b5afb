"""Specialised kernels and their cache, and with them each use of Numba's private interfaces."""

import re

import numpy as np
import pytest
from numba import TypingError, njit

from dtransx.kernels import compiling
from dtransx.kernels.arithmetic import unit_ball, unit_sphere
from dtransx.kernels.compiling import kernel, routine
from dtransx.kernels.lanes import unaliased
from dtransx.kernels.memory import on_stack
from dtransx.kernels.model import Table, normal
from dtransx.kernels.rows import Row


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))


def make_adder(amount, key=""):
    def add(x):
        return x + amount

    return kernel(add, key)


def came_from_the_cache(compiled, wanted):
    assert compiled(1) == wanted
    return bool(compiled.stats.cache_hits)


def test_the_cache_serves_only_the_same_constants_key_and_source(monkeypatch):
    assert not came_from_the_cache(make_adder(2), 3)
    assert came_from_the_cache(make_adder(2), 3)
    assert not came_from_the_cache(make_adder(3), 4)
    assert not came_from_the_cache(make_adder(2, "a user's file changed"), 3)
    monkeypatch.setattr(compiling, "_source_digest", lambda folder: "the package changed")
    assert not came_from_the_cache(make_adder(2), 3)


def restorer(constraint, shape=(4,)):
    return Row("entity", (Table("entities", shape, normal(1), constraint),)).restorer("")


def test_the_cache_notices_a_file_that_another_process_took_for_other_types(tmp_path):
    assert [make_adder(2)(number) for number in (1, 0.5)] == [3, 2.5]
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    for hits in (0, 1):
        add = make_adder(2)
        assert (add(0.5), len(add.stats.cache_hits)) == (2.5, hits)


def test_the_cache_follows_what_inner_functions_close_over():
    others = restorer(unit_ball), restorer(unit_sphere), restorer(unit_ball, (2, 2))
    assert len({each.__qualname__ for each in others}) == 3

    for hits in (0, 1):  # with new closures each time
        rows, restore = np.full((1, 4), 3, np.float32), restorer(unit_ball)
        restore(rows, np.arange(1))
        np.testing.assert_allclose(rows, 0.5)
        assert len(restore.stats.cache_hits) == hits


@pytest.mark.parametrize("amount", [np.ones(1), make_adder(1)], ids=["array", "kernel"])
def test_what_the_cache_could_not_tell_apart_is_refused(amount):
    with pytest.raises(TypeError, match="may close over numbers"):
        make_adder(amount)


@njit
def fibonacci(n):
    """Recursive, so that it cannot be inlined."""
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_kernel_runs_its_own_copy_of_what_is_not_inlined():
    """Or it would run other machine code after a compile than after a load from the cache."""
    compiled = kernel(lambda n: fibonacci(n))
    assert compiled(8) == 21
    code = compiled.inspect_llvm(compiled.signatures[0])
    assert re.search(r"define internal .*fibonacci", code)
    assert "define linkonce_odr" not in code


def test_a_routine_cannot_allocate_but_has_a_stack():
    def allocates():
        return np.zeros(3)[0]

    def uses_the_stack():
        array = on_stack(np.int32, 2, 3)
        array[1, 2] = 7
        return array[1, 2], array.shape, array.strides

    assert routine(uses_the_stack)() == (7, (2, 3), (12, 4))
    with pytest.raises(TypingError, match="zeros"):
        routine(allocates)()


def test_a_piece_is_compiled_without_aliasing_even_if_it_was_decorated():
    @njit
    def copy(source, target):
        target[0] = source[0]

    piece, target = unaliased(copy), np.zeros(1)
    compiled = kernel(lambda source, target: piece(source, target))
    compiled(np.ones(1), target)
    assert target[0] == 1
    assert "!alias.scope" in compiled.inspect_llvm(compiled.signatures[0])
