import numpy as np
import pytest

from pointflow.config.datasets import GeneratedSettings
from pointflow.data.demo.furniture import CLASSES, Piece
from pointflow.data.demo.meshes import write_meshes


def test_boxes_are_closed_and_face_outwards():
    piece = Piece(width=2, depth=3)
    piece.slab(1, 1.5)
    piece.legs(height=1, thickness=0.1)
    vertices, triangles = piece.mesh()
    volume = np.linalg.det(vertices[triangles]).sum() / 6  # the divergence theorem
    assert volume == pytest.approx(2 * 3 * 0.5 + 4 * 0.1 * 0.1)


@pytest.mark.parametrize("name", CLASSES)
def test_furniture_stands_on_the_floor(name):
    for seed in range(30):
        spans = np.array(CLASSES[name](np.random.default_rng(seed)).boxes)
        assert spans[:, 2].min() == 0 and (spans[..., 0] < spans[..., 1]).all()


def test_a_seed_decides_the_bytes_and_no_mesh_repeats(tmp_path):
    def written(name, seed):
        write_meshes(tmp_path / name, GeneratedSettings(train=2, test=1, seed=seed))
        return [path.read_bytes() for path in sorted((tmp_path / name).glob("*/*/*.off"))]

    first = written("a", seed=0)
    assert first == written("b", seed=0)
    assert len({*first, *written("c", seed=1)}) == 2 * 3 * len(CLASSES)
