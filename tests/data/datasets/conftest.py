from types import SimpleNamespace

import numpy as np
import pytest

from pointflow.data.shards import Shards
from pointflow.stages.ingest import ingest
from tests.projects import write_params


@pytest.fixture
def ingest_rows(tmp_path, capsys):
    """Runs the stage, and gives its shards, its words, and the rows by name."""

    def run(format, path, **settings):
        dataset = {"format": format, "path": str(path), **settings}
        ingest(write_params(tmp_path, datasets={"d": dataset}, runtime={"workers": 1}), "d")
        shards = Shards(tmp_path / "data/shards/d")
        rows = {shards[row]["name"]: shards[row] for row in range(len(shards))}
        said = capsys.readouterr().out
        return SimpleNamespace(shards=shards, manifest=shards.manifest, rows=rows, said=said)

    return run


@pytest.fixture
def ingest_scans(ingest_rows):
    """Runs the stage, and gives its manifest, its words, and each scan's points in file order."""

    def run(format, path, **settings):
        done = ingest_rows(format, path, **settings)
        shards = done.shards
        names, scans = shards.column("name"), {}
        for name in dict.fromkeys(names.tolist()):
            tiles = [shards[row] for row in np.flatnonzero(names == name)]
            order = np.concatenate([tile["index"] for tile in tiles]).argsort()
            sizes = [len(tile["index"]) for tile in tiles]
            scan = {
                key: np.concatenate([tile[key] for tile in tiles])[order]
                for key in ["xyz", "label", *shards.manifest.features]
            }
            scan["xyz"] = scan["xyz"] + tiles[0]["origin"]
            scan["split"] = np.repeat([tile["split"] for tile in tiles], sizes)[order]
            scans[name] = SimpleNamespace(**scan, group=tiles[0]["group"])
        return SimpleNamespace(manifest=shards.manifest, scans=scans, said=done.said)

    return run
