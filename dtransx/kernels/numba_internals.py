"""Every use of Numba's private interfaces, so that a new version is checked in one place.

pyproject.toml bounds Numba's version, and tests/kernels/test_compiling.py checks each use.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

from llvmlite.binding import Linkage
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target


def load_compiler() -> None:
    """Import the rest of Numba, which a process's first kernel would otherwise wait for."""
    cpu_target.target_context.refresh()


def cpu_features() -> set[str]:
    """Those that kernels are compiled for, which ``NUMBA_CPU_FEATURES`` may lessen."""
    listed = cpu_target.target_context.codegen().magic_tuple()[2]
    return {name[1:] for name in listed.split(",") if name.startswith("+")}


class _NoAliasCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


class _SelfContainedCompiler(Compiler):
    """Makes a kernel call its own copies of the functions that were not inlined into it.

    Numba optimises those copies once more, and then lets the first definition of a name in the
    process win. After a compile that is the original, and after a load from the cache the copy.
    Where sums may be reordered, the two round differently.
    """

    def define_pipelines(self) -> Any:
        library = self.state.targetctx.codegen().create_library(self.state.func_id.func_qualname)
        library.enable_object_caching()
        emit_machine_code = library._finalize_final_module

        def hide_copies_and_emit() -> None:
            for function in library._final_module.functions:
                if function.linkage == Linkage.linkonce_odr:
                    function.linkage = Linkage.internal
            emit_machine_code()

        library._finalize_final_module = hide_copies_and_emit
        self.state.library = library
        return super().define_pipelines()


# Options for compiling. Code that counts no references cannot allocate, and callees inherit that.
NO_ALLOCATION: dict[str, Any] = {"_nrt": False}
ALLOCATION: dict[str, Any] = {"_nrt": True}
NO_ALIASING: dict[str, Any] = {"pipeline_class": _NoAliasCompiler}
SELF_CONTAINED: dict[str, Any] = {"pipeline_class": _SelfContainedCompiler}


class _FilesWithKeys(IndexDataCacheFile):
    """The index has no lock, so processes with other types or CPUs may take the same file."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None


class _CacheByName(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _FilesWithKeys(self.cache_path, self._impl.filename_base, stamp)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple()


def cache_by_name(compiled: Any) -> None:
    """Like ``cache=True``, for a function whose ``__qualname__`` identifies all of its code.

    Numba's own key has a pickle of what a function closes over, which can fail, or differ from one
    process to the next. Raises ``RuntimeError`` if no folder can be written to.
    """
    if hasattr(compiled, "py_func"):  # not under NUMBA_DISABLE_JIT
        compiled._cache = _CacheByName(compiled.py_func)


def data_pointer(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """In an intrinsic: the address of the first number of an ``array`` of type ``kind``."""
    return context.make_array(kind)(context, builder, array).data


@contextmanager
def counted_loop(builder: Any, count: Any) -> Iterator[Any]:
    """In an intrinsic: the body of a loop, given its index."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index


def stack_array(context: Any, builder: Any, kind: Any, shape: tuple[int, ...], align: int) -> Any:
    """In an intrinsic: a new contiguous array of type ``kind``, on the calling function's stack."""
    number, size = context.get_data_type(kind.dtype), kind.dtype.bitwidth // 8
    data = cgutils.alloca_once(builder, number, prod(shape))
    data.align = align
    strides = [size * prod(shape[axis + 1 :]) for axis in range(len(shape))]
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=data,
        shape=[cgutils.intp_t(length) for length in shape],
        strides=[cgutils.intp_t(stride) for stride in strides],
        itemsize=size,
        meminfo=None,
    )
    return array._getvalue()
