import re
import struct

import pytest

CORNERS = [[0, 0, 0], [1, 0, 0], [0, 1.5, 0]]
FACET = (
    "facet normal 0 0 1\n outer loop\n"
    "  vertex 0 0 0\n  vertex 1e0 0 0\n  vertex 0 1.5 0\n"
    " endloop\nendfacet\n"
)
TEXT = f"solid part\n{FACET * 2}endsolid\n"


def binary(count=2):
    facet = struct.pack("<12fH", 0, 0, 1, *CORNERS[0], *CORNERS[1], *CORNERS[2], 0)
    return struct.pack("<80sI", b"solid, says this binary file".ljust(80), count) + facet * 2


@pytest.mark.parametrize("content", [TEXT, TEXT.upper(), binary()], ids=["text", "upper", "binary"])
def test_each_triangle_has_its_own_vertices(load, content):
    cloud = load(".stl", content)
    assert cloud.xyz.tolist() == CORNERS * 2
    assert cloud.triangles.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("count", [1, 2**32 - 1])
def test_a_wrong_count_is_refused(refusal, count):
    assert re.search(rf"declares {count:,} triangles but .* 2\.", refusal(".stl", binary(count)))


def test_a_missing_vertex_is_located(refusal):
    assert "line 2: the facet" in refusal(".stl", TEXT.replace("vertex 0 0 0", "", 1))


def test_damage(check_damage):
    check_damage(".stl", TEXT, undetectable=1)
    check_damage(".stl", binary())
