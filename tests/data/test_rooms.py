from itertools import combinations

import numpy as np

from pointflow.config.datasets import GeneratedSettings
from pointflow.data.datasets.s3dis import S3dis
from pointflow.data.demo.room_scans import scan, write_rooms
from pointflow.data.demo.rooms import make_room
from pointflow.data.shards import Shards
from pointflow.stages.generate import generate
from pointflow.stages.ingest import ingest
from tests.projects import write_params


def test_points_lie_in_their_pieces_box_and_in_the_room():
    random = np.random.default_rng(0)
    room = make_room(random)
    for placed, table in zip(room.pieces, scan(room, random), strict=True):
        centre, size = placed.box
        along = ((table[:, :2] - centre[:2]) @ [1, 1j]) * np.exp(-1j * placed.heading)
        offsets = np.column_stack([along.real, along.imag, table[:, 2] - centre[2]])
        assert len(table) and (np.abs(offsets) < size / 2 + 0.02).all()
        assert (np.abs(table[:, :3] - room.size / 2) < room.size / 2 + 0.02).all()


def test_pieces_do_not_pass_through_each_other():
    for seed in range(5):
        bounds = [placed.bounds() for placed in make_room(np.random.default_rng(seed)).pieces]
        for one, other in combinations(bounds, 2):
            assert (np.minimum(one[1], other[1]) - np.maximum(one[0], other[0])).min() < 1e-5


def test_a_seed_decides_the_bytes_and_no_room_repeats(tmp_path):
    def written(name, seed):
        write_rooms(tmp_path / name, GeneratedSettings(train=1, test=1, seed=seed))
        return [path.read_bytes() for path in sorted((tmp_path / name).glob("*/*/*.txt"))]

    first = written("a", seed=0)
    assert first == written("b", seed=0) and len({*first, *written("c", seed=1)}) == 4


def test_generated_rooms_ingest_as_s3dis_with_nothing_to_report(tmp_path, capsys):
    project = write_params(
        tmp_path,
        generated={"rooms": {"format": "s3dis", "train": 6, "test": 4}},
        datasets={"rooms": {"format": "s3dis", "path": "data/raw/rooms"}},
    )
    generate(project, "rooms")
    ingest(project, "rooms")
    assert len(capsys.readouterr().out.splitlines()) == 2
    shards = Shards(project.shards / "rooms")
    assert set(shards.column("group")[shards.rows("train")]) == {f"Area_{n}" for n in "12346"}
    assert shards.manifest.generated and shards.manifest.counts == {"train": 96, "test": 64}


def test_colour_is_a_hint_but_not_the_answer(tmp_path):
    write_rooms(tmp_path, GeneratedSettings(train=10, test=4))
    dataset = S3dis(tmp_path)
    counts = {split: np.zeros((8**3, 13)) for split in ("train", "test")}
    for source in dataset.survey().sources:
        cloud, labels = dataset.read(source, [])
        np.add.at(counts[source.split], (cloud.attributes["colour"] // 32 @ [64, 8, 1], labels), 1)
    guesses, test = counts["train"].argmax(axis=1), counts["test"]
    recalls = np.bincount(guesses, test[np.arange(8**3), guesses], 13) / test.sum(axis=0)
    assert 1.5 / 13 < recalls.mean() < 0.5
