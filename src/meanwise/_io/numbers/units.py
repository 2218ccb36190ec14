"""The units that a numeric cell may include: a currency or `%`."""

import re

SYMBOLS = "%\u00a2-\u00a5\u058f\u0e3f\u20a0-\u20bf\uffe5\uffe6\u5143\u5186\uc6d0"
CODES = (
    "AED|ARS|AUD|BGN|BRL|CAD|CLP|CNY|COP|CZK|DKK|EGP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW|MXN|MYR|"
    "NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|VND|ZAR"
)
ABBREVIATIONS = (
    "[kK]r|Fr|Rs|Rp|Ft|lei|TL|z\u0142|K\u010d|\u0440\u0443\u0431|\u0433\u0440\u043d|\u043b\u0432"
)
# Letters followed directly by digits, as in CAD101, are more often a label than an amount.
UNIT = re.compile(
    rf"(?:US|AU|CA|NZ|HK|MX|NT|[RCAS])?\$|[{SYMBOLS}]|USD|EUR|GBP|CHF"
    rf"|(?:{CODES}|{ABBREVIATIONS})(?:\.|(?!\w))"
)


def find_unit(cell: str) -> str:
    return match.group() if (match := UNIT.search(cell)) else ""
