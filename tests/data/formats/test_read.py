import io
import os
import struct
import subprocess
import sys
from types import SimpleNamespace

import laspy
import numpy as np
import psutil
import pytest

from pointflow.data.formats import SUFFIXES, count, read, stream
from pointflow.errors import InputError


def test_suffixes_match_in_any_case(load):
    assert load(".XyZ", "1 2 3").xyz.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("suffix", sorted(SUFFIXES))
def test_empty_and_foreign_files_are_refused(refusal, suffix):
    assert "empty" in refusal(suffix, b"")
    refusal(suffix, "\n \n")
    refusal(suffix, "<html>\n<body>404 Not Found</body>\n</html>\n")
    refusal(suffix, bytes(range(256)) * 3)


def test_an_unknown_suffix_lists_the_known_ones(refusal):
    assert ".laz" in refusal(".dwg", "1 2 3")


def test_missing_files_and_folders_are_refused(tmp_path):
    (tmp_path / "folder.ply").mkdir()
    for name in ("missing.ply", "folder.ply"):
        with pytest.raises(InputError, match=f"{name}: .*Check the path"):
            read(str(tmp_path / name))


def test_importing_loads_no_heavy_library():
    heavy = {"torch", "open3d", "laspy", "trimesh", "numba", "pyarrow"}
    code = f"import sys, pointflow.data.formats; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


PLY = "ply\nformat {} 1.0\nelement vertex {{}}\n" + "".join(f"property float {a}\n" for a in "xyz")
PCD = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS {{}}\nDATA {}\n"
NPY = "\x93NUMPY\1\0\x50\0{{'descr': '<f4', 'fortran_order': False, 'shape': ({:13}, 3)}}"
HEADERS = [
    (".ply", PLY.format("ascii") + "end_header\n"),
    (".ply", PLY.format("binary_big_endian") + "end_header\n"),
    (".pcd", PCD.format("ascii")),
    (".pcd", PCD.format("binary")),
    (".npy", NPY + " " * 10 + "\n"),
    (".off", "OFF\n{} 0 0\n"),
]


@pytest.fixture
def huge(save):
    """A file of 200 GB that takes no room. No test could read it all."""
    paths = []

    def huge(suffix, head):
        paths.append(save(suffix, head.encode("latin-1") if isinstance(head, str) else head))
        os.truncate(paths[-1], 200 * 10**9 + 1)
        return paths[-1]

    yield huge
    for path in paths:
        path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("suffix", "header"),
    [*HEADERS, (".pcd", PCD.format("binary_compressed")), (".pts", "Yard\n{}\n1 2 3\n")],
)
def test_a_trillion_points_are_refused_from_the_header(huge, suffix, header):
    with pytest.raises(InputError, match=rf"scan\{suffix}: the header declares .*,000,000,000,000"):
        read(huge(suffix, header.format(10**12)))


def test_huge_binary_files_are_refused_from_the_header(huge):
    header = laspy.LasHeader(point_format=6)
    header.point_count = 10**12
    header.write_to(las := io.BytesIO())
    for suffix, head, cause in [
        (".las", las.getvalue(), "declares 1,000,000,000,000 points"),
        (".stl", struct.pack("<80xIf", 2**32 - 1, 1), "declares 4,294,967,295 triangles"),
        (".e57", struct.pack("<8s8xQ", b"ASTM-E57", 10**12), "declares 1,000,000,000,000 bytes"),
        (".bin", b"", "not whole points"),
    ]:
        with pytest.raises(InputError, match=rf"scan\{suffix}: .*{cause}"):
            read(huge(suffix, head))


@pytest.mark.parametrize(("suffix", "header"), HEADERS)
def test_a_file_beyond_memory_is_counted_but_not_read(huge, suffix, header):
    path = huge(suffix, header.format(10**10))
    assert count(path) == 10**10
    with pytest.raises(InputError, match=r"200\.0 GB is too much to read at once\. The limit is"):
        read(path)


def test_the_limit_is_on_what_a_file_expands_to(tmp_path, monkeypatch):
    np.savez_compressed(path := tmp_path / "zeros.npz", points=np.zeros((10**4, 3)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**6))
    assert path.stat().st_size < 1000
    with pytest.raises(InputError, match="too much to read"):
        read(path)


def test_other_formats_stream_as_one_run(save):
    path = save(".xyz", "1 2 3\n4 5 6")
    assert (count(path), [len(run.xyz) for run in stream(path, points=1)]) == (None, [2])
