import io

import numpy as np
import pytest

TABLE = np.arange(20).reshape(5, 4) / 4
XYZ = TABLE[:, :3]


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "<f4", ">f8"])
def test_tables_of_any_float_and_layout(load, dtype, order):
    cloud = load(".npy", npy(TABLE.astype(dtype, order=order)))
    np.testing.assert_array_equal(cloud.xyz, XYZ, strict=True)
    extra = cloud.attributes["column_4"]
    np.testing.assert_array_equal(extra, TABLE[:, 3])
    assert extra.dtype.isnative and extra.flags.writeable


def test_records_keep_their_names(load):
    records = np.array([(7, 1, 2, 3)], [("Label", "u1"), ("X", "f4"), ("Y", "f4"), ("Z", "f4")])
    cloud = load(".npy", npy(records))
    assert (cloud.xyz.tolist(), cloud.attributes["label"].tolist()) == ([[1, 2, 3]], [7])


def test_pickles_are_never_loaded(refusal):
    class Noisy:
        def __reduce__(self):
            return print, ("unpickled",)

    array = np.array([Noisy()])
    assert "pickled" in refusal(".npy", npy(array))
    assert "array 'meta'" in refusal(".npz", npz(points=XYZ, meta=array))


@pytest.mark.parametrize("shape", [(), (6,), (5, 2), (3, 1024), (2, 5, 3)])
def test_other_shapes_are_refused(refusal, shape):
    assert f"shape {shape}" in refusal(".npy", npy(np.zeros(shape)))


@pytest.mark.parametrize("dtype", [complex, str, bool])
def test_coordinates_must_be_real_numbers(refusal, dtype):
    assert "no numeric x, y and z" in refusal(".npy", npy(XYZ.astype(dtype)))


def test_a_huge_shape_is_refused(refusal):
    content = npy(XYZ).replace(b"(5, 3), }" + b" " * 10, b"(50000000000, 3), }")
    assert "declares 1,200,000,000,000 data bytes" in refusal(".npy", content)


def test_archives_are_read_by_name(load):
    cloud = load(".npz", npz(Points=XYZ, normals=-XYZ, faces=[[0, 1, 2, 3]], scale=2.0))
    np.testing.assert_equal((cloud.xyz, cloud.attributes), (XYZ, {"normal": -XYZ}))
    assert cloud.triangles.tolist() == [[0, 1, 2], [0, 2, 3]]
    np.testing.assert_equal(load(".npz", npz(arr_0=XYZ)).xyz, XYZ)
    np.testing.assert_equal(load(".npz", npz(**dict(zip("xyz", XYZ.T, strict=True)))).xyz, XYZ)


def test_ambiguous_archives_and_bad_faces_are_refused(refusal):
    assert "found: a, b" in refusal(".npz", npz(a=XYZ, b=XYZ))
    assert "face 1: a face index" in refusal(".npz", npz(xyz=XYZ, faces=[[0, 1, 5]]))


def test_damage(check_damage):
    check_damage(".npy", npy(TABLE))
    check_damage(".npz", npz(points=XYZ, faces=[[0, 1, 2]]))


def test_a_labelled_table_becomes_records_of_the_same_type(save, label):
    out = np.load(label(save(".npy", npy(TABLE.astype("f2")))))
    assert out.dtype.names == ("x", "y", "z", "column_4", "label", "confidence")
    np.testing.assert_array_equal(out["y"], TABLE[:, 1].astype("f2"), strict=True)


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"arr_0": TABLE}, {"points", "label"}),
        (
            {"XYZ": XYZ, "Label": np.arange(5), "Pose": np.eye(4)},
            {"XYZ", "Label", "original_label", "Pose"},
        ),
        ({"pos": XYZ, "label": np.array("chair")}, {"pos", "label", "original_label"}),
        ({"pos": np.rec.fromarrays(TABLE.T, names="x,y,z,label")}, {"pos", "label"}),
    ],
)
def test_a_labelled_archive_keeps_all_its_arrays(save, label, arrays, names):
    with np.load(label(save(".npz", npz(**arrays)))) as out:
        assert set(out) == names | {"confidence"}
        assert {a.tobytes() for a in arrays.values()} <= {a.tobytes() for a in out.values()}
