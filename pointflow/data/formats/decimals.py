"""Bytes to float64, correctly rounded.

Arrow's CSV reader is under twice as fast as `numpy.loadtxt`, and takes neither ragged rows nor runs
of spaces. So one pass here splits the words and converts the short decimals that fill most files.
Every other word goes to Arrow, which alone decides what is not a number.
"""

from bisect import bisect_left

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TAB, _NEWLINE, _SPACE, _MINUS, _POINT, _ZERO, _NINE = b"\t\n -.09"
# Up to here the digits and the power of ten are exact in float64, so one division rounds correctly.
_EXACT_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_EXACT_DIGITS + 1)])


class NotANumberError(Exception):
    def __init__(self, row: int, column: int, word: str) -> None:
        self.row, self.column, self.word = row, column, word


def parse_numbers(text: np.ndarray, separator: str) -> tuple[np.ndarray, np.ndarray]:
    """All the numbers of `text` end to end, and how many are on each line.

    `text` is uint8 and ends with a newline. The separator " " stands for any spaces and tabs.
    """
    values, widths, spilled, ends = _scan(text, ord(separator))
    if len(ends) == 1:
        return values, widths
    words = pa.LargeStringArray.from_buffers(len(ends) - 1, *map(pa.py_buffer, (ends, spilled)))
    words = pc.ascii_trim_whitespace(words)
    places = np.flatnonzero(np.isnan(values))
    if (converted := _convert(words)) is None:
        # Arrow does not say which word it refused.
        bad = bisect_left(range(len(words)), True, key=lambda i: _convert(words[: i + 1]) is None)
        row = int(np.searchsorted(widths.cumsum(), places[bad], side="right"))
        word = words[bad].as_buffer().to_pybytes().decode(errors="replace")
        raise NotANumberError(row, places[bad] - widths[:row].sum(), word)
    values[places] = converted
    return values, widths


def _convert(words: pa.Array) -> np.ndarray | None:
    try:
        return np.from_dlpack(words.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _scan(text: np.ndarray, separator: int) -> tuple[np.ndarray, ...]:
    """Values and line widths, then the bytes and offsets of the words left as NaN."""
    other = _TAB if separator == _SPACE else separator
    lines = gaps = 0
    for at in range(len(text)):
        lines += text[at] == _NEWLINE
        gaps += (text[at] == separator) | (text[at] == other)
    values, widths = np.empty(lines + gaps), np.empty(lines, np.int64)
    spilled, ends = np.empty(len(text), np.uint8), np.empty(lines + gaps + 1, np.int64)

    def byte(at: int) -> int:
        return text[np.uint64(at)]  # Unsigned, which spares the test for a negative index.

    def ends_word(at: int) -> bool:
        return (byte(at) == separator) | (byte(at) == other) | (byte(at) == _NEWLINE)

    def digits(at: int, number: int) -> tuple[int, int]:
        while _ZERO <= byte(at) <= _NINE:
            number = number * 10 + (byte(at) - _ZERO)
            at += 1
        return at, number

    at = count = spills = ends[0] = 0
    for line in range(lines):
        first = count
        while byte(at) != _NEWLINE:
            if byte(at) == _SPACE or (byte(at) == _TAB and separator != _TAB):
                at += 1
                continue
            start, negative = at, byte(at) == _MINUS
            point, mantissa = digits(at + negative, 0)
            at, decimals = point, 0
            if byte(point) == _POINT:
                at, mantissa = digits(point + 1, mantissa)
                decimals = at - point - 1
            if ends_word(at) and 0 < point - start - negative + decimals <= _EXACT_DIGITS:
                values[count] = mantissa / _POWERS_OF_TEN[decimals] * (1 - 2 * negative)
            else:
                values[count] = np.nan
                at, end = start, ends[spills]
                while not ends_word(at):
                    spilled[end] = byte(at)
                    at, end = at + 1, end + 1
                spills += 1
                ends[spills] = end
            count += 1
            if byte(at) == _NEWLINE:
                break
            at += 1
        widths[line] = count - first
        at += 1
    return values[:count], widths, spilled, ends[: spills + 1]
