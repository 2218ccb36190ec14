"""Group labels of any type as integer codes."""

__lazy_modules__ = ["pyarrow", "pyarrow.compute"]

import sys
from collections.abc import Hashable, Sequence
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meanwise._data.arrays import is_null
from meanwise._data.blocks import Factorized
from meanwise._data.host import from_device, is_device_type
from meanwise._errors import InputError, InputTypeError, Parameter
from meanwise._typing import BoolArray, IndexArray, LabelArray, RealArray

if TYPE_CHECKING:
    import polars as pl

# Below this many rows, sorting the labels costs less than importing Arrow's hash table.
MIN_HASHED_ROWS = 20_000
# Up to this many labels, such as the arms of an experiment, comparing is faster than hashing.
MAX_COMPARED_LABELS = 4


def factorize_labels(by: Any) -> Factorized:
    """Factorize a list, array, or pandas, polars or Arrow column. None, NaN and null are missing.

    >>> factorize_labels(["b", None, "a", "b"])
    Factorized(codes=array([ 1, -1,  0,  1]), labels=array(['a', 'b'], dtype=object))
    """
    if isinstance(by, Factorized):
        return by
    library = type(by).__module__.partition(".")[0]
    if len(shape := getattr(by, "shape", (0,))) != 1:
        raise InputError(
            Parameter("by"),
            f" must have one label per row, but its shape is {tuple(shape)}. To group by several "
            "columns, pass a list of them.",
        )
    if library == "pandas" and by.dtype.name.startswith("dictionary"):  # pandas cannot sort these.
        return _factorize_arrow(getattr(by, "array", by).__arrow_array__())
    if library == "pandas" and not (isinstance(by.dtype, np.dtype) and by.dtype.kind in "iubf"):
        codes, labels = sys.modules["pandas"].factorize(by)
        if by.dtype == "category":
            return _reorder_labels(codes, np.asarray(labels), np.argsort(labels.codes))
        if by.dtype == object or by.dtype.kind == "f":
            return _sort_labels(codes, np.asarray(labels))
        return _reorder_labels(codes, np.asarray(labels), labels.argsort())
    if library == "polars" and (factorized := _factorize_few_strings(by)):
        return factorized
    if library in ("polars", "pyarrow"):
        try:
            return _factorize_arrow(by.to_arrow() if library == "polars" else by)
        except (NotImplementedError, ValueError):  # Arrow lacks this type, or cannot hash it.
            values = by.to_list() if library == "polars" else by.to_pylist()
            return _factorize_objects([tuple(v.values()) if type(v) is dict else v for v in values])
    if not hasattr(by, "shape"):
        return _factorize_objects(by)
    factorized = _factorize_array(np.asarray(from_device(by)))
    if np.ma.is_masked(by):
        return Factorized(np.where(by.mask, -1, factorized.codes), factorized.labels)
    return factorized


