"""Reading numbers out of delimited text. Whatever is not plainly a number is left for Python to judge."""

import numpy as np

from tensorlite.cpu.runtime.kernels import Bytes, Doubles, Floats, Longs, helper, kernel

NEWLINE, SPACE, QUOTE, PLUS, COMMA, MINUS, POINT, DIGIT_ZERO, CAPITAL_E, SMALL_E = b'\n "+,-.0Ee'
MOST_POWER = 300


@helper
def _digits(text: Bytes, at: int, value: float) -> tuple[int, float]:
    """Append the digits at `at` to `value`; also return where they end."""
    while np.uint8(text[at] - DIGIT_ZERO) < 10:
        value = value * 10 + (text[at] - DIGIT_ZERO)
        at += 1
    return at, value


@helper
def _cell(text: Bytes, at: int, separator: int, powers: Doubles) -> tuple[int, float]:
    """Where the cell at `at` ends, and its value or NaN."""
    while text[at] == SPACE:
        at += 1
    quoted = text[at] == QUOTE
    start = at + quoted
    at, value = _digits(text, start, 0.0)
    plain, power = at > start, 0
    if text[at] == POINT or (text[at] == COMMA and (quoted or separator != COMMA)):
        point = at + 1
        at, value = _digits(text, point, value)
        power = point - at
    if text[at] in (CAPITAL_E, SMALL_E) and text[at + 1] in (PLUS, MINUS):
        start = at + 2
        at, exponent = _digits(text, start, 0.0)
        plain &= at > start
        power += int(min(exponent, 1e6)) * (-1 if text[start - 1] == MINUS else 1)
    if quoted and text[at] == QUOTE:
        quoted, at = False, at + 1
    while text[at] != NEWLINE and (quoted or text[at] != separator):
        plain &= text[at] == SPACE
        quoted ^= text[at] == QUOTE
        at += 1
    if quoted or not plain or abs(power) > MOST_POWER:
        return at, np.nan
    return at, value / powers[-power] if power < 0 else value * powers[power]


@kernel
def read_cells(
    text: Bytes, out: Floats, widths: Longs, count: int, width: int, separator: int, powers: Doubles
) -> None:
    """`count` lines of text, each ending in a newline -> out (count, width), and how many cells each line has.

    powers holds 10 to the 0 to MOST_POWER. A line's empty last cells are not counted, and leave `out` as it was.
    """
    at = 0
    for line in range(count):
        column = 0
        while True:
            start = at
            at, value = _digits(text, at, 0.0)
            if at == start or text[at] != separator:  # else it was a whole number, as nearly all are
                at, value = _cell(text, start, separator, powers)
            if at > start:
                widths[line] = column + 1
                if column < width:
                    out[line * width + column] = value
            column += 1
            at += 1
            if text[at - 1] == NEWLINE:
                break
