"""Number formats, and the conversion of a column of text to float64."""

import re
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import MessagePart, Option
from meanwise._io.numbers.units import find_unit

MISSING_WORDS = (
    *("", "NA", "N/A", "N.A.", "#N/A", "#NA", "<NA>", "NaN", "-NaN", "NULL", "(null)", "None"),
    *("nil", "missing", "#NV", "k.A.", "\\N", "?", ".", "..", "-", "--", "\u2013", "\u2014"),
    *("#N/D", "#N/B", ":"),
)
MISSING = frozenset(word.lower() for word in MISSING_WORDS)
NULL_VALUES = sorted({f(w) for w in MISSING_WORDS for f in (str, str.lower, str.upper)})
SPACES = " \u00a0\u2009\u202f"
APOSTROPHES = "'\u2019"
MINUS_SIGNS = "\u2212\u2013"
TRUE = "true|wahr|vrai|verdadero|verdadeiro|vero|waar|prawda"
FALSE = "false|falsch|faux|falso|onwaar|fa\u0142sz"
YES, NO = "(?i:yes|y|ja|oui|s\u00ed)|t", "(?i:no|n|nein|non)|f"
THOUSANDS_SEPARATORS = {".": ",", ",": "."}
_DIGIT_MASK = str.maketrans("23456789", "11111111")


class NumberFormat(NamedTuple):
    """The format of the numbers in one column.

    Attributes
    ----------
    decimal : str or None
        The decimal separator, or None if the sample does not determine it.
    unit : str
        A currency, ``"%"`` or the empty string.
    is_plain : bool
        The cells have no unit and no thousands separator, so Arrow can parse them.
    is_accounting : bool
        A dash that is padded to align with the decimals means zero.
    is_yes_no : bool
        The cells are yes and no, which mean 1 and 0.
    """

    decimal: str | None
    unit: str = ""
    is_plain: bool = False
    is_accounting: bool = False
    is_yes_no: bool = False


class CellPattern(NamedTuple):
    """The formats that one cell is consistent with.

    `decimals` holds each decimal separator under which the cell is a number. `ambiguous` is the
    separator in a cell such as ``1.340``, whose value depends on that choice.
    """

    decimals: str
    unit: str = ""
    is_plain: bool = False
    ambiguous: str = ""


class InvalidCellError(Exception):
    """The cell at `index` does not match the column's format, or has two possible values."""

    def __init__(self, index: int, *, is_ambiguous: bool = False) -> None:
        self.index, self.is_ambiguous = index, is_ambiguous


@lru_cache
def build_number_regex(decimal: str, unit: str) -> str:
    """Return a regex for a whole cell, in syntax that Python and Arrow's RE2 both accept."""
    point, group = re.escape(decimal), re.escape(THOUSANDS_SEPARATORS[decimal])
    grouped = [f"(?:{s}[0-9]{{3}})+" for s in (group, f"[{SPACES}]", f"[{APOSTROPHES}]")]
    indian_grouping = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    integer = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{'|'.join(grouped)}){indian_grouping})"
    body = f"(?:{integer}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    sign, space, symbol = f"[-+{MINUS_SIGNS}]", f"[{SPACES}]*", re.escape(unit)
    # A dash that replaces the cents, as in `12,-` and `12.--`, is not a minus sign.
    body = f"(?:{body}|{integer}{point}[-{MINUS_SIGNS}]{{1,2}})"
    unitless = [f"{sign}?{body}", f"\\({body}\\)", f"{body}-"]
    infinite = "[-+]?(?i:inf|infinity)"
    if not unit:
        return f"^(?:{'|'.join(unitless)}|{infinite}|(?i:{TRUE}|{FALSE}))$"
    signed = f"(?:{'|'.join(unitless)}|-)"
    amount = f"(?:{symbol}{space}{body}|{body}{space}{symbol})"
    forms = [f"{symbol}{space}{signed}", f"{signed}{space}{symbol}", "0"]
    forms += [f"{sign}{space}{amount}", f"\\({amount}\\)", f"{amount}-"]
    # In a column with 12%, a cell 15 could mean 15 or 0.15, so it does not match.
    return f"^(?:{'|'.join(forms if unit == '%' else [*forms, *unitless, infinite])})$"


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def mask_digits(text: str) -> str:
    """Replace each digit except leading zeros with 1, which leaves few distinct cells."""
    return re.sub("(?<=[0-9])0", "1", text).translate(_DIGIT_MASK)


def classify_cell(cell: str) -> CellPattern:
    return _classify_masked_cell(mask_digits(cell.strip()))


