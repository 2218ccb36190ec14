"""A compiled parser for regular delimited text, which rejects whatever it cannot read exactly."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Context, Signature
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from meanwise._jit import jit, jit_inline
from meanwise._typing import FloatArray, IntArray

type ByteArray = NDArray[np.uint8]
# The address and the size of some bytes. An array would be reference-counted for each cell.
type Text = tuple[int, int]

# An integer below 2**53 and a power of ten up to 1e22 are exact doubles, so their product or
# quotient is correctly rounded.
MAX_EXACT_DIGITS = 15
MAX_EXACT_EXPONENT = 22
# Other numbers are multiplied in twice the precision. These limits prevent overflow and underflow.
MAX_DIGITS = 19
MAX_EXPONENT = 250
# Row `MAX_EXPONENT + k` holds the double nearest to 10**k, and the remainder.
POWERS_OF_TEN = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for power in (Fraction(10) ** k for k in range(-MAX_EXPONENT, MAX_EXPONENT + 1))
    ]
)
INTEGER_POWERS_OF_TEN = 10 ** np.arange(8)
# A conditional negation would be a branch, which random signs mispredict.
SIGNS = np.array([1.0, -1.0])
BYTE_ONES = np.uint64(0x0101010101010101)
MAX_NULL_TOKEN_BYTES = 7
QUOTE, LINE_FEED, CARRIAGE_RETURN, MINUS, PLUS, ZERO, LOWER_E, UPPER_E = b'"\n\r-+0eE'


@intrinsic
def _load_integer(
    _: Context, address: types.Integer, prototype: types.Integer
) -> tuple[Signature, Callable[..., ir.Value]]:
    """Return the integer of the type of `prototype` at the unaligned `address`."""
    return prototype(address, prototype), lambda _, builder, __, operands: builder.load(
        builder.inttoptr(operands[0], operands[1].type.as_pointer()), align=1
    )


@jit_inline
def _read_byte(data: Text, index: int) -> int:
    return np.int64(_load_integer(data[0] + index, np.uint8(0)))  # type: ignore[return-value]


@jit_inline
def _read_digits(data: Text, index: int, value: int) -> tuple[int, int]:
    """Append the digits from `index` to `value`. Return the next index and the new value."""
    if index + 8 <= data[1]:
        # Eight bytes are converted at once, since a branch per digit would be mispredicted.
        word = _load_integer(data[0] + index, np.uint64(0)) ^ BYTE_ONES * np.uint64(ZERO)
        non_digits = (word | (word + BYTE_ONES * np.uint64(0x76))) & (BYTE_ONES * np.uint64(0x80))
        count = int(np.int64(trailing_zeros(non_digits) >> np.uint64(3)))
        if count < 8:
            word = (word << np.uint64(56 - 8 * count)) << np.uint64(8)
            word = (word * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
            word = (word * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0xFFFF0000FFFF)
            word = word * np.uint64(10_000 << 32 | 1) >> np.uint64(32)
            return index + count, value * INTEGER_POWERS_OF_TEN[np.uint64(count)] + np.int64(word)
    while True:
        digit = _read_byte(data, index) - ZERO
        if np.uint64(digit) > 9:
            return index, value
        value, index = 10 * value + digit, index + 1


@jit_inline
def _read_number(data: Text, index: int, decimal: int) -> tuple[int, float]:
    """Return the index after the number at `index` and its value, or NaN if it is not exact."""
    is_negative = _read_byte(data, index) == MINUS
    first = start = index + is_negative
    index, significand = _read_digits(data, start, 0)
    digit_count, exponent = index - start, 0
    if _read_byte(data, index) == decimal:
        start = index + 1
        index, significand = _read_digits(data, start, significand)
        digit_count, exponent = digit_count + index - start, start - index
    if _read_byte(data, index) == LOWER_E or _read_byte(data, index) == UPPER_E:
        sign = _read_byte(data, index + 1)
        start = index + 1 + (sign in (MINUS, PLUS))
        index, power = _read_digits(data, start, 0)
        if not 0 < index - start <= 3:
            return index, np.nan
        exponent += -power if sign == MINUS else power
    if 0 < digit_count <= MAX_EXACT_DIGITS and abs(exponent) <= MAX_EXACT_EXPONENT:
        scale = POWERS_OF_TEN[np.uint64(MAX_EXPONENT + abs(exponent)), 0]
        value = significand * scale if exponent > 0 else significand / scale
        return index, value * SIGNS[np.uint64(is_negative)]
    if digit_count == 0 or abs(exponent) > MAX_EXPONENT:
        return index, np.nan
    while digit_count > MAX_DIGITS:  # Leading zeros do not count.
        if _read_byte(data, first) not in (ZERO, decimal):
            return index, np.nan
        digit_count, first = digit_count - (_read_byte(data, first) == ZERO), first + 1
    return index, _round_decimal(np.uint64(significand), exponent) * SIGNS[np.uint64(is_negative)]


@intrinsic
def _multiply_add(
    _: Context, a: types.Float, b: types.Float, c: types.Float
) -> tuple[Signature, Callable[..., ir.Value]]:
    """Return ``a * b + c`` with one rounding."""
    return a(a, b, c), lambda _, builder, __, operands: builder.fma(*operands)


@jit_inline
def _round_decimal(significand: np.uint64, exponent: int) -> float:
    """Return the double nearest to ``significand * 10**exponent``, or NaN at or near a tie."""
    high = float(significand)
    low = float(np.int64(significand - np.uint64(high)))
    row = np.uint64(MAX_EXPONENT + exponent)
    scale, remainder = POWERS_OF_TEN[row, 0], POWERS_OF_TEN[row, 1]
    product = high * scale
    correction = _multiply_add(high, scale, -product) + (high * remainder + low * scale)
    max_error = product * 2.0**-100
    value = product + (correction + max_error)
    return value if value == product + (correction - max_error) else np.nan


@jit_inline
def _find_cell_end(data: Text, index: int, terminator: int) -> int:
    while _read_byte(data, index) not in (terminator, LINE_FEED, CARRIAGE_RETURN):
        index += 1
    return index


@jit_inline
def _is_null_token(data: Text, start: int, stop: int, null_tokens: IntArray) -> bool:
    if stop - start > MAX_NULL_TOKEN_BYTES:
        return False
    token = 1
    for index in range(start, stop):
        token = 256 * token + _read_byte(data, index)
    for null_token in null_tokens:  # noqa: SIM110
        if token == null_token:
            return True
    return False


@jit
def parse_cells(
    content: ByteArray,
    delimiter: int,
    decimal: int,
    null_tokens: IntArray,
    slots: IntArray,
    numbers: FloatArray,
    text_bounds: NDArray[np.int32],
) -> bool:
    """Parse one row per line of `content`, which ends with a line feed. Return whether all match.

    Parameters
    ----------
    null_tokens : array
        The missing-value words, each as the big-endian integer of a 1 byte and its own bytes.
    slots : array of shape (column_count,)
        Each column's index in `numbers` and then `text_bounds`, or -1 to skip the column.
    numbers : array of shape (numeric_count, line_count)
        Receives the values, with NaN for missing ones.
    text_bounds : array of shape (text_count, line_count, 2)
        Receives the start and stop offsets of the cells.
    """
    data: Text = np.intp(content.ctypes.data), len(content)  # type: ignore[assignment]
    index, numeric_count = 0, len(numbers)
    for row in range(numbers.shape[1]):
        if _read_byte(data, index) in (LINE_FEED, CARRIAGE_RETURN):
            return False
        for column in range(len(slots)):
            slot = slots[column]
            is_quoted = _read_byte(data, index) == QUOTE
            start, terminator = index + is_quoted, QUOTE if is_quoted else delimiter
            if 0 <= slot < numeric_count:
                index, value = _read_number(data, start, decimal)
                if np.isnan(value):
                    index = _find_cell_end(data, start, terminator)
                    if not _is_null_token(data, start, index, null_tokens):
                        return False
                numbers[np.uint64(slot), row] = value
            else:
                index = _find_cell_end(data, start, terminator)
                if slot >= 0:
                    text_bounds[slot - numeric_count, row, 0] = start
                    text_bounds[slot - numeric_count, row, 1] = index
            if is_quoted:
                if _read_byte(data, index) != QUOTE:
                    return False
                index += 1
            is_last = column == len(slots) - 1
            if is_last and _read_byte(data, index) == CARRIAGE_RETURN:
                index += 1
            if _read_byte(data, index) != (LINE_FEED if is_last else delimiter):
                return False
            index += 1
    return True


@jit
def gather_text(
    data: ByteArray, bounds: NDArray[np.int32], offsets: NDArray[np.int32], output: ByteArray
) -> None:
    """Copy the cells at `bounds` to `output`, and store the Arrow `offsets` of their ends."""
    size = 0
    for row in range(len(bounds)):
        for index in range(bounds[row, 0], bounds[row, 1]):
            output[np.uint64(size)] = data[np.uint64(index)]
            size += 1
        offsets[row + 1] = size
