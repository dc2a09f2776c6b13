"""Looks class names up in files of word vectors, and keeps only the rows that it needs."""

import gzip
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from pointflow.config.classes import parts, plain
from pointflow.config.zero_shot import VectorFile
from pointflow.errors import InputError

# A word, and what decodes its vector. Most words are passed over, so that is put off.
Entry = tuple[str, Callable[[], np.ndarray]]

_CHUNK = 2**20  # bytes, and so the longest line
_DAMAGED = "The file is damaged or cut short: download it again."


def class_vectors(names: Sequence[str], files: Sequence[VectorFile], root: Path) -> np.ndarray:
    """(names, width) unit vectors. A compound that no file has is the mean of its words."""
    found = _search({*names, *chain.from_iterable(map(parts, names))}, set(names), files, root)
    vectors, unknown = [], []
    for name in names:
        words = [name] if name in found else parts(name) or [name]
        if lacking := [word for word in words if word not in found]:
            unknown.append(f"`{lacking[0]}`" + (f" (in {name})" if lacking[0] != name else ""))
        else:
            vectors.append(unit(np.mean([found[word] for word in words], axis=0), name))
    if unknown:
        raise InputError(
            f"There is no vector for {', '.join(unknown)} in "
            f"{' or '.join(file.path for file in files)}. Say which word to look up instead, "
            "under `words`, or use a larger vocabulary."
        )
    return np.array(vectors)


def unit(vector: np.ndarray, name: str) -> np.ndarray:
    length = np.linalg.norm(vector.astype(np.float64))
    if not 0 < length < np.inf:
        raise InputError(f"The vector of `{name}` is all zeros, or is not finite. Replace it.")
    return vector / length


def _search(
    words: set[str], enough: set[str], files: Sequence[VectorFile], root: Path
) -> dict[str, np.ndarray]:
    """Takes a word's exact spelling, or else its lower case, or else the first that is like it."""
    wanted: dict[str, list[str]] = {}
    for word in words:
        wanted.setdefault(plain(word), []).append(word)
    found: dict[str, np.ndarray] = {}
    ranks: dict[str, int] = {}
    for file in files:
        try:
            for spelling, decode in _entries(file, root):
                for word in wanted.get(plain(spelling), ()):
                    rank = [word, word.lower(), spelling].index(spelling)
                    if rank < ranks.get(word, 3):
                        ranks[word], found[word] = rank, unit(decode(), spelling)
                        enough -= {word} if rank == 0 else set()
                if not enough:
                    break
        except InputError as error:
            raise InputError(f"{root / file.path}: {error}") from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{root / file.path} cannot be read: {error}.") from None
        if len(widths := {len(vector) for vector in found.values()}) > 1:
            raise InputError(
                f"The files of class vectors have the widths {sorted(widths)}. "
                "Take all vectors from one embedding."
            )
    return found


def _entries(file: VectorFile, root: Path) -> Iterator[Entry]:
    path = root / file.path
    if file.is_matrix:
        yield from _matrix_entries(path, file, root)
        return
    name = path.name.lower()
    with gzip.open(path) if name.endswith(".gz") else path.open("rb") as stream:
        binary = name.removesuffix(".gz").endswith(".bin")
        yield from _binary_entries(stream) if binary else _text_entries(stream)


def _header(line: bytes) -> tuple[int, int] | None:
    """word2vec's first line has the number of words and their width. GloVe has no such line."""
    fields = line.split()
    is_header = len(fields) == 2 and all(field.isdigit() for field in fields)
    return (int(fields[0]), int(fields[1])) if is_header else None


def _binary_entries(stream: IO[bytes] | gzip.GzipFile) -> Iterator[Entry]:
    header = _header(stream.readline(100))
    if not header or 4 * header[1] > _CHUNK // 2:
        raise InputError(
            "it does not start as word2vec's binary files do. "
            "For GloVe and fastText, use their text files."
        )
    count, size = header[0], 4 * header[1]
    held, at = b"", 0
    for number in range(count):
        end = held.find(b" ", at)
        if end < 0 or end + 1 + size > len(held):
            held, at = held[at:] + stream.read(_CHUNK), 0
            end = held.find(b" ")
            if end < 0 or end + 1 + size > len(held):
                raise InputError(f"it ends at word {number + 1:,} of {count:,}. {_DAMAGED}")
        word, at = held[at:end].strip().decode(errors="replace"), end + 1 + size
        yield word, partial(np.frombuffer, held, "<f4", header[1], end + 1)


def _text_entries(stream: IO[bytes] | gzip.GzipFile) -> Iterator[Entry]:
    width, count, declared = 0, 0, None
    for number, line in enumerate(iter(partial(stream.readline, _CHUNK), b""), start=1):
        if b"\0" in line or line.startswith(b"\x80"):
            raise InputError(
                "it is not UTF-8 text. Save it so, or, if it is in word2vec's binary format, "
                "give it the suffix .bin. Archives and pickles are not opened."
            )
        fields = line.removeprefix(b"\xef\xbb\xbf").split(None, 1)
        if not fields:
            continue
        if not width and (header := _header(b" ".join(fields))):
            declared, width = header
            continue
        word, rest, count = fields[0], b"".join(fields[1:]), count + 1
        # A name may have spaces in it. Its later words come before the first number.
        while rest[:1] not in b"+-0123456789" and not _is_number((more := rest.split(None, 1))[0]):
            word, rest = word + b" " + more[0], b"".join(more[1:])
        if not (width := width or len(rest.split())):
            raise InputError(f"line {number} should be a word and its numbers, between spaces.")
        yield word.decode(errors="replace"), partial(_numbers, rest, width, number)
    if declared is not None and count < declared:
        raise InputError(f"it ends at word {count:,} of {declared:,}. {_DAMAGED}")


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _numbers(text: bytes, width: int, line: int) -> np.ndarray:
    fields = text.split()
    if len(fields) != width or not all(map(_is_number, fields)):
        raise InputError(
            f"line {line} should be a word and {width} numbers, between spaces and with decimal "
            "points. Mend it, or download the file again."
        )
    return np.array(list(map(float, fields)))


def _matrix_entries(path: Path, file: VectorFile, root: Path) -> Iterator[Entry]:
    names = file.names or []
    if isinstance(names, str):
        lines = (root / names).read_text("utf-8-sig", errors="replace").splitlines()
        names = [line.strip() for line in lines if line.strip()]
    matrix = _read_mat(path, file.key) if path.suffix.lower() == ".mat" else _read_npy(path)
    if not _is_table(matrix) or len(matrix) != len(names):
        raise InputError(
            f"it holds an array of shape {matrix.shape} ({matrix.dtype}), and there are "
            f"{len(names)} `names`. It needs a row of numbers for each name, in their order."
        )
    for row, name in enumerate(names):
        yield name, partial(np.array, matrix[row], np.float64)


def _is_table(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "biuf"


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise InputError(
            f"{error} Save plain numbers with numpy.save: pickled objects are not opened."
        ) from None


def _read_mat(path: Path, key: str | None) -> np.ndarray:
    from scipy.io import loadmat

    with path.open("rb") as stream:
        try:
            stored = loadmat(stream)
        except Exception as error:  # the parser fails in many ways, and on every v7.3 file
            raise InputError(f"it cannot be read: {error}. Save it with MATLAB's -v7.") from None
    tables = [name for name, value in stored.items() if _is_table(value)]
    if (key := key or (tables[0] if len(tables) == 1 else None)) not in tables:
        raise InputError(f"it has the matrices {tables}. Set `key` to the one with the vectors.")
    return stored[key]
