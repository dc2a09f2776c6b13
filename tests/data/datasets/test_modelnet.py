import h5py
import numpy as np
import pytest

from pointflow.data.datasets.modelnet import ModelNet
from pointflow.errors import InputError
from pointflow.storage import write_file

# A pole along y, and then two points that `points: 2` must leave out.
STORED = np.float32([[0, 1, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0]])
UPRIGHT = [[0, 0, 1], [0, 0, -1]]


def rows_of(folder, **options):
    dataset = ModelNet(folder, **options)
    survey = dataset.survey()
    rows = [row for source in survey.sources for row in dataset.rows(source)]
    return [(survey.classes[row["label"]], row["split"]) for row in rows], rows


@pytest.fixture
def hdf5(tmp_path):
    write_file(tmp_path / "shape_names.txt", "bed\r\nnight_stand\r\n\r\n")
    for split, files in {"train": [[0, 1], [1]], "test": [[0]]}.items():
        names = [f"ply_data_{split}{number}.h5" for number in range(len(files))]
        listed = [f"data/modelnet40_ply_hdf5_2048/{name}\n" for name in names]
        write_file(tmp_path / f"{split}_files.txt", "".join(listed))
        for name, labels in zip(names, files, strict=True):
            with h5py.File(tmp_path / name, "w") as file:
                file["data"] = file["normal"] = [STORED] * len(labels)
                file["label"] = np.uint8(labels)[:, None]
    return tmp_path


def test_hdf5_release_gives_its_first_points_upright(hdf5):
    placed, rows = rows_of(hdf5, points=2, normals=True)
    assert placed == [("bed", "train"), *[("night_stand", "train")] * 2, ("bed", "test")]
    assert all(row["xyz"].tolist() == row["normal"].tolist() == UPRIGHT for row in rows)
    assert len({row["name"] for row in rows}) == 4


def test_hdf5_faults_are_named(hdf5):
    path = hdf5 / "ply_data_test0.h5"
    with h5py.File(path, "a") as file:
        del file["normal"]
        file["label"][0] = 2
    with pytest.raises(InputError, match=r"test0\.h5 has no `normal`"):
        rows_of(hdf5, normals=True)
    with pytest.raises(InputError, match=r"test0\.h5\[0\] has the label 2"):
        rows_of(hdf5)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"test0\.h5 cannot be read"):
        rows_of(hdf5)
    (hdf5 / "shape_names.txt").unlink()
    with pytest.raises(InputError, match=r"shape_names\.txt is missing"):
        rows_of(hdf5)


def test_resampled_release_holds_both_modelnets(tmp_path):
    names = [f"class_{number:02}" for number in range(40)]
    for name in names:
        (tmp_path / name).mkdir()
        for number in (1, 2):
            path = tmp_path / name / f"{name}_000{number}.txt"
            np.savetxt(path, np.hstack([5 * STORED, STORED]), "%.6f", ",")
    for count in (10, 40):
        for split, number in (("train", 1), ("test", 2)):
            ids = [f"{name}_000{number}" for name in names[-count:]]
            write_file(tmp_path / f"modelnet{count}_{split}.txt", "\n".join(ids))

    placed, rows = rows_of(tmp_path, points=2, normals=True)
    assert placed == [(name, split) for split in ("train", "test") for name in names]
    assert all(row["xyz"].tolist() == row["normal"].tolist() == UPRIGHT for row in rows)
    assert rows_of(tmp_path, classes=10)[0][:10] == [(name, "train") for name in names[30:]]


def test_real_modelnet40_has_its_published_counts(real_data):
    survey = ModelNet(real_data / "modelnet40").survey()
    splits = [source.split for source in survey.sources]
    assert (splits.count("train"), splits.count("test")) == (9843, 2468)
    assert [survey.classes[label] for label in (0, 23, 39)] == ["airplane", "night_stand", "xbox"]


def test_real_meshes_become_unit_shapes(real_data, tmp_path):
    glued = (real_data / "formats" / "bathtub_0002.off").read_bytes()
    write_file(tmp_path / "bathtub" / "train" / "bathtub_0002.off", glued)
    rows = rows_of(real_data / "modelnet10_meshes")[1] + rows_of(tmp_path)[1]
    radii = np.linalg.norm([row["xyz"] for row in rows], axis=2)
    assert radii.shape == (281, 1024)
    np.testing.assert_allclose(radii.max(axis=1), 1, rtol=1e-6)