def combine_columns(columns: Sequence[Factorized]) -> Factorized:
    """Return one label per row: the tuple of its labels in `columns`, or none if any is missing."""
    if len(columns) == 1:
        return columns[0]
    combined = np.zeros(len(columns[0].codes), np.intp)
    tuples: list[tuple[Hashable, ...]] = [()]
    for codes, labels in columns:
        is_labeled, values = (combined >= 0) & (codes >= 0), to_python_labels(labels)
        pair_codes, pairs = _factorize_array((combined * len(values) + codes)[is_labeled])
        combined[~is_labeled], combined[is_labeled] = -1, pair_codes
        tuples = [(*tuples[k // len(values)], values[k % len(values)]) for k in pairs.tolist()]
    return Factorized(combined, to_object_array(tuples))


def merge_label_sets(label_sets: Sequence[LabelArray]) -> tuple[LabelArray, list[IndexArray]]:
    """Return the union of the labels of several blocks, and each block's indices into it."""
    first = label_sets[0]
    if all(labels is first or np.array_equal(labels, first) for labels in label_sets[1:]):
        return first, [np.arange(len(first))] * len(label_sets)
    present = [labels for labels in label_sets if len(labels)]
    if len({labels.dtype for labels in present}) > 1:
        present = [to_object_array(to_python_labels(labels)) for labels in present]
    codes, union = _factorize_array(np.concatenate(present))
    return union, np.split(codes, np.cumsum([len(labels) for labels in label_sets[:-1]]))


def to_python_labels(labels: LabelArray) -> list[Any]:
    """Return `labels` as Python values. Nanosecond times stay NumPy scalars, not integers."""
    values = labels.tolist()
    return list(labels) if labels.dtype.kind in "mM" and int in map(type, values[:1]) else values


def to_object_array(labels: Sequence[object]) -> LabelArray:
    """Return a 1-D array of `labels`, even if they are tuples."""
    return np.fromiter(labels, object, len(labels))


def parse_numeric_labels(labels: LabelArray) -> tuple[LabelArray, IndexArray]:
    """Return text `labels` as integers if that is lossless, and their numerical order.

    >>> parse_numeric_labels(np.array(["10", "9"], dtype=object))
    (array([10,  9]), array([1, 0]))
    """
    try:
        numbers = labels.astype(float) if labels.dtype == object else None
    except (TypeError, ValueError):
        numbers = None
    if numbers is None:
        return labels, np.arange(len(labels))
    integers = np.where(abs(numbers) < 2**53, numbers, 0).astype(np.int64)
    is_lossless = list(map(str, integers.tolist())) == labels.tolist()
    return integers if is_lossless else labels, np.argsort(numbers, kind="stable")


def _factorize_array(values: LabelArray) -> Factorized:
    if values.dtype.kind in "OTV":
        return _factorize_objects(values.tolist())
    if not values.dtype.isnative:  # pandas has no Index of these, or of float16.
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    if values.dtype.kind in "iub" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= len(values) and high < 2**63 - 1:
            codes = values.astype(np.intp, copy=False)
            labels = np.arange(low, high + 1).astype(values.dtype)
            factorized = Factorized(codes - low if low else codes, labels)
            return factorized if high - low <= 1 else _drop_unused_labels(factorized)
    if len(values) < MIN_HASHED_ROWS:
        return _sort_labels(np.arange(len(values)), values)
    bits_type = {4: pa.uint32(), 8: pa.uint64()}.get(values.itemsize, pa.binary(values.itemsize))
    buffer = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    hashed = pa.Array.from_buffers(bits_type, len(values), [None, buffer]).dictionary_encode()
    labels = np.frombuffer(hashed.dictionary.buffers()[1], values.dtype, len(hashed.dictionary))
    return _sort_labels(np.from_dlpack(hashed.indices), labels)


def _factorize_few_strings(series: "pl.Series") -> Factorized | None:
    """Factorize a long string series by comparison, or return None if it has many labels."""
    if len(series) < MIN_HASHED_ROWS or str(series.dtype) != "String" or series.has_nulls():
        return None
    labels = series.gather_every(len(series) // 1000 | 1).unique().sort().to_list()
    if len(labels) > MAX_COMPARED_LABELS:
        return None
    ranks = np.zeros(len(series), np.int8)
    for rank, label in enumerate(labels, start=1):
        ranks += (series == label).to_numpy().view(np.int8) * np.int8(rank)
    if not ranks.all():  # The sample missed a label.
        return None
    return Factorized(np.subtract(ranks, 1, dtype=np.intp), to_object_array(labels))


def _factorize_arrow(column: "pa.Array | pa.ChunkedArray") -> Factorized:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_integer(column.type) and not column.null_count:
        return _factorize_array(np.from_dlpack(column))
    hashed = column.dictionary_encode()
    indices, dictionary = hashed.indices, hashed.dictionary
    codes: RealArray = np.from_dlpack(
        indices.cast(pa.int64()).fill_null(-1) if indices.null_count else indices
    )
    is_text = dictionary.type in (pa.string(), pa.large_string())
    if is_text and not pa.types.is_dictionary(column.type):
        labels = to_object_array(dictionary.to_pylist())
        return _reorder_labels(codes, labels, np.from_dlpack(pc.sort_indices(dictionary)))
    # A stored dictionary may repeat a value, and Arrow hashes 0.0 and -0.0 apart.
    if is_text and not hashed.type.ordered:
        entries = _factorize_arrow(dictionary)
    else:
        values = dictionary.to_pylist()
        if getattr(dictionary.type, "tz", None):
            values = [time and _fix_ambiguous_offset(time) for time in values]
        entries = Factorized(*_deduplicate_objects(values))
        if hashed.type.ordered:
            entries = _reorder_labels(*entries, np.flatnonzero(~_find_missing(entries.labels)))
        else:
            entries = _sort_labels(*entries)
    factorized = Factorized(np.append(entries.codes, -1)[codes], entries.labels)
    return _drop_unused_labels(factorized) if pa.types.is_dictionary(column.type) else factorized


def _fix_ambiguous_offset(time: datetime) -> datetime:
    """Give a fixed offset to a local time that occurs twice, as Python finds both equal."""
    offset = time.utcoffset()
    if offset is None or time.replace(fold=1 - time.fold).utcoffset() == offset:
        return time
    return time.astimezone(timezone(offset))


def _factorize_objects(values: Any) -> Factorized:
    try:
        values = values if isinstance(values, list) else list(values)
        if values and is_device_type(type(values[0])):  # Tensors hash by identity.
            values = [label.tolist() if hasattr(label, "tolist") else label for label in values]
        if (strings := _convert_distinct_strings(values)) is not None:
            return _factorize_arrow(strings)
        codes, labels = _deduplicate_objects(values)
    except TypeError as error:
        raise InputTypeError(
            Parameter("by"),
            f" must be a column name or one hashable label per row ({error}). To group by several "
            "columns, pass a list of them.",
        ) from None
    return _sort_labels(codes, labels)


def _deduplicate_objects(values: list[Hashable]) -> tuple[IndexArray, LabelArray]:
    """Return the codes of `values`, and the distinct values in order of first appearance."""
    indices = {label: index for index, label in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(indices.__getitem__, values), np.intp, len(values))
    return codes, to_object_array(list(indices))


def _convert_distinct_strings(values: list[Hashable]) -> "pa.Array | None":
    """Return many distinct strings as an Arrow array, which sorts faster; else None."""
    if len(values) < MIN_HASHED_ROWS or len(set(values[:1000])) < 500:
        return None
    if not set(map(type, values)) <= {str, type(None)}:
        return None
    try:
        return pa.array(values, pa.large_string())
    except UnicodeEncodeError:  # A lone surrogate.
        return None


def _drop_unused_labels(factorized: Factorized) -> Factorized:
    is_used = np.zeros(len(factorized.labels) + 1, bool)
    # A short prefix of shuffled rows usually has every label.
    for codes in np.split(factorized.codes, [32 * len(is_used)]):
        is_used[codes] = True
        if is_used[:-1].all():
            return factorized
    return _reorder_labels(*factorized, np.flatnonzero(is_used[:-1]))


def _find_missing(labels: LabelArray) -> BoolArray:
    if labels.dtype != object:
        return labels != labels
    return np.fromiter(map(_is_missing_label, labels), bool, len(labels))


def _is_missing_label(label: object) -> bool:
    if isinstance(label, tuple):
        return any(map(_is_missing_label, label))
    return is_null(label) or label != label


def _sort_labels(codes: RealArray, labels: LabelArray) -> Factorized:
    """Sort `labels` and drop the missing ones. Unless they are objects, they may repeat."""
    present = np.flatnonzero(~_find_missing(labels))
    if labels.dtype != object:
        new_codes = np.full(len(labels) + 1, -1)
        distinct, new_codes[present] = np.unique(labels[present], return_inverse=True)
        return Factorized(new_codes[codes], _normalize_zeros(distinct))
    values = labels.tolist()
    try:
        order = sorted(present.tolist(), key=values.__getitem__)
    except TypeError:  # Labels of different types cannot be compared.
        order = sorted(present.tolist(), key=lambda index: repr(values[index]))
    new_codes, ordered = _reorder_labels(codes, labels, np.array(order, dtype=np.intp))
    label_types = set(map(type, ordered))
    if len(label_types) == 1 and issubclass(label_types.pop(), int | float | np.number | np.bool_):
        typed = np.array(ordered.tolist())
        ordered = _normalize_zeros(typed) if typed.tolist() == ordered.tolist() else ordered
    return Factorized(new_codes, ordered)


def _normalize_zeros(labels: LabelArray) -> LabelArray:
    """Return `labels` with 0.0 in place of -0.0."""
    return labels + 0 if labels.dtype.kind == "f" else labels


def _reorder_labels(codes: RealArray, labels: LabelArray, order: RealArray) -> Factorized:
    """Keep ``labels[order]``. The rows of any other label get the code -1."""
    new_codes = np.full(len(labels) + 1, -1)  # Code -1 indexes the extra element.
    new_codes[order] = np.arange(len(order))
    return Factorized(new_codes[codes], labels[order])
