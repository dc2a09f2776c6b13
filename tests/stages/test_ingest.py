import itertools
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.runtime import parallel
from pointflow.stages import ingest as stage
from pointflow.stages.ingest import ingest
from tests.projects import run, write_params

OWN_DATASET = """
import numpy as np
from pointflow.data.datasets import Dataset, Source, Survey

class Lines(Dataset):
    def __init__(self, path, length=2):
        self.path, self.length = path, length

    def survey(self):
        return Survey([Source(self.path / "params.yaml", "only", "train", 1)], ["a", "b"])

    def rows(self, source):
        xyz = np.ones((self.length, 3), np.float32)
        yield {"name": source.name, "split": source.split, "label": source.label, "xyz": xyz}
"""
STREAM = """
import weakref

class Stream(Lines):
    def rows(self, source):
        made = []
        for number in range(95):
            xyz = np.full((self.length, 3), number, np.float32)
            made.append(weakref.ref(xyz))
            alive = sum(each() is not None for each in made)
            yield {"name": str(number), "split": "train", "label": 0, "xyz": xyz, "alive": alive}
"""


def test_manifest_describes_the_generated_furniture(ingested):
    manifest = Shards(ingested / "data/shards/furniture").manifest
    assert manifest.counts == {"test": 27, "train": 72}
    assert manifest.generated and manifest.classes[:2] == ["bed", "bench"]


def test_a_users_own_dataset_is_named_in_params(tmp_path):
    (tmp_path / "own_lines.py").write_text(OWN_DATASET)
    dataset = {"format": "own_lines:Lines", "path": ".", "length": 5}
    ingest(write_params(tmp_path, datasets={"own": dataset}), "own")
    shards = Shards(tmp_path / "data/shards/own")
    assert shards[0]["xyz"].shape == (5, 3) and not shards.manifest.generated


def test_a_split_that_nothing_uses_is_refused(tmp_path):
    (tmp_path / "own_dev.py").write_text(OWN_DATASET.replace('"train"', '"dev"'))
    project = write_params(tmp_path, datasets={"own": {"format": "own_dev:Lines", "path": "."}})
    with pytest.raises(InputError, match="Lines puts only in the split `dev`"):
        ingest(project, "own")


def test_a_lazy_source_is_never_held_whole(tmp_path, monkeypatch):
    (tmp_path / "own_stream.py").write_text(OWN_DATASET + STREAM)
    monkeypatch.setattr(stage, "_BATCH_BYTES", 10 * 12_000)  # ten rows of 1,000 points
    dataset = {"format": "own_stream:Stream", "path": ".", "length": 1000}
    ingest(write_params(tmp_path, datasets={"own": dataset}), "own")
    shards = Shards(tmp_path / "data/shards/own")
    assert [shards[row]["xyz"][0, 0] for row in range(len(shards))] == list(range(95))
    assert shards.column("alive").max() == 10


def test_shards_that_cannot_fit_are_refused_before_any_file_is_read(tmp_path):
    huge = OWN_DATASET.replace('["a", "b"]', '["a", "b"], shard_bytes=10**18')
    (tmp_path / "own_huge.py").write_text(huge.replace("xyz = ", "1 / 0; xyz = "))
    project = write_params(tmp_path, datasets={"own": {"format": "own_huge:Lines", "path": "."}})
    with pytest.raises(InputError, match=r"need about 1,000,000,000,000 MB, .* Free some space"):
        ingest(project, "own")


def test_a_test_sample_that_copies_a_training_sample_is_reported(root, capsys):
    beds = root / "data/raw/furniture/bed"
    shutil.copy(beds / "train/bed_0001.off", beds / "test/copy.off")
    ingest(write_params(root), "furniture")
    assert "1, such as bed/test/copy.off of bed/train/bed_0001.off" in capsys.readouterr().out


@pytest.mark.parametrize(("count", "here"), [(20, 20), (40, 3)])
def test_ray_starts_only_when_it_repays_its_start(monkeypatch, count, here):
    """Each item takes a second by this clock, and two cores would halve what is left."""
    monkeypatch.setattr(parallel, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    monkeypatch.setattr(parallel.pyarrow, "cpu_count", lambda: 2)
    monkeypatch.setattr(parallel, "local_ray", lambda **_: nullcontext())
    monkeypatch.setattr(parallel, "map_here", lambda _, items, *more: enumerate(items))
    mapped = list(parallel.parallel_map(None, str, range(count), [1] * count, "auto"))
    assert mapped == [*map(str, range(here)), *range(here, count)]


@pytest.mark.slow
def test_ray_workers_write_the_same_bytes_and_give_the_same_errors(root, ingested):
    def shard_bytes(project):
        return {path.name: path.read_bytes() for path in project.glob("data/shards/furniture/*")}

    write_params(root, runtime={"workers": 2})
    run(root, "rm -r data/shards && pointflow ingest furniture")
    assert shard_bytes(root) == shard_bytes(ingested)

    (root / "data/raw/furniture/table/test/table_0011.off").write_text("OFF\n8 12 0\n0 0")
    [message] = run(root, "pointflow ingest furniture", code=1).splitlines()
    assert message.startswith("Error: data/raw/furniture/table/test/table_0011.off")
    assert shard_bytes(root) == shard_bytes(ingested)
