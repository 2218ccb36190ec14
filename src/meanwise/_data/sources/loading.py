"""Loading of a file's rows into memory, for the statistics that need random access to them."""

from operator import add

import numpy as np

from meanwise._data.blocks import Block, Factorized
from meanwise._data.factorize import merge_label_sets
from meanwise._data.host import to_host
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.file import FileSource
from meanwise._data.sources.memory import MemorySource
from meanwise._errors import InputError, Option

MAX_LOADED_VALUES = 2**28


def load_source(source: RowSource, option: Option) -> MemorySource:
    """Return `source` in memory, or raise an error that says that `option` requires that."""
    if isinstance(source, MemorySource):
        return source
    if not isinstance(source, FileSource):
        raise InputError(
            option,
            f" needs the rows in memory, but {source.name} is a Dask collection. Call its "
            "compute() first, or drop that option.",
        )
    value_counts = []

    def list_block(block: Block) -> list[Block]:
        value_counts.append(block.values.shape[0] * block.values.shape[1])
        if sum(value_counts) > MAX_LOADED_VALUES:
            raise InputError(
                option,
                f" loads the rows into memory, and {source.table.name} has more than the limit of "
                f"{MAX_LOADED_VALUES:,} values. Select fewer columns, or drop that option.",
            )
        return [block._replace(values=to_host(block.values))]

    blocks = source.map_reduce(list_block, add)
    values, weights, group_labels, responses, _ = zip(*blocks, strict=True)
    block = Block(
        np.concatenate(values),
        None if weights[0] is None else np.concatenate(weights),
        tuple(
            _concatenate_labels(source, column, parts)
            for column, parts in enumerate(zip(*group_labels, strict=True))
        ),
        None if responses[0] is None else np.concatenate(responses),
    )
    return MemorySource(block, source.labels, source.name, locate_row=source.format_row_location)


def _concatenate_labels(
    source: RowSource, column: int, parts: tuple[Factorized, ...]
) -> Factorized:
    labels, indices = merge_label_sets([part.labels for part in parts])
    labels, order = source.sort_group_labels(column, labels)
    ranks = np.argsort(order)
    codes = [
        np.append(ranks[part_indices], -1)[part.codes]
        for part, part_indices in zip(parts, indices, strict=True)
    ]
    return Factorized(np.concatenate(codes), labels[order])
