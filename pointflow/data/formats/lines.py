"""Lines of text to numbers, at Arrow's speed and with the file's line numbers in every error."""

import codecs
import re
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pointflow.errors import InputError

_THREADED_BYTES = 1 << 20  # Arrow's block size: less than this is one thread's work anyway.


@dataclass(frozen=True)
class Lines:
    """Some of a file's non-blank lines."""

    text: pa.LargeStringArray
    """Each with its newline, so that the array's buffer is itself a valid CSV file."""
    numbers: np.ndarray
    """Each line's place in the file, from 1."""

    @classmethod
    def split(cls, data: bytes, first: int = 1) -> "Lines":
        """The lines of `data`, numbered from `first`, less blank ones and `#` comments."""
        data = plain(data)
        if b"#" in data:
            data = re.sub(rb"#.*", b"", data)
        if not data.endswith(b"\n"):
            data += b"\n"
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        offsets = pa.py_buffer(np.concatenate([[0], ends]))
        text = pa.LargeStringArray.from_buffers(len(ends), offsets, pa.py_buffer(data))
        lines = cls(text, np.arange(first, first + len(ends)))
        blank = pc.ascii_is_space(text)
        return lines.where(pc.invert(blank)) if blank.true_count else lines

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Lines":
        return Lines(self.text[rows], self.numbers[rows])

    def where(self, keep: pa.BooleanArray) -> "Lines":
        return Lines(self.text.filter(keep), self.numbers[keep.to_numpy(zero_copy_only=False)])

    def replace(self, pattern: str, replacement: str) -> "Lines":
        """Substitutes within each line. The pattern must leave the newline alone."""
        return Lines(pc.replace_substring_regex(self.text, pattern, replacement), self.numbers)

    def string(self, row: int) -> str:
        return _decode(self.text[row]).strip()

    def place(self, row: int) -> str:
        return f"line {self.numbers[row]}"

    def table(self, width: int | None = None, separator: str = " ") -> np.ndarray:
        """(lines, width) float64. The width defaults to the first line's."""
        if not len(self):
            return np.empty((0, width or 0))
        values, widths = self.ragged(separator)
        self.check_widths(widths, width or widths[0])
        return values.reshape(len(self), -1)

    def ragged(self, separator: str = " ") -> tuple[np.ndarray, np.ndarray]:
        """All the numbers end to end, and how many each line has. " " is any run of whitespace."""
        try:
            table = self._regular(separator)
        except pa.ArrowInvalid:
            return self._irregular(separator)
        return table.ravel(), np.full(len(self), table.shape[1])

    def check_widths(self, widths: np.ndarray, expected: np.ndarray | int) -> None:
        if (wrong := widths != expected).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{self.place(row)}: expected {np.broadcast_to(expected, len(self))[row]:.0f} "
                f"values, found {widths[row]}. Correct the line, or copy the file again if it "
                "was cut short."
            )

    def _regular(self, separator: str) -> np.ndarray:
        """The fast path: rows of one width, with exactly one separator between numbers."""
        if not len(self):
            return np.empty((0, 0))
        _, offsets, data = self.text.buffers()
        bounds = np.frombuffer(offsets, np.int64)[self.text.offset :]
        block = data[bounds[0] : bounds[len(self)]]
        names = [str(i) for i in range(self.string(0).count(separator) + 1)]
        columns = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=names, use_threads=len(block) > _THREADED_BYTES),
            csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float64()), null_values=[]),
        ).columns
        return np.stack([column.to_numpy() for column in columns], axis=1)

    def _irregular(self, separator: str) -> tuple[np.ndarray, np.ndarray]:
        if separator == " ":
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(self.text))
        else:
            rows = pc.split_pattern(self.text, separator)
        words = pc.ascii_trim_whitespace(rows.flatten())
        offsets = rows.offsets.to_numpy()
        values = _floats(words)
        if values is None:
            # Arrow does not say which word it refused.
            word = bisect_left(
                range(len(words)), True, key=lambda i: _floats(words[: i + 1]) is None
            )
            row = int(np.searchsorted(offsets, word, side="right")) - 1
            raise InputError(
                f"{self.place(row)}: value {word - offsets[row] + 1}, {_decode(words[word])[:40]!r}, "
                "is not a number. Correct it, or remove the line."
            )
        return values, np.diff(offsets).astype(np.int64)


def plain(data: bytes) -> bytes:
    """Without a byte-order mark, and with every line ended the Unix way."""
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _floats(words: pa.Array) -> np.ndarray | None:
    try:
        return words.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _decode(text: pa.StringScalar) -> str:
    return text.as_buffer().to_pybytes().decode(errors="replace")
