"""Merging the reports on several sets of columns into one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import reduce

import numpy as np

from meanwise._errors import Note, format_list
from meanwise._report.plotting.axes import MAX_PANELS
from meanwise._report.plotting.rendering import Figure
from meanwise._report.report import Report
from meanwise._report.sections import Column, Labels, Section
from meanwise._typing import IndexArray, LabelArray

# Notes that apply to only some column sets are listed for at most this many sets.
MAX_ANNOTATED_REPORTS = 5

type NamedReport = tuple[Sequence[str], Report]


def merge_reports(reports: Sequence[NamedReport], columns: Sequence[str], title: str) -> Report:
    """Merge `reports`, each paired with the names of its columns, in the order of `columns`.

    The result has the facts that all reports share. Sections with the same title and headers are
    concatenated. A sentence that not all reports share is prefixed with the names of its columns.
    `outlier_rows` must be indices into the same rows in every report.
    """
    first = reports[0][1]
    if len(reports) == 1:
        return first
    parts = [report for _, report in reports]
    keys = _concatenate_tables([report.keys for report in parts], object)
    table = _concatenate_tables([report.table for report in parts], None)
    order = _compute_row_order(keys, columns)
    return replace(
        first,
        title=title,
        keys={name: labels[order] for name, labels in keys.items()},
        table={name: values[order] for name, values in table.items()},
        facts={
            name: value
            for name, value in first.facts.items()
            if all(name in report.facts and report.facts[name] == value for report in parts)
        },
        summary=_merge_sentences(reports, "summary"),
        sections=_merge_sections(parts, order),
        warnings=_merge_sentences(reports, "warnings", len(reports)),
        outlier_rows=reduce(np.union1d, (np.asarray(part.outlier_rows, np.intp) for part in parts)),
        notes=_merge_sentences(reports, "notes"),
        method=_merge_sentences(reports, "method"),
        assumptions=_merge_sentences(reports, "assumptions"),
        figures=_merge_figures(reports),
    )


def _concatenate_tables(
    tables: Sequence[Mapping[str, Labels]], dtype: type | None
) -> dict[str, LabelArray]:
    """A column that only some tables have is NaN in the rows of the others."""
    row_counts = [len(next(iter(table.values()), ())) for table in tables]
    return {
        name: _concatenate_values(
            (
                table.get(name, np.full(row_count, np.nan))
                for table, row_count in zip(tables, row_counts, strict=True)
            ),
            dtype,
        )
        for name in dict.fromkeys(name for table in tables for name in table)
    }


def _concatenate_values(parts: Iterable[Labels], dtype: type | None) -> LabelArray:
    # fromiter keeps a tuple as one label.
    return np.concatenate(
        [np.fromiter(part, dtype) if dtype else np.asarray(part) for part in parts]
    )


def _compute_row_order(keys: Mapping[str, LabelArray], columns: Sequence[str]) -> IndexArray:
    """Sort by each key in order of first appearance, and the key `column` by `columns`."""
    ranks = []
    for name, labels in keys.items():
        ordered_labels = dict.fromkeys([*columns, *labels] if name == "column" else labels)
        rank_by_label = {label: rank for rank, label in enumerate(ordered_labels)}
        ranks.append([rank_by_label[label] for label in labels])
    return np.lexsort(ranks[::-1])


def _merge_sentences(
    reports: Sequence[NamedReport], field_name: str, limit: int = MAX_ANNOTATED_REPORTS
) -> tuple[str, ...]:
    sentence_lists = [getattr(report, field_name) for _, report in reports]
    shared = [text for text in sentence_lists[0] if all(text in other for other in sentence_lists)]
    specific = [
        Note(getattr(text, "code", field_name), f"{format_list(names, 3)}: ", text)
        for (names, _), sentences in zip(reports[:limit], sentence_lists, strict=False)
        for text in sentences
        if text not in shared
    ]
    return (*shared, *specific)


def _merge_figures(reports: Sequence[NamedReport]) -> tuple[Figure, ...]:
    suffix = f" (the first {MAX_PANELS} of {len(reports):,} column sets have charts)"
    return tuple(
        Figure(f"{format_list(names, 3)}: {caption}{suffix * (len(reports) > MAX_PANELS)}", draw)
        for names, report in reports[:MAX_PANELS]
        for caption, draw in report.figures
    )


def _merge_sections(reports: Sequence[Report], table_order: IndexArray) -> tuple[Section, ...]:
    matching_sections: dict[object, list[Section]] = {}
    for report in reports:
        for section in report.sections:
            layout = tuple((type(column), column.header) for column in section.columns)
            signature = section.title, layout, len(section.sort_by)
            matching_sections.setdefault(signature, []).append(section)
    return tuple(
        _concatenate_sections(sections, table_order) for sections in matching_sections.values()
    )


def _concatenate_sections(sections: Sequence[Section], table_order: IndexArray) -> Section:
    columns = zip(*(section.columns for section in sections), strict=True)
    sort_keys = zip(*(section.sort_by for section in sections), strict=True)
    sort_by = tuple(map(np.concatenate, sort_keys))
    row_counts = [section.row_count for section in sections]
    if sort_by:  # Values of different columns are not comparable, so each is sorted separately.
        sort_by = (np.repeat(np.arange(len(sections)), row_counts), *sort_by)
    elif sum(row_counts) == len(table_order):
        sort_by = (np.argsort(table_order),)
    return replace(sections[0], columns=list(map(_concatenate_columns, columns)), sort_by=sort_by)


def _concatenate_columns(columns: Sequence[Column]) -> Column:
    arrays = {
        field.name: _concatenate_values((getattr(part, field.name) for part in columns), object)
        for field in fields(columns[0])[1:]
        if not field.kw_only and getattr(columns[0], field.name) is not None
    }
    return replace(columns[0], **arrays)  # type: ignore[arg-type]
