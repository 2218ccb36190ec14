"""A SIMD vector of eight float64 values as a Numba type, and raw pointers to load it through.

Loops written with these are vectorized at any length, with no scalar remainder loop and no
run-time alias checks. LLVM splits each operation to fit the processor's registers.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8

_INT32 = ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)

type _Operands = Sequence[ir.Value]
type _Definition = tuple[Signature, Callable[..., ir.Value]]


class Vector(Protocol):
    """`WIDTH` float64 values. It exists only in compiled code."""

    def __add__(self, other: "Vector", /) -> "Vector": ...
    def __sub__(self, other: "Vector", /) -> "Vector": ...
    def __mul__(self, other: "Vector", /) -> "Vector": ...
    def __truediv__(self, other: "Vector", /) -> "Vector": ...


class Pointer(Protocol):
    """A pointer to numbers, with no bounds checks. It exists only in compiled code."""

    def __getitem__(self, index: int, /) -> Any: ...
    def __setitem__(self, index: int, value: float | np.floating, /) -> None: ...


class _VectorType(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        super().__init__(f"SimdVector({dtype})")
        self.dtype = dtype


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: _VectorType) -> None:
        element = manager.lookup(numba_type.dtype).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(element, WIDTH))


_VECTOR = _VectorType(types.float64)


def _emit_call(
    builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value, reassoc: bool = False
) -> ir.Value:
    function_type = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, operands, fastmath=("reassoc",) if reassoc else ())


def _emit_splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    undefined = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    first_lane = builder.insert_element(undefined, value, _INT32(0))
    return builder.shuffle_vector(first_lane, undefined, ir.VectorType(_INT32, WIDTH)(None))


def _emit_access(
    builder: ir.IRBuilder, operands: _Operands, element: ir.Type
) -> tuple[ir.Value, ir.Value, ir.Value, str]:
    """Return a vector's address, whether all lanes are in range, their mask, and a name suffix."""
    pointer, index, stop = operands[:3]
    vector, count = ir.VectorType(element, WIDTH), builder.sub(stop, index)
    address = builder.bitcast(builder.gep(pointer, [index]), vector.as_pointer())
    lane_indices = ir.VectorType(count.type, WIDTH)(list(range(WIDTH)))
    mask = builder.icmp_signed("<", lane_indices, _emit_splat(builder, count))
    is_full = builder.icmp_signed(">=", count, count.type(WIDTH))
    return address, is_full, mask, f"v{WIDTH}{element.intrinsic_name}.p0"


@intrinsic
def to_pointer(_: Context, address: types.Integer, prototype: types.Array) -> _Definition:
    """Return `address` as a pointer to the dtype of `prototype`."""
    pointer_type = types.CPointer(prototype.dtype)
    return pointer_type(
        types.intp, prototype
    ), lambda context, builder, _, operands: builder.inttoptr(
        operands[0], context.get_value_type(pointer_type)
    )


@intrinsic
def load(
    _: Context, pointer: types.CPointer, index: types.Integer, stop: types.Integer
) -> _Definition:
    """Return the vector at ``pointer[index]``. Lanes from `stop` on are 0, and are not read."""

    def emit_load(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, operands: _Operands
    ) -> ir.Value:
        element = context.get_value_type(pointer.dtype)
        address, is_full, mask, suffix = _emit_access(builder, operands, element)
        vector = ir.VectorType(element, WIDTH)
        slot = cgutils.alloca_once(builder, vector)
        with builder.if_else(is_full, likely=True) as (full, masked):
            with full:
                builder.store(builder.load(address, align=1), slot)
            with masked:
                arguments = address, _INT32(1), mask, vector(None)
                name = f"llvm.masked.load.{suffix}"
                builder.store(_emit_call(builder, name, vector, *arguments), slot)
        values = builder.load(slot)
        return values if vector == _LLVM_VECTOR else builder.fpext(values, _LLVM_VECTOR)

    return _VECTOR(pointer, types.intp, types.intp), emit_load


@intrinsic
def load_strided(
    _: Context,
    pointer: types.CPointer,
    index: types.Integer,
    step: types.Integer,
    last_lane: types.Integer,
) -> _Definition:
    """Return the vector whose lane k is ``pointer[index + min(k, last_lane) * step]``."""

    def emit_loads(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, operands: _Operands
    ) -> ir.Value:
        address, start, stride, last = operands
        values = ir.VectorType(context.get_value_type(pointer.dtype), WIDTH)(ir.Undefined)
        for k in range(WIDTH):
            lane = builder.select(builder.icmp_signed("<", last, last.type(k)), last, last.type(k))
            element = builder.gep(address, [builder.add(start, builder.mul(lane, stride))])
            values = builder.insert_element(values, builder.load(element), _INT32(k))
        return builder.fpext(values, _LLVM_VECTOR)

    return _VECTOR(pointer, types.intp, types.intp, types.intp), emit_loads


