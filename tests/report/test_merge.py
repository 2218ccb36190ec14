import numpy as np

from meanwise._errors import Note, Parameter
from meanwise._report.merge import merge_reports
from meanwise._report.report import Report, build_label_columns
from meanwise._report.sections import Section, ValueColumn


def build_report(column, estimate, *, is_ranked=False, **fields):
    keys, values = {"group": [("a", 1), ("b", 2)], "column": [column] * 2}, np.array(estimate)
    columns = [*build_label_columns(keys), ValueColumn("estimate", values, [1.0, 1.0])]
    section = Section(columns, sort_by=(-values,) * is_ranked)
    return [column], Report(
        title="", keys=keys, table={"estimate": values}, sections=(section,), **fields
    )


def get_displayed_estimates(report):
    return report.to_document(None).tables[0].columns[-1].cells


def test_merged_rows_follow_groups_and_then_requested_columns():
    reports = [build_report("y", [2.0, 4.0]), build_report("x", [1.0, 3.0])]

    merged = merge_reports(reports, ["x", "y"], "")

    assert merged.table["estimate"].tolist() == [1, 2, 3, 4]
    assert merged.keys["group"].tolist() == [("a", 1), ("a", 1), ("b", 2), ("b", 2)]
    assert get_displayed_estimates(merged) == ["1.0", "2.0", "3.0", "4.0"]


def test_merged_league_tables_are_sorted_separately():
    reports = [
        build_report("x", [1.0, 3.0], is_ranked=True),
        build_report("y", [2.0, 4.0], is_ranked=True),
    ]

    merged = merge_reports(reports, ["x", "y"], "")

    assert get_displayed_estimates(merged) == ["3.0", "1.0", "4.0", "2.0"]


def test_merge_prefixes_unshared_notes_and_keeps_their_parameters():
    note = Note("hint", "Pass ", Parameter("se"), ".")
    reports = [
        build_report("x", [1.0, 3.0], notes=("Shared.",), outlier_rows=[7, 2], facts={"n": 1}),
        build_report("y", [2.0, 4.0], notes=("Shared.", note), outlier_rows=[2], facts={"n": 2}),
    ]

    merged = merge_reports(reports, ["x", "y"], "")

    document = merged.to_document(0, lambda reference: f"--{reference.name}")
    assert document.notes == ["Shared.", "y: Pass --se."]
    assert (merged.outlier_rows.tolist(), merged.facts) == ([2, 7], {})
