"""What is particular to it. `test_segmenters` and `test_classifiers` check the rest."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from pointflow.data.clouds import Clouds
from pointflow.models.point_transformer_v3.attention import Attention, RelativeAttention
from pointflow.models.point_transformer_v3.blocks import Block
from pointflow.models.point_transformer_v3.patches import cut, find_patches
from pointflow.models.point_transformer_v3.voxels import voxelise
from pointflow.ops.curves import CURVES, curve_codes
from tests.models.test_segmenters import build, crops, pack, tiny

NAME = "point_transformer_v3"


def voxels_of(*sizes):
    clouds = pack(crops(*sizes))
    return voxelise(clouds.xyz, clouds.features, clouds.offsets, 0.01, CURVES)[0]


def test_points_share_the_voxel_of_their_own_cloud():
    xyz = torch.tensor([[2.5, 1, 0], [-0.5, 1, 0], [2.1, 1.9, 0.9], [2.5, 1, 0]])
    features = torch.tensor([[1.0], [2], [5], [7]])
    voxels, means, homes = voxelise(xyz, features, torch.tensor([0, 3, 4]), 1, ["z"])
    assert voxels.cells.tolist() == [[0, 0, 0], [3, 0, 0], [0, 0, 0]]
    assert (means.flatten().tolist(), homes.flatten().tolist()) == ([2, 3, 7], [1, 0, 1, 2])
    assert voxels.offsets.tolist() == [0, 2, 3]


def test_a_coarser_voxel_holds_the_cells_that_halve_to_it():
    fine = voxels_of(900, 300)
    coarse, children, parents = fine.coarser()
    assert coarse.cells[parents[:, 0]].equal(fine.cells // 2)
    sizes = [len((part // 2).unique(dim=0)) for part in fine.cells.tensor_split(fine.offsets[1:-1])]
    assert coarse.offsets.diff().tolist() == sizes and sum(sizes) < len(fine.cells)
    assert parents[children[children >= 0], 0].equal((children >= 0).nonzero()[:, 0])
    assert (children >= 0).sum() == len(fine.cells)
    assert (coarse.codes[2] % 8**15).equal(curve_codes(coarse.cells, "hilbert", 15))


def test_a_short_last_patch_borrows_keys_and_a_short_cloud_does_not():
    ranks, slots, offsets = cut(torch.tensor([0, 7, 9, 12]), 3)
    assert ranks.tolist() == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 9, 10, 11]
    assert slots.tolist() == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13]
    assert offsets.tolist() == [0, 3, 6, 9, 11, 14]


@pytest.mark.parametrize("kind", [Attention, RelativeAttention])
def test_patch_attention_is_dense_attention_masked_to_runs_of_the_curve(kind):
    torch.manual_seed(0)
    voxels, layer = voxels_of(21, 5, 16), kind(8, 2)
    cells, features = voxels.cells, torch.randn(42, 8, requires_grad=True)
    allowed = torch.zeros(42, 42, dtype=torch.bool)
    for first, last in [(0, 21), (21, 26), (26, 42)]:
        order = first + curve_codes(cells[first:last], "hilbert").argsort()
        for start in range(0, len(order), 8):
            allowed[order[start : start + 8, None], order[: start + 8][-8:]] = True
    q, k, v = layer.qkv(features).view(42, 3, 2, 4).permute(1, 2, 0, 3)
    logits = (q @ k.mT / 2).masked_fill(~allowed, -torch.inf)
    if kind is RelativeAttention:
        layer.tables.data.normal_()
        rows = (cells[:, None] - cells).clamp(-15, 15) + 15
        logits = logits + sum(layer.tables[a][rows[..., a]] for a in range(3)).movedim(2, 0)
    expected = layer.mix((logits.softmax(dim=2) @ v).transpose(0, 1).flatten(1))
    found = find_patches(voxels, 8, 4, None)[2].each(layer, features)
    assert_close(found, expected)
    leaves, pull = [features, *layer.parameters()], torch.randn(42, 8)
    assert_close(*(torch.autograd.grad(each, leaves, pull) for each in (found, expected)))


def test_training_shuffles_the_curves_of_each_cloud_by_its_seed():
    voxels = voxels_of(30, 30)
    curves = [each.rows.view(2, 30) for each in find_patches(voxels, 30, 4, None)]

    def shuffles(*seeds):
        found = [each.rows.view(2, 30) for each in find_patches(voxels, 30, 4, torch.tensor(seeds))]
        return [
            tuple(n for rows, n in product(found, range(4)) if rows[cloud].equal(curves[n][cloud]))
            for cloud in range(2)
        ]

    firsts, seconds = zip(*(shuffles(seed, 7) for seed in range(12)), strict=True)
    assert all(sorted(each) == [0, 1, 2, 3] for each in firsts)
    assert len(set(firsts)) > 6 and set(seconds) == {firsts[7]}


@pytest.mark.parametrize("changes", [{"drop_path": 0.5, "patch": 999}, {}], ids=["paths", "curves"])
def test_randomness_follows_from_the_seeds_and_ends_with_training(changes):
    model, clouds = tiny(NAME, **changes), pack(crops(200))
    other = replace(clouds, seeds=clouds.seeds + 1)
    assert model(clouds).equal(model(clouds))
    assert not torch.allclose(model(clouds), model(other), atol=1e-3)
    assert model.eval()(clouds).equal(model(other))


def test_the_order_of_points_and_a_move_by_whole_voxels_change_nothing():
    model, clouds = tiny(NAME, voxel=0.0625).eval(), pack(crops(200))
    moved = replace(clouds, xyz=clouds.xyz.flip(0) - 0.1875, features=clouds.features.flip(0))
    assert_close(model(moved).flip(0), model(clouds))


def test_a_point_beyond_the_grid_leaves_the_others_their_neighbours():
    clouds = pack(crops(200))
    xyz = torch.cat([clouds.xyz, torch.full((1, 3), -(2.0**16 * 3 + 100) / 16)])
    strayed = Clouds(xyz, xyz, torch.tensor([0, 201]), clouds.seeds)
    near, far = (
        voxelise(each.xyz, each.xyz, each.offsets, 1 / 16, ["z"]) for each in (clouds, strayed)
    )
    assert len(far[0].cells) == len(near[0].cells) + 1
    assert (far[0].neighbours >= 0).sum() == (near[0].neighbours >= 0).sum() + 1 > 500


def test_drop_path_rises_through_the_encoder_and_falls_through_the_decoder():
    blocks = [each for each in build(NAME, widths=[16] * 5).modules() if isinstance(each, Block)]
    expected = [0.3 * n / 13 for n in range(14)] + [0.3 * n / 7 for n in reversed(range(8))]
    assert [block.drop_attention.probability for block in blocks] == pytest.approx(expected)
