"""A pack is one number of each of many entities, held in a CPU's vector registers.

Given packs in place of an entity's numbers, a metric scores all those entities at once, from its
one source and with no sum across a register. LLVM cuts a pack to the registers that the CPU has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_cast, models, overload, register_model

from dtransx.lanes.form import INLINED

PACK = 64  # several registers, so that one sum need not wait for its last addition

_VECTOR = ir.VectorType(ir.FloatType(), PACK)


class _Pack(types.Type):
    def unify(self, context: Any, other: types.Type) -> types.Type | None:
        """A sum starts as a plain zero."""
        return self if other == types.float32 else None


class _Packs(types.Type):
    """The address of packs, end to end."""


_pack, _packs = _Pack("pack"), _Packs("packs")
register_model(_Pack)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
register_model(_Packs)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR.as_pointer())
)


@lower_cast(types.float32, _Pack)
def _repeat(_context: Any, builder: Any, _source: Any, _target: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, PACK)(None))


def _binary(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_context: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            both = (context.cast(builder, *each, _pack) for each in zip(args, (a, b), strict=True))
            return getattr(builder, instruction)(*both)

        return _pack(a, b), emit

    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if _pack in (a, b) else None

    for each in operators:
        overload(each, target="cpu", strict=False, jit_options=INLINED)(choose)


def _unary(function: Callable[..., Any], instruction: Callable[[Any, Any], Any]) -> None:
    @intrinsic
    def apply(_context: Any, _a: Any) -> Any:
        return _pack(_pack), lambda _context, builder, _signature, args: instruction(builder, *args)

    @overload(function, target="cpu", strict=False, jit_options=INLINED)
    def choose(a: Any) -> Any:
        return (lambda a: apply(a)) if a == _pack else None


def _llvm(name: str) -> Callable[[Any, Any], Any]:
    kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{PACK}f32"
    return lambda builder, a: builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), [a]
    )


_binary("fadd", operator.add, operator.iadd)
_binary("fsub", operator.sub)
_binary("fmul", operator.mul)
_unary(operator.neg, lambda builder, a: builder.fneg(a))
_unary(abs, _llvm("fabs"))
_unary(math.sqrt, _llvm("sqrt"))


@intrinsic
def packs(_context: Any, array: Any) -> Any:
    """A contiguous float32 array as packs, to read by index."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, _VECTOR.as_pointer())

    return (_packs(array), emit) if array.dtype == types.float32 and array.is_c_contig else None


@intrinsic
def _load(_context: Any, _start: Any, _index: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(builder.gep(args[0], [args[1]]), align=4)

    return _pack(_packs, types.intp), emit


@intrinsic
def store(_context: Any, _start: Any, _value: Any) -> Any:
    """Write the first of some ``packs``."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[1], args[0], align=4)

    return types.void(_packs, _pack), emit


@overload(operator.getitem, target="cpu", strict=False, jit_options=INLINED)
def _item(start: Any, index: Any) -> Any:
    return (lambda start, index: _load(start, index)) if start == _packs else None
