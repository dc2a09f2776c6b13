"""Looks class names up in files of word vectors, and keeps only the rows that it needs."""

import gzip
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import IO, NamedTuple

import numpy as np

from pointflow.config.classes import parts, plain
from pointflow.config.zero_shot import VectorFile
from pointflow.errors import InputError

# A word, and what decodes its vector. Most words are passed over, so that is put off.
Entry = tuple[str, Callable[[], np.ndarray]]

_CHUNK = 2**20  # bytes, and so the longest line
_LINES_FOR_WIDTH = 9  # their commonest width is the file's, so that one odd line does not decide
_DAMAGED = "The file is damaged or cut short: download it again."


class ClassVector(NamedTuple):
    vector: np.ndarray  # of unit length
    spelling: str  # as the file has it; "tv + stand" for a mean


def class_vectors(
    names: Sequence[str],
    files: Sequence[VectorFile],
    root: Path,
    optional: Collection[str] = (),
    mend: str = "Say which word to look up instead, under `words`",
) -> dict[str, ClassVector]:
    """A compound that no file has is the mean of its words. `optional` names may be absent."""
    every = [*names, *optional]
    found = _search({*every, *chain.from_iterable(map(parts, every))}, set(every), files, root)
    vectors, unknown = {}, []
    for name in dict.fromkeys(every):
        words = [name] if name in found else parts(name) or [name]
        if not (lacking := [word for word in words if word not in found]):
            rows, spellings = zip(*(found[word] for word in words), strict=True)
            vectors[name] = ClassVector(unit(np.mean(rows, axis=0), name), " + ".join(spellings))
        elif name in names:
            unknown.append(f"`{lacking[0]}`" + (f" (in {name})" if lacking[0] != name else ""))
    if unknown:
        raise InputError(
            f"There is no vector for {', '.join(unknown)} in "
            f"{' or '.join(file.path for file in files)}. {mend}, or use a larger vocabulary."
        )
    return vectors


def unit(vector: np.ndarray, name: str) -> np.ndarray:
    length = np.linalg.norm(vector.astype(np.float64))
    if not 0 < length < np.inf:
        raise InputError(f"The vector of `{name}` is all zeros, or is not finite. Replace it.")
    return vector / length


def _search(
    words: set[str], enough: set[str], files: Sequence[VectorFile], root: Path
) -> dict[str, ClassVector]:
    """Takes a word's exact spelling, or else its lower case, or else the first that is like it."""
    wanted: dict[str, list[str]] = {}
    for word in words:
        wanted.setdefault(plain(word), []).append(word)
    found: dict[str, ClassVector] = {}
    ranks: dict[str, int] = {}
    for file in files:
        try:
            for spelling, decode in _entries(file, root):
                for word in wanted.get(plain(spelling), ()):
                    rank = [word, word.lower(), spelling].index(spelling)
                    if rank < ranks.get(word, 3):
                        ranks[word] = rank
                        found[word] = ClassVector(unit(decode(), spelling), spelling)
                        enough -= {word} if rank == 0 else set()
                if not enough:
                    break
        except InputError as error:
            raise InputError(f"{root / file.path}: {error}") from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{root / file.path} cannot be read: {error}.") from None
        if len(widths := {len(each.vector) for each in found.values()}) > 1:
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
    lines = _text_lines(stream)
    first = list(islice(lines, _LINES_FOR_WIDTH))
    if not first:
        return
    if header := _header(b" ".join(first[0][1:])):
        del first[0]
    declared, width = header or (0, mode(len(rest.split()) for _, _, rest in first))
    if not width:
        number = next((number for number, _, rest in first if not rest), 1)
        raise InputError(f"line {number} should be a word and its numbers, between spaces.")
    count = 0
    for number, word, rest in chain(first, lines):
        count += 1
        yield word.decode(errors="replace"), partial(_numbers, rest, width, number)
    if count < declared:
        raise InputError(f"it ends at word {count:,} of {declared:,}. {_DAMAGED}")


def _text_lines(stream: IO[bytes] | gzip.GzipFile) -> Iterator[tuple[int, bytes, bytes]]:
    """Each line's number, its name, and the rest of it."""
    for number, line in enumerate(iter(partial(stream.readline, _CHUNK), b""), start=1):
        if b"\0" in line or line.startswith(b"\x80"):
            raise InputError(
                "it is not UTF-8 text. Save it so, or, if it is in word2vec's binary format, "
                "give it the suffix .bin. Archives and pickles are not opened."
            )
        fields = line.removeprefix(b"\xef\xbb\xbf").split(None, 1)
        if not fields:
            continue
        word, rest = fields[0], b"".join(fields[1:])
        # A name may have spaces in it. Its later words come before the first number.
        while rest[:1] not in b"+-0123456789" and not _is_number((more := rest.split(None, 1))[0]):
            word, rest = word + b" " + more[0], b"".join(more[1:])
        # A comment starts with `#`, but so do some words of real vocabularies.
        if not word.startswith(b"#") or (word == fields[0] and _are_numbers(rest)):
            yield number, word, rest


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _are_numbers(text: bytes) -> bool:
    return bool(text) and all(map(_is_number, text.split()))


def _numbers(text: bytes, width: int, line: int) -> np.ndarray:
    fields = text.split()
    if len(fields) != width or not _are_numbers(text):
        raise InputError(
            f"line {line} should be a word and {width} numbers, between spaces and with decimal "
            "points. Join a number in a name with `_`, as in `boeing_747`. Mend the line, or "
            "download the file again."
        )
    return np.array(list(map(float, fields)))


def _matrix_entries(path: Path, file: VectorFile, root: Path) -> Iterator[Entry]:
    names = file.names or []
    if isinstance(names, str):
        lines = (root / names).read_text("utf-8-sig", errors="replace").splitlines()
        names = [line.strip() for line in lines if line.strip()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"its `names` have `{twice[0]}` twice. Give each row a name of its own.")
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
