"""The steps of a `tracing.Trace`, unrolled at compile time into one read and one write."""

import triton
import triton.language as tl


@triton.jit
def _apply_ufunc(NAME: tl.constexpr, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if NAME == "add":
        result = a + b
    elif NAME == "subtract":
        result = a - b
    elif NAME == "multiply":
        result = a * b
    elif NAME == "divide":
        result = a / b
    elif NAME == "maximum":  # As in NumPy, NaN in either operand gives NaN.
        result = tl.where((a > b) | (a != a), a, b)
    elif NAME == "minimum":
        result = tl.where((a < b) | (a != a), a, b)
    elif NAME == "equal":
        result = (a == b).to(tl.float64)
    elif NAME == "negative":
        result = a * -1
    elif NAME == "absolute":
        result = tl.abs(a)
    else:
        tl.static_assert(NAME == "sqrt", "A formula calls a ufunc that has no Triton operation.")
        result = tl.sqrt(a)
    return result


@triton.jit
def evaluate_steps(
    out: tl.tensor,
    vectors: tl.tuple,
    scalars: tl.tensor,
    column_count: tl.tensor,
    NAMES: tl.constexpr,
    FIRSTS: tl.constexpr,
    SECONDS: tl.constexpr,
    RESULTS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Write the values of the steps in `RESULTS` to the rows of `out`."""
    columns = tl.program_id(0).to(tl.int64) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    mask, values = columns < column_count, ()
    for k in tl.static_range(len(NAMES)):
        if NAMES[k] == "vector":
            value = tl.load(vectors[FIRSTS[k]] + columns, mask=mask, other=1)
        elif NAMES[k] == "scalar":
            value = tl.load(scalars + FIRSTS[k]).broadcast_to(TILE_COLUMNS)
        else:
            value = _apply_ufunc(tl.constexpr(NAMES[k]), values[FIRSTS[k]], values[SECONDS[k]])
        values = values + (value,)  # type: ignore[assignment]  # noqa: RUF005
    for k in tl.static_range(len(RESULTS)):
        tl.store(out + columns, values[RESULTS[k]], mask=mask)
        out += column_count
