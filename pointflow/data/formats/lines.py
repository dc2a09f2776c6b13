"""The lines of a text file, which keep their line numbers for the sake of errors."""

import codecs
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pointflow.data.formats.decimals import NotANumberError, parse_numbers
from pointflow.errors import InputError

# Neither C's `1.#QNAN` nor a spreadsheet's `#N/A` or `#DIV/0!` may pass for a comment.
COMMENT = re.compile(rb"#(?<!\S#)(?!N/A|[A-Z/0]+[!?]).*")
SHORTEST_POINT = len("0 0 0")


def plain(data: bytes, padding: bytes = b"\0\x1a") -> bytes:
    """Without a byte-order mark or padding, and with every line ended the Unix way."""
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(padding)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


@dataclass(frozen=True)
class Lines:
    """Some of a file's lines, in order."""

    text: pa.LargeStringArray
    """Each with its newline, so that the array's buffer can be parsed in one go."""
    numbers: np.ndarray
    """Each line's place in the file, from 1."""

    @classmethod
    def split(cls, data: bytes, first: int = 1) -> "Lines":
        """The lines of `data`, numbered from `first`, less blank ones and `#` comments."""
        data = plain(data)
        if b"#" in data:
            data = COMMENT.sub(b"", data)
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        offsets = pa.py_buffer(np.concatenate([[0], ends]))
        text = pa.LargeStringArray.from_buffers(len(ends), offsets, pa.py_buffer(data))
        return cls(text, np.arange(first, first + len(ends)))._without(pc.ascii_is_space(text))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Lines":
        return Lines(self.text[rows], self.numbers[rows])

    def string(self, row: int) -> str:
        return self.text[row].as_buffer().to_pybytes().decode(errors="replace").strip()

    def place(self, row: int) -> str:
        return f"line {self.numbers[row]}"

    def without(self, pattern: str) -> "Lines":
        return self._without(pc.match_substring_regex(self._bytes, pattern))

    def after(self, keyword: str) -> "Lines":
        """The rest of each line whose first word is `keyword`, in any case."""
        found = pc.match_substring_regex(self.text, rf"(?i)^[ \t]*{keyword}\s")
        rest = pc.binary_replace_slice(
            pc.ascii_ltrim_whitespace(self.text.filter(found)).view(pa.large_binary()),
            start=0,
            stop=len(keyword),
            replacement="",
        )
        return Lines(rest.view(pa.large_string()), self.numbers[np.asarray(found)])

    def replace(self, pattern: str, replacement: str) -> "Lines":
        """Substitutes within each line. The pattern must leave the newline alone."""
        text = pc.replace_substring_regex(self._bytes, pattern, replacement)
        return Lines(text.view(pa.large_string()), self.numbers)

    def ragged(self, separator: str = " ") -> tuple[np.ndarray, np.ndarray]:
        """All the numbers end to end as float64, and how many each line has."""
        if not len(self):
            return np.empty(0), np.empty(0, np.int64)
        _, offsets, data = self.text.buffers()
        bounds = np.frombuffer(offsets, np.int64)[self.text.offset :]
        text = np.frombuffer(data, np.uint8)[bounds[0] : bounds[len(self)]]
        text.flags.writeable = False  # Or Numba would compile the scanner a second time.
        try:
            return parse_numbers(text, separator)
        except NotANumberError as error:
            raise InputError(
                f"{self.place(error.row)}: value {error.column + 1}, {error.word[:40]!r}, is not "
                "a number. Correct it, or remove its line or column."
            ) from None

    def table(self, width: int | None = None, separator: str = " ") -> np.ndarray:
        """(lines, width) float64. The default is the first line's width, and at least a point's."""
        values, widths = self.ragged(separator)
        width = width or int(widths[:1].max(initial=3))
        self.check_widths(widths, width)
        return values.reshape(len(self), width)

    def check_widths(self, widths: np.ndarray, expected: np.ndarray | int) -> None:
        if (wrong := widths != expected).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{self.place(row)}: expected {np.broadcast_to(expected, len(self))[row]:.15g} "
                f"values, found {widths[row]}. Correct the line, or copy the file again if it "
                "was cut short."
            )

    def cast(self, values: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
        """A field as the integers its header declares. Floats keep every digit that was written."""
        if dtype.kind == "f":
            return values
        integers = values.astype(dtype)
        if (wrong := integers != values).any():
            raise InputError(
                f"{self.place(wrong.nonzero()[0][0])}: {name} is {values[wrong][0]:.15g}, which "
                f"its type, {dtype}, cannot hold. Correct the value or the header."
            )
        return integers

    @property
    def _bytes(self) -> pa.LargeBinaryArray:
        """For patterns, which in a string would not match a byte that is not UTF-8."""
        return self.text.view(pa.large_binary())

    def _without(self, unwanted: pa.BooleanArray) -> "Lines":
        if not unwanted.true_count:
            return self
        rows = pc.indices_nonzero(pc.invert(unwanted))
        kept: np.ndarray = np.from_dlpack(rows)  # `to_numpy` would import pandas.
        return Lines(self.text.take(rows), self.numbers[kept])
