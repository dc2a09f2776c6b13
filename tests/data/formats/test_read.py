import subprocess
import sys

import pytest

from pointflow.data.formats import SUFFIXES, read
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
    assert ".laz" in refusal(".e57", "1 2 3")


def test_missing_files_and_folders_are_refused(tmp_path):
    (tmp_path / "folder.ply").mkdir()
    for name in ("missing.ply", "folder.ply"):
        with pytest.raises(InputError, match=f"{name}: .*Check the path"):
            read(str(tmp_path / name))


def test_importing_loads_no_heavy_library():
    heavy = {"torch", "open3d", "laspy", "trimesh", "numba", "pyarrow"}
    code = f"import sys, pointflow.data.formats; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
