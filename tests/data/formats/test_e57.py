import math
import struct
import sys

import numpy as np
import pytest

from pointflow.data.formats import read

libe57 = pytest.importorskip("pye57.libe57")

TURNED = {  # A quarter turn about z, and then far from the origin.
    "rotation": {"x": 0, "y": 0, "z": math.sqrt(0.5), "w": math.sqrt(0.5)},
    "translation": {"x": 770_000.125, "y": 6_277_500.25, "z": 10},
}
CARTESIAN = {
    "cartesianX": [1.0, 0.0, 9.0],
    "cartesianY": [0.0, 2.0, 9.0],
    "cartesianZ": [0.5, 0.0, 9.0],
    "cartesianInvalidState": [0, 0, 2],
    "colorRed": [65_535, 300, 0],
    "colorGreen": [1, 2, 3],
    "colorBlue": [4, 5, 6],
    "nor:normalX": [1.0, 0.0, 0.0],
    "nor:normalY": [0.0, 0.0, 0.0],
    "nor:normalZ": [0.0, 1.0, 0.0],
}
SPHERICAL = {
    "sphericalRange": [2.0, 7.0],
    "sphericalAzimuth": [math.pi, 0.0],
    "sphericalElevation": [math.pi / 6, 0.0],
    "sphericalInvalidState": [0, 1],
    "timeStamp": [1.25, 2.5],
}


@pytest.fixture(scope="module")
def e57(tmp_path_factory):
    """The bytes of a posed scan in Cartesian coordinates, and an unposed one in spherical."""
    path = tmp_path_factory.mktemp("e57") / "two.e57"
    file = libe57.ImageFile(str(path), "w")
    file.extensionsAdd("", libe57.E57_V1_0_URI)
    file.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")

    def structure(children):
        node = libe57.StructureNode(file)
        for name, child in children.items():
            if isinstance(child, int | float):
                child = libe57.FloatNode(file, child)
            node.set(name, structure(child) if isinstance(child, dict) else child)
        return node

    def kind(name, values):
        if name == "cartesianZ":
            return libe57.ScaledIntegerNode(file, 0, 0, 1000, 0.25, 0.0)
        return libe57.IntegerNode(file, 0, 0, max(values)) if type(values[0]) is int else 0.0

    file.root().set("coordinateMetadata", libe57.StringNode(file, "EPSG:2154"))
    file.root().set("data3D", scans := libe57.VectorNode(file, True))
    for columns, extras in [(CARTESIAN, {"pose": TURNED}), (SPHERICAL, {})]:
        prototype = structure({name: kind(name, values) for name, values in columns.items()})
        points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
        scans.append(structure({"points": points, **extras}))
        table, buffers = np.array(list(columns.values())), libe57.VectorSourceDestBuffer()
        for name, row in zip(columns, table, strict=True):
            buffers.append(libe57.SourceDestBuffer(file, name, row, len(row), True, True))
        writer = points.writer(buffers)
        writer.write(table.shape[1])
        writer.close()
    file.close()
    return path.read_bytes()


def edited(content, old, new):
    """With some of its XML replaced by as many bytes, and each page's CRC-32C made good."""

    def checksum(page):
        crc = 0xFFFFFFFF
        for byte in page:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        return struct.pack(">I", crc ^ 0xFFFFFFFF)

    data = b"".join(content[at : at + 1020] for at in range(0, len(content), 1024))
    data = data.replace(old, new, 1)
    return b"".join(
        page + checksum(page) for page in (data[at : at + 1020] for at in range(0, len(data), 1020))
    )


def test_scans_are_posed_and_invalid_points_keep_their_place(load, e57):
    cloud = load(".E57", e57)
    expected = [
        [770_000.125, 6_277_501.25, 10.5],
        [769_998.125, 6_277_500.25, 10],
        [np.nan] * 3,
        [-math.sqrt(3), 0, 1],
        [np.nan] * 3,
    ]
    np.testing.assert_allclose(cloud.xyz, expected, rtol=0, atol=1e-9)
    normals = cloud.attributes.pop("normal")
    np.testing.assert_allclose(normals[:2], [[0, 1, 0], [0, 0, 1]], atol=1e-15)
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == {
        "colour": [[65_535, 1, 4], [300, 2, 5], [0, 3, 6], [0, 0, 0], [0, 0, 0]],
        "time_stamp": [0, 0, 0, 1.25, 2.5],
        "scan": [0, 0, 0, 1, 1],
    }
    assert cloud.crs == "EPSG:2154"


def test_labels_go_in_a_ply(save, label, e57):
    target = label(save(".e57", e57))
    assert (target.name, read(target).attributes["label"].tolist()) == (
        "scan.e57.ply",
        [1, 2, 3, 1, 2],
    )


@pytest.mark.parametrize("claim", [10**12, 900])
def test_a_false_count_is_refused(refusal, e57, claim):
    old = b'recordCount="3">\n        <prototype type="Structure">\n      '
    new = f'recordCount="{claim}"><prototype type="Structure">'.encode().ljust(len(old))
    message = refusal(".e57", edited(e57, old, new))
    assert "declares 1,000,000,000,002 points" in message if claim > 900 else "damaged" in message


def test_without_the_extra_the_error_says_what_to_install(refusal, e57, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    monkeypatch.delitem(sys.modules, "pointflow.data.formats.e57", raising=False)
    assert 'pip install "pointflow[e57]"' in refusal(".e57", e57)


def test_damage(check_damage, e57):
    check_damage(".e57", e57)
