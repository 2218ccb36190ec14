"""Measuring and wrapping text in terminal columns, of which a CJK character occupies two."""

__lazy_modules__ = ["rich.cells"]

from rich.cells import cell_len, chop_cells

from meanwise._report.document import ELLIPSIS


def measure_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def wrap_text(text: str, width: int) -> list[str]:
    """Split `text` at spaces into lines of at most `width` columns. Longer words are split too."""
    if measure_width(text) <= width:
        return [text]
    lines: list[str] = []
    for word in text.split(" "):
        if lines and measure_width(extended := f"{lines[-1]} {word}") <= width:
            lines[-1] = extended
        else:
            lines += [word] if measure_width(word) <= width else chop_cells(word, width)
    return lines


def shorten_text(text: str, width: int, ellipsis: str = ELLIPSIS) -> str:
    """Return `text` in at most `width` columns. Both ends are kept: labels often differ there."""
    if measure_width(text) <= width:
        return text
    available_width = width - len(ellipsis)
    head, tail = text[:available_width], text[-available_width:]
    while measure_width(tail) > available_width // 2:
        tail = tail[1:]
    while measure_width(head) > available_width - measure_width(tail):
        head = head[:-1]
    return head + ellipsis + tail
