"""Escaping of text from the data, shared by every output format."""

# No-break and ideographic spaces, and the joiners of Persian, Indic scripts and emoji.
_ALLOWED_NON_PRINTABLE = "\u00a0\u202f\u3000\u200c\u200d"


def escape_control_characters(value: object) -> str:
    r"""Return `str(value)` with control characters as escapes, so that a terminal ignores them.

    >>> print(escape_control_characters("a\x1b[0m"))
    a\x1b[0m
    """
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        character
        if character.isprintable() or character in _ALLOWED_NON_PRINTABLE
        else repr(character)[1:-1]
        for character in text
    )
