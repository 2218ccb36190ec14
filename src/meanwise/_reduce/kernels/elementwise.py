"""Each of `formulas` as one loop over the columns, with no temporary vectors."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import isfunction

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, register_jitable

from meanwise._jit import jit
from meanwise._reduce.kernels import formulas
from meanwise._reduce.kernels.simd import to_pointer
from meanwise._typing import FloatArray

CHUNK_COLUMNS = 128
MAX_RESULT_COUNT = 4

for _function in filter(isfunction, vars(formulas).values()):
    register_jitable(error_model="numpy", forceinline=True)(_function)


@cache
def compile_formula(formula: Callable[..., tuple]) -> Callable[[FloatArray, tuple], None]:
    """Return a kernel that writes the results of `formula` to the rows of `out`.

    Each of its `arguments` is a number, or a contiguous vector with one value per column of `out`.
    """

    @jit
    def map_columns(out: FloatArray, arguments: tuple) -> None:
        chunk = _allocate_chunk()
        for start in range(0, out.shape[1], CHUNK_COLUMNS):
            count = min(CHUNK_COLUMNS, out.shape[1] - start)
            for j in range(count):
                results = formula(*_take_column(arguments, start + j))
                for k in range(len(results)):
                    chunk[k * CHUNK_COLUMNS + j] = results[k]
            for k in range(len(out)):
                destination = to_pointer(out[k, start:].ctypes.data, out)
                for j in range(count):
                    destination[j] = chunk[k * CHUNK_COLUMNS + j]

    return map_columns


@intrinsic
def _allocate_chunk(_: Context) -> tuple[Signature, Callable[..., ir.Value]]:
    """Return stack memory. No argument can alias it, so LLVM vectorizes the loop that fills it."""
    size = MAX_RESULT_COUNT * CHUNK_COLUMNS
    return types.CPointer(types.float64)(), lambda context, builder, *_: cgutils.alloca_once(
        builder, ir.DoubleType(), size
    )


@intrinsic
def _take_column(
    _: Context, arguments: types.BaseTuple, index: types.Integer
) -> tuple[Signature, Callable[..., ir.Value]]:
    """Return `arguments` with each vector replaced by its value at `index`."""
    result_type = types.Tuple([getattr(each, "dtype", each) for each in arguments])

    def emit_loads(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, operands: Sequence[ir.Value]
    ) -> ir.Value:
        values = [builder.extract_value(operands[0], k) for k in range(len(arguments))]
        for k, each in enumerate(arguments):
            if isinstance(each, types.Array):
                data = context.make_array(each)(context, builder, values[k]).data
                values[k] = builder.load(builder.gep(data, [operands[1]]))
        return context.make_tuple(builder, result_type, values)

    return result_type(arguments, types.intp), emit_loads