@intrinsic
def store(
    _: Context,
    pointer: types.CPointer,
    index: types.Integer,
    stop: types.Integer,
    values: _VectorType,
) -> _Definition:
    """Write `values` at ``pointer[index]``, except for the lanes from `stop` on."""

    def emit_store(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, operands: _Operands
    ) -> None:
        address, is_full, mask, suffix = _emit_access(builder, operands, ir.DoubleType())
        with builder.if_else(is_full, likely=True) as (full, masked):
            with full:
                builder.store(operands[3], address, align=1)
            with masked:
                name = f"llvm.masked.store.{suffix}"
                _emit_call(builder, name, ir.VoidType(), operands[3], address, _INT32(1), mask)

    return types.none(types.CPointer(types.float64), types.intp, types.intp, _VECTOR), emit_store


@intrinsic
def prefetch(_: Context, pointer: types.CPointer, index: types.Integer) -> _Definition:
    """Request the cache line of ``pointer[index]``. An invalid address is harmless."""

    def emit_prefetch(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, operands: _Operands
    ) -> None:
        address = builder.bitcast(builder.gep(operands[0], [operands[1]]), cgutils.voidptr_t)
        read, level_2, data_cache = _INT32(0), _INT32(2), _INT32(1)
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, level_2, data_cache)

    return types.none(pointer, types.intp), emit_prefetch


@intrinsic
def cast_vector(_: Context, values: _VectorType, pointer: types.CPointer) -> _Definition:
    """Return `values` in the dtype of `pointer`. A float32 vector supports only `sort_pair`."""
    result_type = _VectorType(pointer.dtype)

    def emit_cast(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, operands: _Operands
    ) -> ir.Value:
        convert = builder.fpext if result_type == _VECTOR else builder.fptrunc
        return convert(operands[0], context.get_value_type(result_type))

    return result_type(values, pointer), emit_cast


@intrinsic
def sort_pair(_: Context, a: _VectorType, b: _VectorType) -> _Definition:
    """Return the smaller and the larger value in each lane. A NaN gives `b` for both."""
    result_type = types.UniTuple(a, 2)

    def emit_sort(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, operands: _Operands
    ) -> ir.Value:
        masks = (builder.fcmp_ordered(relation, *operands) for relation in "<>")
        pair = [builder.select(mask, *operands) for mask in masks]
        return context.make_tuple(builder, result_type, pair)

    return result_type(a, b), emit_sort


def _build_intrinsic(signature: Signature, emit: Callable[..., ir.Value]) -> Callable:
    definition = signature, lambda context, builder, _, operands: emit(builder, *operands)
    typers_by_arity = {
        1: lambda _, a: definition,
        2: lambda _, a, b: definition,
        4: lambda _, a, b, c, d: definition,
    }
    return intrinsic(typers_by_arity[len(signature.args)])


def _emit_lane_sum(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    name, double = f"llvm.vector.reduce.fadd.v{WIDTH}f64", ir.DoubleType()
    return _emit_call(builder, name, double, double(-0.0), values, reassoc=True)


def _emit_mask_test(
    relation: str, bit_pattern: int, builder: ir.IRBuilder, a: ir.Value, b: ir.Value
) -> ir.Value:
    bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH))
    return builder.icmp_unsigned(relation, bits, bits.type(bit_pattern))


splat = _build_intrinsic(_VECTOR(types.float64), _emit_splat)
sum_lanes = _build_intrinsic(types.float64(_VECTOR), _emit_lane_sum)
sqrt = _build_intrinsic(
    _VECTOR(_VECTOR),
    lambda builder, x: _emit_call(builder, f"llvm.sqrt.v{WIDTH}f64", _LLVM_VECTOR, x),
)
is_any_less = _build_intrinsic(types.boolean(_VECTOR, _VECTOR), partial(_emit_mask_test, "!=", 0))
is_all_less = _build_intrinsic(types.boolean(_VECTOR, _VECTOR), partial(_emit_mask_test, "==", -1))
# select_less(a, b, yes, no) is `yes` in the lanes where a < b. A NaN gives `no`.
select_less = _build_intrinsic(
    _VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR),
    lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("<", a, b), yes, no),
)


def _overload_operators(instruction: str, *operators: Callable) -> None:
    apply = _build_intrinsic(
        _VECTOR(_VECTOR, _VECTOR),
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)),
    )
    for function in operators:
        overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _VECTOR else None)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub)
_overload_operators("fmul", operator.mul)
_overload_operators("fdiv", operator.truediv)
