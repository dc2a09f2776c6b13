import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pointflow.data.scenes.voxels import voxelise


@given(st.integers(0, 500), st.sampled_from([0.25, 1, 64]), st.sampled_from([1, 10, 1e7]))
def test_voxels_are_the_distinct_floors(count, size, spread):
    xyz = np.random.default_rng(count).normal(0, spread, (count, 3)).astype(np.float32)
    voxels, cells = voxelise(xyz, size), np.floor(xyz / size)
    assert len(voxels.counts) == len(np.unique(cells, axis=0))
    assert np.array_equal(cells[voxels.member(0)][voxels.ids], cells)
    rounds = [voxels.member(number) for number in range(voxels.counts.max(initial=0))]
    assert set(np.ravel(rounds)) == set(range(count))


def test_each_member_is_drawn_as_often():
    voxels = voxelise(np.float32([[0, 0, 0], [5, 0, 0], [0.5, 0, 0], [0, 0.5, 0]]), 1)
    random = np.random.default_rng(0)
    drawn = np.bincount(np.ravel([voxels.any_member(random) for _ in range(900)]))
    assert np.abs(drawn - [300, 900, 300, 300]).max() < 45
