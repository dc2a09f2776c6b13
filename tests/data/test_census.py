import numpy as np

from pointflow.data.census import Census
from pointflow.data.shards import Shards, to_record_batch, write_shards
from pointflow.data.splits import leaked
from pointflow.records import Manifest


def image(name, split, pixels, labels):
    return {
        "name": name,
        "split": split,
        "id": name,
        "image": np.frombuffer(pixels, np.uint8),
        "boxes": np.ones((len(labels), 4)),
        "labels": np.array(labels, np.int64),
    }


BATCHES = [
    to_record_batch([image("a", "train", b"one", [0, 0, 2]), image("b", "test", b"one", [1])]),
    to_record_batch([image("c", "train", b"two", []), image("d", "test", b"three", [])]),
    to_record_batch([image("e", "unlabelled", b"two", [])]),
]


def test_boxes_are_counted_by_split_and_class():
    census = Census(["cat", "dog", "owl"], "images")
    for batch in BATCHES:
        census.add(batch)
    assert census.summary().startswith("2 train images with 3 boxes, 2 test images with 1 box, ")
    assert census.gaps() == [
        "Images with no box, which are kept: 2.",
        "Classes with nothing to train on: dog.",
        "Classes with nothing to test on: cat, owl.",
    ]


def test_a_leaked_image_is_told_by_its_pixels_and_not_its_boxes(tmp_path):
    files = write_shards(tmp_path, BATCHES)
    Manifest(classes=[], features=[], facts={}, generated=False, counts={}, files=files).write(
        tmp_path
    )
    assert leaked(Shards(tmp_path)) == {"b": "a"}
