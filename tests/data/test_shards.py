import pickle

import numpy as np
import pyarrow as pa
import pytest

from pointflow.data.shards import Shards, to_record_batch, write_shards
from pointflow.errors import InputError
from pointflow.records import Manifest

RANDOM = np.random.default_rng(0)
ROWS = [
    {
        "name": f"row {number}",
        "split": "test" if number % 3 == 0 else "train",
        "xyz": RANDOM.random((size, 3), np.float32),
        "index": RANDOM.integers(2**40, size=size),
        "image": bytes([number]),
    }
    for number, size in enumerate([5, 0, 300, 1, 7, 200, 2])
]


@pytest.fixture
def folder(tmp_path):
    batches = (to_record_batch(ROWS[start : start + 2]) for start in range(0, len(ROWS), 2))
    files = write_shards(tmp_path, batches, shard_bytes=2000)
    manifest = Manifest(classes=[], features=[], facts={}, generated=False, counts={}, files=files)
    manifest.write(tmp_path)
    return tmp_path


def test_rows_come_back_across_batches_and_files(folder):
    shards = pickle.loads(pickle.dumps(Shards(folder)))
    assert [file.rows for file in shards.manifest.files] == [4, 2, 1]
    np.testing.assert_equal([shards[row] for row in range(len(shards))], ROWS)
    assert shards.rows("test").tolist() == [0, 3, 6]


def test_reading_copies_nothing(folder):
    before = pa.total_allocated_bytes()
    xyz = Shards(folder)[2]["xyz"]
    assert pa.total_allocated_bytes() == before
    assert not xyz.flags.owndata and not xyz.flags.writeable


def test_shards_are_plain_arrow_files(folder):
    table = pa.ipc.open_file(folder / "00001.arrow").read_all()
    assert table["xyz"].to_pylist()[0] == ROWS[4]["xyz"].tolist()


def test_a_cut_or_missing_shard_is_named(folder):
    shard = folder / "00001.arrow"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"00001\.arrow is damaged"):
        Shards(folder)
    shard.unlink()
    with pytest.raises(InputError, match=r"00001\.arrow is missing"):
        Shards(folder)
