"""The kernel that counts runs of values in logarithmic bins.

Runs are binned one after another, so one small table serves them all and stays in the CPU cache.
A bin gets a slot in that table when it first occurs.
"""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import Pointer, to_pointer
from meanwise._typing import FloatArray, IndexArray

# Equal to `_groups.sketch.BIN_SHIFT`, which a kernel module may not import.
BIN_SHIFT = 49
BIN_COUNT = 2 ** (64 - BIN_SHIFT)
BIN_MASK = BIN_COUNT - 1
# The count, the sums of the values and of the inverse weights, the minimum and the maximum.
FIELD_COUNT = 5
# A table for every bin, the offset of each bin's slot, and the bins that have slots.
SCRATCH_SIZE = (FIELD_COUNT + 1) * BIN_COUNT
PROBED_VALUES = 16

_INT32 = np.empty(0, np.int32)


@jit_inline
def _to_rank(bin_index: int) -> int:
    """Convert a bin to its rank in the order of the values, or back. Negative bins descend."""
    return bin_index if 0 <= bin_index < BIN_COUNT // 2 else BIN_COUNT // 2 - 1 - bin_index


@jit_inline
def _clear_bin(table: Pointer, offset: int) -> None:
    table[offset] = table[offset + 1] = table[offset + 2] = 0.0
    table[offset + 3], table[offset + 4] = np.inf, -np.inf


@jit_inline
def _remove_zeros(bits: Pointer, start: int, stop: int) -> int:
    """If the run starts with many zeros, remove all but one of them. Return its new end.

    Each update of one bin would wait for the previous one.
    """
    zero_count = 0
    for index in range(start, min(start + PROBED_VALUES, stop)):
        zero_count += bits[index] == 0
    if 2 * zero_count < PROBED_VALUES:
        return stop
    end = start
    for index in range(start, stop):
        bits[end] = value = bits[index]
        end += value != 0
    bits[end] = 0
    return end + 1


@jit_inline
def _add_slot(
    bin_index: int, slot_count: int, table: Pointer, offsets: Pointer, ranks: Pointer
) -> int:
    """Give `bin_index` the next slot, keep `ranks` sorted, and return the number of slots."""
    offsets[bin_index], rank, k = FIELD_COUNT * slot_count, _to_rank(bin_index), slot_count
    _clear_bin(table, FIELD_COUNT * slot_count)
    while k > 0 and ranks[k - 1] > rank:
        ranks[k] = ranks[k - 1]
        k -= 1
    ranks[k] = rank
    return slot_count + 1


@jit
def bin_runs(
    values: FloatArray,
    inverse_weights: FloatArray,
    edges: IndexArray,
    first: int,
    previous: FloatArray,
    scratch: FloatArray,
    entries: FloatArray,
) -> tuple[int, int]:
    """Bin the runs of `values` between `edges`, while `entries` has room for `BIN_COUNT` more.

    Each occupied bin of the run g becomes a column of `entries`: ``first + g``, and its fields.
    The bins start from the `previous` entries. Return the numbers of runs and of entries.
    `inverse_weights` may be empty, and `values` is overwritten.
    """
    table = to_pointer(scratch.ctypes.data, scratch)
    offsets = to_pointer(scratch.ctypes.data + 8 * FIELD_COUNT * BIN_COUNT, _INT32)
    ranks = to_pointer(scratch.ctypes.data + (8 * FIELD_COUNT + 4) * BIN_COUNT, _INT32)
    floats, bits = to_pointer(values.ctypes.data, values), to_pointer(values.ctypes.data, edges)
    for bin_index in range(BIN_COUNT):
        offsets[bin_index] = -1
    slot_count = entry_count = seed = 0
    for run in range(len(edges) - 1):
        if entry_count + BIN_COUNT > entries.shape[1]:
            return run, entry_count
        while seed < previous.shape[1] and previous[0, seed] <= first + run:
            if previous[0, seed] == first + run:
                bin_index = np.float64(previous[4, seed]).view(np.int64) >> BIN_SHIFT & BIN_MASK
                if offsets[bin_index] < 0:
                    slot_count = _add_slot(bin_index, slot_count, table, offsets, ranks)
                for field in range(FIELD_COUNT):
                    table[offsets[bin_index] + field] = previous[1 + field, seed]
            seed += 1
        start, stop = edges[run], edges[run + 1]
        stop = stop if len(inverse_weights) else _remove_zeros(bits, start, stop)
        while start < stop:
            bin_index = -1
            for index in range(start, stop):
                x, offset = floats[index], int(offsets[bits[index] >> BIN_SHIFT & BIN_MASK])
                if offset < 0:
                    start, bin_index = index, bits[index] >> BIN_SHIFT & BIN_MASK
                    break
                low, high = table[offset + 3], table[offset + 4]
                table[offset] += 1
                table[offset + 1] += x
                if len(inverse_weights):
                    table[offset + 2] += inverse_weights[np.uintp(index)]
                table[offset + 3] = low if low < x else x
                table[offset + 4] = high if high > x else x
            if bin_index < 0:
                break
            slot_count = _add_slot(bin_index, slot_count, table, offsets, ranks)
        if stop < edges[run + 1]:
            table[offsets[0]] += edges[run + 1] - stop
        for k in range(slot_count):
            offset = int(offsets[_to_rank(int(ranks[k]))])
            if table[offset]:
                entries[0, np.uintp(entry_count)] = first + run
                for field in range(FIELD_COUNT):
                    entries[1 + field, np.uintp(entry_count)] = table[offset + field]
                _clear_bin(table, offset)
                entry_count += 1
    return len(edges) - 1, entry_count
