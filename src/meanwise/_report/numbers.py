"""Rounding of numbers for display, in tables and in sentences."""

import math
import statistics
from collections.abc import Sequence

UNDEFINED = "n/a"
STDERR_DIGITS = 2
DEFAULT_DIGITS = 6
PERCENT_DIGITS = 3
MAX_DIGITS = 17  # Enough to identify any float64.
MIN_DISPLAYED_PVALUE = 1e-4
# Scientific notation is used below the first magnitude, and above the second unless the standard
# error calls for every integer digit.
MIN_FIXED_MAGNITUDE = 1e-4
MAX_FIXED_MAGNITUDE = 1e9


def format_estimate(
    value: float, stderr: float = math.nan, *, percent: bool = False, signed: bool = False
) -> str:
    """Return `value` rounded to the second significant digit of `stderr`.

    With `percent`, both arguments are fractions. With `signed`, a positive value has a plus sign.

    >>> format_estimate(12.3456, 0.21), format_estimate(0.0312, 0.011, percent=True, signed=True)
    ('12.35', '+3.1%')
    """
    return format_rounded(value, compute_decimals(stderr), percent=percent, signed=signed)


def format_interval(
    low: float,
    high: float,
    stderr: float | None = None,
    *,
    percent: bool = False,
    signed: bool = False,
) -> str:
    """Return ``[low, high]``. By default, `stderr` is a quarter of the width.

    >>> format_interval(11.934, 12.757)
    '[11.93, 12.76]'
    """
    decimals = compute_decimals(high / 4 - low / 4 if stderr is None else stderr)
    bounds = (format_rounded(end, decimals, percent=percent, signed=signed) for end in (low, high))
    return f"[{', '.join(bounds)}]"


def format_pvalue(pvalue: float) -> str:
    if math.isnan(pvalue):
        return UNDEFINED
    return f"<{MIN_DISPLAYED_PVALUE}" if pvalue < MIN_DISPLAYED_PVALUE else f"{pvalue:.4f}"


def format_level(confidence_level: float) -> str:
    """Return `confidence_level` in percent, such as ``95%``."""
    return f"{100 * confidence_level:.12g}%"


def compute_decimals(stderr: float) -> int | None:
    """Return the decimal places that show `STDERR_DIGITS` of `stderr`, if it is positive."""
    if not 0 < stderr < math.inf:
        return None
    return STDERR_DIGITS - 1 - math.floor(math.log10(stderr))


def compute_column_decimals(stderrs: Sequence[float]) -> list[int | None]:
    """Return the decimal places of each row. Rows within one place of the median use the median."""
    decimals = [compute_decimals(stderr) for stderr in stderrs]
    median = statistics.median_high([count for count in decimals if count is not None] or [0])
    return [
        median if count is not None and abs(count - median) <= 1 else count for count in decimals
    ]


def format_rounded(
    value: float,
    decimals: int | None,
    *,
    digits: int | None = None,
    percent: bool = False,
    signed: bool = False,
) -> str:
    """Return `value` with `decimals` places, or with `digits` significant digits if it is None."""
    value = 100 * float(value) if percent else float(value)
    sign = "+" if signed and value != 0 else ""
    if not math.isfinite(value):
        return UNDEFINED if math.isnan(value) else f"{value:{sign}}"
    if decimals is None:
        specification = _select_significant_format(
            value, digits or (PERCENT_DIGITS if percent else DEFAULT_DIGITS)
        )
    else:
        specification = _select_decimal_format(value, decimals - 2 * percent)
    # The sign of a value that rounds to zero is kept: it shows whether an interval excludes 0.
    return f"{value + 0.0:{sign}{specification}}{'%' * percent}"


def _select_significant_format(value: float, digits: int) -> str:
    return ".0f" if 10**digits - 1 <= abs(value) < 1e15 else f".{digits}g"


def _select_decimal_format(value: float, decimals: int) -> str:
    exponent = math.floor(math.log10(abs(value))) if value else -decimals
    digits = min(exponent + 1 + decimals, MAX_DIGITS)
    stderr_magnitude = 10.0 ** min(STDERR_DIGITS - 1 - decimals, 308)
    magnitude = max(abs(value), stderr_magnitude)
    is_large = magnitude >= MAX_FIXED_MAGNITUDE and (decimals < 0 or exponent >= MAX_DIGITS)
    if magnitude < MIN_FIXED_MAGNITUDE or is_large:
        return f".{max(digits - 1, 0)}e" if value else ".0f"
    return f".{max(min(decimals, MAX_DIGITS - 1 - exponent), 0)}f"
