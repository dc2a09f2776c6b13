import os
from dataclasses import replace

import pytest

from pointflow.errors import InputError
from pointflow.runtime.node_cache import Parcel, Sandbox
from pointflow.storage import S3Path, file_digest


@pytest.fixture
def parcels(tmp_path):
    """Three files of 100 bytes, by their names."""
    found = {}
    for name in "abc":
        (stored := tmp_path / name).write_text(name * 100)
        found[name] = Parcel(f"/project/{name}", file_digest(stored), 100, stored)
    return found


def fetch(tmp_path, *parcels):
    sandbox = Sandbox(str(tmp_path / "cache"))
    sandbox.fetch(parcels, most_bytes=250)
    return sandbox


def cached(sandbox):
    return sorted(file.read_text()[0] for file in sandbox.files.iterdir())


def test_the_file_unused_for_longest_makes_room(tmp_path, parcels):
    files = fetch(tmp_path, parcels["a"], parcels["b"]).files
    for file in files.iterdir():
        os.utime(file, (0, 0))
    parcels["a"].stored.unlink()  # It is not fetched twice.
    fetch(tmp_path, parcels["a"])
    sandbox = fetch(tmp_path, parcels["c"])
    assert cached(sandbox) == ["a", "c"]
    assert sandbox.holding("/project/c").read_text() == "c" * 100


def test_files_in_use_stay_and_what_does_not_fit_is_read_in_place_or_refused(tmp_path, parcels):
    busy = fetch(tmp_path, parcels["a"], parcels["b"])
    assert fetch(tmp_path, parcels["c"]).holding("/project/c").resolve() == parcels["c"].stored
    assert cached(busy) == ["a", "b"]
    with pytest.raises(InputError, match=r"Raise runtime\.cache_gb"):
        fetch(tmp_path, replace(parcels["c"], stored=S3Path("bucket/c", ())))


def test_a_damaged_file_never_enters_the_cache(tmp_path, parcels):
    parcels["a"].stored.write_text("x" * 100)
    with pytest.raises(InputError, match="a is damaged"):
        fetch(tmp_path, parcels["a"])
    assert cached(fetch(tmp_path)) == []
