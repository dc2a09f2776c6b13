import gzip
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from pointflow.config.zero_shot import VectorFile
from pointflow.data.word_vectors import class_vectors
from pointflow.errors import InputError
from tests.zero_shot import glove_bytes, word2vec_bytes

VECTORS = {
    "Bed": [0, 0, 1],
    "bed": [3, 4, 0],
    "TV": [2, 0, 0],
    "stand": [0, 5, 0],
    "night": [0, 0, 7],
    "nightstand": [0, -1, 0],
    "의자": [0, 0, -2],
}
EXPECTED = {
    "bed": [0.6, 0.8, 0],
    "BED": [0.6, 0.8, 0],
    "Bed": [0, 0, 1],
    "night_stand": [0, -1, 0],
    "tv_stand": [0.5**0.5, 0.5**0.5, 0],
    "TvStand": [0.5**0.5, 0.5**0.5, 0],
    "의자": [0, 0, -1],
}
TEXT, BINARY = glove_bytes(VECTORS), word2vec_bytes(VECTORS)
FILES = {
    "glove.txt": TEXT,
    "word2vec.vec": b"7 3\n" + TEXT,
    "windows.TXT": b"\xef\xbb\xbf7 3\r\n\r\n" + TEXT.replace(b"\n", b" \r\n").replace(b" ", b"\t"),
    "spaced.txt": b". . . 1 1 1\n" + TEXT.replace(b"nightstand", b"night stand"),
    "comments.txt": b"# attributes v 2\n#bed\n# 2 of them\n8 3\n## 1 2 3\n" + TEXT,
    "numbered.txt": b"boeing 747 1 2 3\n" + TEXT,
    "word2vec.bin": BINARY,
    "no-newlines.bin": word2vec_bytes(VECTORS, after=b""),
    "word2vec.bin.gz": gzip.compress(BINARY),
}


def look_up(folder, file, words=EXPECTED, **keys):
    found = class_vectors(list(words), [VectorFile(path=file, **keys)], folder)
    return [each.vector for each in found.values()]


@pytest.mark.parametrize("file", FILES)
def test_every_format_gives_the_same_unit_vectors(tmp_path, file):
    (tmp_path / file).write_bytes(FILES[file])
    np.testing.assert_allclose(look_up(tmp_path, file), list(EXPECTED.values()), atol=1e-7)


@pytest.mark.parametrize("file", ["v.npy", "v.mat"])
@pytest.mark.parametrize("names", ["names.txt", list(VECTORS)])
def test_a_matrix_is_read_by_the_names_of_its_rows(tmp_path, file, names):
    np.save(tmp_path / "v.npy", list(VECTORS.values()))
    savemat(tmp_path / "v.mat", {"word": list(VECTORS.values()), "note": "text"})
    (tmp_path / "names.txt").write_text("\r\n\r\n".join(VECTORS), "utf-8-sig")
    np.testing.assert_allclose(look_up(tmp_path, file, names=names), list(EXPECTED.values()))


def test_it_says_which_spelling_it_took(tmp_path):
    (tmp_path / "v").write_bytes(TEXT)
    found = class_vectors(["BED", "tv_stand"], [VectorFile(path="v")], tmp_path, ["Night", "cot"])
    spellings = {name: each.spelling for name, each in found.items()}
    assert spellings == {"BED": "bed", "tv_stand": "TV + stand", "Night": "night"}


def test_a_name_for_two_rows_is_refused(tmp_path):
    np.save(tmp_path / "v.npy", np.eye(3))
    with pytest.raises(InputError, match="`names` have `bed` twice"):
        look_up(tmp_path, "v.npy", ["bed"], names=["bed", "sofa", "bed"])


def test_several_files_are_one_vocabulary(tmp_path):
    for name, text in {"a": "cat 1 0", "b": "cat 0 1\ndog 0 2", "c": "dog 1 2 3"}.items():
        (tmp_path / name).write_text(text)
    a, b, c = (VectorFile(path=name) for name in "abc")
    found = class_vectors(["cat", "dog"], [a, b], tmp_path)
    assert [each.vector.tolist() for each in found.values()] == [[1, 0], [0, 1]]
    with pytest.raises(InputError, match=r"widths \[2, 3\]"):
        class_vectors(["cat", "dog"], [a, c], tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("v.txt", TEXT, r"no vector for `sofa`, `lamp` \(in night_lamp\) in v.txt"),
        ("v.txt", b"bed 1 2 3\nsofa 1 2", "v.txt: line 2 should be a word and 3 numbers"),
        ("v.txt", b"sofa 2 1 0 0\n" + TEXT, "line 1 should be a word and 3 .* `boeing_747`"),
        ("v.txt", b"sofa 0,5 0,1", "line 1 should be a word and 2 numbers"),
        ("v.txt", b"sofa,1,2", "line 1 should be a word and its numbers"),
        ("v.txt", b"sofa 0 0", "`sofa` is all zeros"),
        ("v.txt", b"sofa nan 1", "`sofa` is all zeros, or is not finite"),
        ("v.txt", b"9 3\n" + TEXT, "ends at word 7 of 9"),
        ("v.txt", BINARY, "give it the suffix .bin"),
        ("v.model", pickle.dumps(VECTORS), "pickles are not opened"),
        ("v.bin", BINARY[:-6], "ends at word 7 of 7"),
        ("v.bin", TEXT, "does not start as word2vec's binary files do"),
        ("v.bin.gz", FILES["word2vec.bin.gz"][:-20], "v.bin.gz cannot be read"),
    ],
    ids=range(13),
)
def test_a_fault_is_named(tmp_path, file, content, message):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        look_up(tmp_path, file, ["sofa", "night_lamp"])


def test_a_wrong_matrix_is_refused_and_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([VECTORS]))
    savemat(tmp_path / "two.mat", {"a": np.eye(2), "b": np.eye(3)})
    for file, key, message in [
        ("objects.npy", None, "pickled objects are not opened"),
        ("two.mat", None, "Set `key`"),
        ("two.mat", "b", r"shape \(3, 3\) .* there are 2 `names`"),
    ]:
        with pytest.raises(InputError, match=message):
            look_up(tmp_path, file, ["a"], names=["a", "b"], key=key)


def test_a_large_file_is_not_held_in_memory(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(20_000, 300)).astype(np.float32)
    vectors = {f"w{number}": row for number, row in enumerate(matrix)}
    (tmp_path / "v.bin").write_bytes(word2vec_bytes(vectors))
    tracemalloc.start()
    found = look_up(tmp_path, "v.bin", list(vectors)[999::1000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = matrix[999::1000]
    np.testing.assert_allclose(found, rows / np.linalg.norm(rows, axis=1)[:, None], atol=1e-6)
    assert peak < matrix.nbytes / 4


def test_the_authors_shrec_vectors_are_found_despite_their_spelling(real_data):
    folder, words = real_data / "word_vectors", ["alligator", "tortoise"]
    found = look_up(folder, "SHREC_w2v.mat", words, names="SHREC_class_name_unseen.txt")
    rows = loadmat(folder / "SHREC_w2v.mat")["word"][[19, 29]]
    np.testing.assert_allclose(found, rows / 0.834, atol=1e-3)