@lru_cache(maxsize=4096)
def _classify_masked_cell(cell: str) -> CellPattern:
    unit = find_unit(cell)
    decimals = "".join(
        decimal for decimal in ".," if re.match(build_number_regex(decimal, unit), cell)
    )
    ambiguous = "".join(set(decimals) & set(cell.replace(unit, ""))) if len(decimals) == 2 else ""
    is_plain = re.fullmatch("[-+]?[01]*[.,]?[01]*([eE][-+]?[01]+)?", cell) is not None
    return CellPattern(decimals, unit, is_plain, ambiguous)


def is_number(cell: str) -> bool:
    return bool(classify_cell(cell).decimals)


def parse_numbers(cells: pa.Array, number_format: NumberFormat) -> pa.Array:
    """Convert `cells` to float64, with null for missing values, or raise `InvalidCellError`."""
    if number_format.is_accounting:
        cells = pc.replace_substring_regex(cells, "^ *-   +$", "0")
    cells = pc.utf8_trim_whitespace(cells)
    if number_format.is_yes_no:
        cells = _replace_booleans(cells, YES, NO)
    missing = pc.is_in(pc.ascii_lower(cells), _get_missing_words())
    if missing.true_count:
        cells = pc.if_else(missing, None, cells)
    if number_format.decimal:
        return _parse_with_decimal(cells, number_format.decimal, number_format.unit)
    results, error_indices = [], []
    for decimal in ".,":
        try:
            results.append(_parse_with_decimal(cells, decimal, number_format.unit))
        except InvalidCellError as error:
            error_indices.append(error.index)
    if not results:
        raise InvalidCellError(max(error_indices))
    differs = pc.not_equal(results[0], results[-1])
    if differs.true_count:
        raise InvalidCellError(pc.index(differs, True).as_py(), is_ambiguous=True)
    return results[0]


@lru_cache(maxsize=1)
def _get_missing_words() -> pa.Array:
    return pa.array(sorted(MISSING), pa.string())


def _replace_booleans(cells: pa.Array, one: str, zero: str) -> pa.Array:
    cells = pc.replace_substring_regex(cells, f"^({one})$", "1")
    return pc.replace_substring_regex(cells, f"^({zero})$", "0")


def _parse_with_decimal(cells: pa.Array, decimal: str, unit: str) -> pa.Array:
    content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()

    def replace_text(cells: pa.Array, old: str, new: str) -> pa.Array:
        return pc.replace_substring(cells, old, new) if old.encode() in content else cells

    if not unit and re.fullmatch(f"[-+0-9eE{decimal}]*".encode(), content):
        try:
            return pc.cast(replace_text(cells, ",", "."), pa.float64())
        except pa.ArrowInvalid:
            pass
    valid = pc.match_substring_regex(cells, build_number_regex(decimal, unit))
    if valid.false_count:
        raise InvalidCellError(pc.index(valid, False).as_py())
    for symbol in filter(None, [unit, THOUSANDS_SEPARATORS[decimal], *SPACES, *APOSTROPHES, ")"]):
        cells = replace_text(cells, symbol, "")
    for minus in [*MINUS_SIGNS, "("]:
        cells = replace_text(cells, minus, "-")
    if decimal == ",":
        cells = replace_text(cells, ",", ".")
    if pc.ends_with(cells, "-").true_count:
        cells = pc.replace_substring_regex(cells, r"\.-+$", "")
        cells = pc.replace_substring_regex(cells, "^(.*)-$", r"-0\1")
    if not unit and re.search(b"[aArR]", content):
        cells = _replace_booleans(cells, f"(?i:{TRUE})", f"(?i:{FALSE})")
    numbers = pc.cast(cells, pa.float64())
    return pc.divide(numbers, 100.0) if unit == "%" else numbers


def describe_invalid_cell(
    cell: str, number_format: NumberFormat, *, is_ambiguous: bool, skip_rows: int | None = None
) -> tuple[MessagePart, ...]:
    """Return the cause and remedy for `cell`. Pass `skip_rows` if its row may be the header."""
    if is_ambiguous:
        return (
            "and no cell shows whether that separator is for decimals or thousands. Pass ",
            *(Option("decimal", "."), " or ", Option("decimal", ","), "."),
        )
    pattern, decimal = classify_cell(cell), number_format.decimal
    if decimal and pattern.decimals == THOUSANDS_SEPARATORS[decimal]:
        return (
            f"whose decimal separator is {decimal!r}. Correct the cell, or pass ",
            *(Option("decimal", pattern.decimals), " if the whole file has that format."),
        )
    if pattern.decimals:
        unit = number_format.unit or "no unit"
        return (f"whose other numbers are in {unit}. Correct the cell.",)
    parts: tuple[MessagePart, ...] = (
        "which is not a number. Correct or empty the cell, or choose other columns with ",
        *(Option("columns"), "."),
    )
    if skip_rows is not None:
        parts += (" If that row holds units, delete it; if it is the header, pass ",)
        parts += (Option("skip_rows", skip_rows), ".")
    return parts
