"""`--similar-labels`: labels that may be variants of one label, such as North and NORTH."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import InputError, Note, format_list, format_quoted
from meanwise._io.table import TableFile


def resolve_similar_labels(table: TableFile, names: Sequence[str], policy: str | None) -> list[str]:
    """Merge or reject the label variants in the columns `names`, in one pass. Return the notes."""
    if policy == "keep" or not names:
        return []
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    for batch in table.batches([], names):
        for name in names:
            labels, sizes = batch[name].drop_null().value_counts().flatten()
            counts[name].update(dict(zip(labels.to_pylist(), sizes.to_pylist(), strict=True)))
    notes: list[str] = []
    for name in names:
        labels_by_frequency = [label for label, _ in counts[name].most_common()]
        if policy is None:
            validate_distinct_labels(table, name, labels_by_frequency)
        elif variants := _find_variants(labels_by_frequency):
            table.set_label_mapping(name, variants)
            pairs = [
                f"{format_quoted(old)} as {format_quoted(new)}" for old, new in variants.items()
            ]
            notes.append(Note("labels_merged", f"In column {name}, read {format_list(pairs, 5)}."))
    return notes


def validate_distinct_labels(table: TableFile, name: str, labels: Iterable[object]) -> None:
    for variant, first in _find_variants([*dict.fromkeys(map(str, labels))]).items():
        raise InputError(
            f"Column {format_quoted(name)} of {table.name} has both {format_quoted(first)} and "
            f"{format_quoted(variant)}, which may be one label. Pass --similar-labels merge if "
            "they are, or --similar-labels keep."
        )


def _find_variants(labels: list[str]) -> dict[str, str]:
    """Map each label to an earlier one that differs only in case, width, spacing, `.` or `.0`."""
    keys = pc.utf8_lower(pc.utf8_normalize(pa.array(labels, pa.string()), "NFKC"))
    keys = pc.replace_substring_regex(keys, r"\s+", " ")
    keys = pc.replace_substring_regex(keys, r"\.0*$", "")
    if len(keys.unique()) == len(labels):
        return {}
    first_indices = pc.index_in(keys, keys).to_pylist()
    return {labels[i]: labels[first] for i, first in enumerate(first_indices) if first != i}
