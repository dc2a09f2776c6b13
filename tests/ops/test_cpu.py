"""What only the CPU kernels have: threads, a cache, and an index that could degenerate."""

import importlib.util
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pointflow import ops
from pointflow.ops.cpu import compiler, threads
from pointflow.ops.cpu.ordering import kd_order
from tests.ops.cases import KINDS, cloud, pack

POINTS, OFFSETS = pack([cloud("lattice", 20_000), cloud("uniform", 3_000)])


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    monkeypatch.setenv("POINTFLOW_OPS", "auto")


def search_all(*_):
    return (
        ops.knn(POINTS, 8, offsets=OFFSETS),
        ops.ball_query(POINTS, POINTS, 0.1, 8, OFFSETS, OFFSETS),
        ops.farthest_point_sample(POINTS, 500, OFFSETS),
    )


def run_script(script):
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.parametrize("openmp", [True, False])
def test_results_do_not_depend_on_the_threads(set_threads, monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp", None)
    set_threads(1)
    expected = search_all()
    for count in (2, 5):
        set_threads(count)
        assert_close(search_all(), expected, rtol=0, atol=0)
        assert torch.get_num_threads() == count


def test_python_threads_can_search_at_once():
    expected = search_all()
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(search_all, range(6)):
            assert_close(found, expected, rtol=0, atol=0)


def test_an_error_in_a_kernel_reaches_the_caller(set_threads):
    def fail(queue):
        raise MemoryError

    set_threads(2)
    with pytest.raises(MemoryError):
        threads.run(fail, 2, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_search():
    run_script("""
import os, signal, torch
from pointflow import ops
torch.set_num_threads(2)
points = torch.rand(50_000, 3)
expected = ops.knn(points, 4)[0].numpy()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int((ops.knn(points, 4)[0].numpy() != expected).any()))
assert os.wait()[1] == 0
""")


@pytest.mark.skipif(not importlib.util.find_spec("open3d"), reason="needs Open3D")
def test_importing_open3d_first_is_harmless():
    run_script("""
import open3d, torch, warnings
warnings.simplefilter("error")
from pointflow import ops
assert ops.knn(torch.rand(5000, 3), 1)[0].flatten().tolist() == list(range(5000))
""")


def test_editing_a_shared_file_renames_the_cache_entries(tmp_path):
    folder = shutil.copytree(Path(compiler.__file__).parent, tmp_path / "cpu")

    def entry_name():
        spec = importlib.util.spec_from_file_location("copy", folder / "compiler.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.kernel(lambda: None).py_func.__qualname__

    before = entry_name()
    assert entry_name() == before
    (folder / "lanes.py").write_text("")
    assert entry_name() != before


@pytest.mark.parametrize("kind", KINDS)
def test_tiles_do_not_overlap(kind):
    """Searches would stay exact with a bad ordering, but turn quadratic."""
    points = cloud(kind, 16 * 625).numpy()
    records = kd_order(points, np.array([0, len(points)]))
    assert sorted(records.view(np.int32)[:, 3]) == list(range(len(points)))
    tiles = records[:, :3].reshape(-1, 16, 3)
    precedes = (tiles.max(axis=1)[:, None] <= tiles.min(axis=1)).any(axis=2)
    assert precedes[np.triu_indices(len(tiles), 1)].all()
