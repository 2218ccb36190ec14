"""Every field of a report at full precision, as CSV and as JSON."""

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meanwise._report.escaping import escape_control_characters
from meanwise._report.report import Report
from meanwise._report.sections import Labels

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A spreadsheet that splits at semicolons or tabs ignores the quotes of a comma-separated field, so
# a cell may also start after either of those or after a line break. A signed number is no formula.
_FORMULA_START = re.compile(
    r"^(?=\t)|(?:^|(?<=[;\t\n]))(?=[\s\"]*[=+@-])(?![-+][0-9]*\.?[0-9]+(?:[;\t\n]|\Z))"
)


def rename_conflicting_keys(report: Report) -> Report:
    """Add `_label` to each key whose name the output needs, such as `n` or `estimate`."""
    reserved_names = {
        "title",
        "columns",
        "notes",
        "outlier_locations",
        *report.facts,
        *report.table,
    }
    keys = {}
    for name, labels in report.keys.items():
        new_name = name
        while new_name in reserved_names or (new_name != name and new_name in report.keys):
            new_name += "_label"
        keys[new_name] = labels
    return replace(report, keys=keys)


def render_csv(report: Report) -> str:
    """Return `keys` and `table` as CSV. NaN is an empty field."""
    columns = {**report.keys, **report.table}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_to_csv_field, columns))
    writer.writerows(zip(*map(_to_csv_fields, columns.values()), strict=True))
    return text.getvalue()


def render_json(report: Report, notes: Sequence[str]) -> str:
    """Return one key per fact and one list per column. NaN and infinity are null."""
    keys = {"columns" if name == "column" else name: labels for name, labels in report.keys.items()}
    content = {"title": report.title, **report.facts, **keys, **report.table, "notes": notes}
    if report.format_row_locations is not None:
        indices = np.asarray(report.outlier_rows).tolist()
        content["outlier_locations"] = report.format_row_locations(indices)
    lines = [
        f"  {json.dumps(str(name))}: {json.dumps(_to_json_value(value), default=str)}"
        for name, value in content.items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _to_csv_fields(values: Labels) -> list[object]:
    if not isinstance(values, np.ndarray):
        return list(map(_to_csv_field, values))
    if values.dtype.kind in "if" and not np.isnan(values).any():
        return values.tolist()
    return list(map(_to_csv_field, values.tolist()))


def _to_csv_field(value: object) -> object:
    if not isinstance(value, str):
        return value if value == value else None
    text = _CONTROL_CHARACTER.sub(lambda match: escape_control_characters(match[0]), value)
    # A leading apostrophe makes a spreadsheet read the cell as text.
    return _FORMULA_START.sub("'", text)


def _to_json_value(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, np.generic | np.ndarray):
        return _to_json_value(value.tolist())
    if isinstance(value, list | tuple | range):
        return list(map(_to_json_value, value))
    if isinstance(value, dict):
        return {str(name): _to_json_value(item) for name, item in value.items()}
    return value
