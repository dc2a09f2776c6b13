from dataclasses import replace
from fnmatch import fnmatch

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pointflow import ops
from pointflow.config.stratified import StratifiedSettings
from pointflow.data.clouds import Clouds
from pointflow.errors import InputError
from pointflow.models.levels import Level
from pointflow.models.stratified import StratifiedTransformer
from pointflow.models.stratified.geometry import grids, pyramid, table_length
from pointflow.models.stratified.kpconv import KPConv
from pointflow.ops import dispatch
from pointflow.ops.window_attention.layout import Layout
from pointflow.ops.window_attention.reference import list_pairs

THIN = {"widths": [8, 16, 16], "depths": [2, 2, 1], "heads": [1, 2, 1]}
VARIANTS = [
    {},
    {"form": "scannet", "depths": [0, 2, 1]},
    {"attention": "dense"},
    {"attention": "vanilla"},
    {"shift": False},
    {"encoding": []},
    {"encoding": ["key"]},
    *({"embedding": name} for name in ("linear", "max", "average", "point_transformer")),
]
each_variant = pytest.mark.parametrize("options", VARIANTS, ids=str)


def build(voxel=0.04, **options):
    torch.manual_seed(0)
    return StratifiedTransformer(classes=5, features=4, voxel=voxel, **THIN | options)


def floors(*sizes):
    """Rough square patches, about as dense as 4 cm voxels. Each follows from its size."""
    clouds = []
    for size in sizes:
        random, side = np.random.default_rng(size), 0.04 * size**0.5
        xyz = random.random((size, 3)) * [side, side, 0.1]
        clouds.append({"xyz": xyz, "colour": random.normal(size=(size, 4))})
    return Clouds.pack(clouds, ["colour"], sizes)


@pytest.mark.parametrize(
    ("form", "classes", "attention", "expected"),
    [
        ("s3dis", 13, "stratified", 8_022_925),
        ("s3dis", 13, "vanilla", 7_367_149),
        ("scannet", 20, "stratified", 18_798_572),
        ("scannet", 20, "vanilla", 17_204_492),
    ],
)
def test_parameter_counts_are_those_worked_out_from_the_layers(form, classes, attention, expected):
    with torch.device("meta"):
        model = StratifiedTransformer(classes, 6, 0.04, form=form, attention=attention)
    assert sum(each.numel() for each in model.parameters()) == expected


def test_one_pattern_selects_the_transformer_blocks():
    named = build(embedding="point_transformer").named_parameters()
    selected = sum(each.numel() for name, each in named if fnmatch(name, "*.blocks.*"))
    assert selected == sum(12 * c * c + 13 * c + 9 * 64 * c for c in (8, 8, 16, 16, 16))


@each_variant
def test_kernels_give_the_logits_and_gradients_of_plain_torch(options):
    model, clouds, results = build(**options), floors(300, 1, 40), []
    for choice in ("auto", "reference"):
        with dispatch.choosing(choice):
            logits = model(clouds)
            results.append([logits, *torch.autograd.grad(logits.sin().sum(), model.parameters())])
    assert logits.shape == (341, 5)
    assert_close(*results, rtol=1e-3, atol=1e-3)


@each_variant
def test_batch_mates_change_nothing_in_evaluation(options):
    model = build(**options).eval()
    together = model(floors(90, 1, 200)).split([90, 1, 200])
    for logits in together:
        assert_close(logits, model(floors(len(logits))), rtol=1e-4, atol=1e-7)


@each_variant
def test_a_single_point_trains(options):
    model = build(**options)
    model(floors(1)).sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())


@pytest.mark.parametrize("options", [{"attention": "dense"}, {"shift": False}], ids=str)
def test_ablations_with_the_same_weights_change_the_result(options):
    clouds = floors(300)
    assert not torch.allclose(build()(clouds), build(**options)(clouds), atol=1e-4)


def test_data_eight_times_as_large_gives_the_same_logits():
    clouds = floors(300)
    assert torch.equal(build()(clouds), build(voxel=0.32)(replace(clouds, xyz=clouds.xyz * 8)))


def test_a_far_outlier_is_harmless():
    clouds = floors(300)
    clouds.xyz[7] = torch.tensor([1e7, 1e7, 1e5])
    assert build()(clouds).isfinite().all()


def test_it_runs_under_autocast():
    model, clouds = build(form="scannet").eval(), floors(200)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(clouds)
    logits.sum().backward()
    expected = model(clouds)
    assert_close(logits.float(), expected, rtol=0, atol=0.05 * expected.abs().max().item())


def test_drop_path_rises_as_in_the_authors_code_and_follows_the_seeds():
    with torch.device("meta"):
        stages = StratifiedTransformer(20, 6, 0.02, form="scannet").stages
    rates = [block.drop_attention.probability for stage in stages for block in stage.blocks]
    assert_close(torch.tensor(rates), torch.linspace(0, 0.3, 21)[3:])
    model, clouds = build(), floors(100)
    assert torch.equal(model(clouds), model(clouds))
    assert not torch.equal(model(clouds), model(replace(clouds, seeds=clouds.seeds + 1)))


@pytest.mark.parametrize("thinning", [2, 8])
def test_every_subset_is_a_farthest_point_sample_of_its_own_stage(thinning):
    clouds = floors(300, 1, 40)
    settings = StratifiedSettings(**THIN, thinning=thinning)
    levels, sparse = pyramid(Level(clouds.xyz, clouds.offsets), settings)
    assert [level.sizes.tolist() for level in levels] == [[300, 1, 40], [76, 1, 11], [20, 1, 3]]
    for fine, coarse, keys in zip(levels, levels[1:], sparse, strict=False):
        kept = ops.farthest_point_sample(fine.xyz, coarse.sizes, fine.offsets)
        assert torch.equal(coarse.xyz, fine.xyz[kept])
        counts = fine.sizes // thinning + 1
        assert torch.equal(keys, ops.farthest_point_sample(fine.xyz, counts, fine.offsets))


@pytest.mark.parametrize("attention", ["stratified", "vanilla"])
@pytest.mark.parametrize(("form", "side", "step"), [("s3dis", 0.32, 0.02), ("scannet", 0.2, 0.01)])
def test_table_rows_follow_the_authors_formulas(attention, form, side, step):
    settings, clouds = StratifiedSettings(form=form, attention=attention), floors(400)
    length, xyz = table_length(settings), clouds.xyz.double()
    both = grids(Level(clouds.xyz, clouds.offsets), torch.arange(100), 1, settings)
    for shift, (windows, *encoding) in zip((0, side / 2), both, strict=True):
        query, key, rows = list_pairs(Layout(*windows[:2], *encoding), length)
        if attention == "vanilla":
            cells = (xyz - xyz.amin(dim=0) + shift) % side // step
            expected = cells[query] - cells[key] + round(side / step) - 1
        else:
            offset = (xyz[query] - xyz[key]).round(decimals=5)
            # The last term keeps float64 from falling just short of an exact multiple.
            expected = ((offset + 2 * side - 1e-4 + 1e-12) // step).clamp(min=0)
        differing = rows.T % length != expected
        # Only float32's rounding at an edge may differ. A slack of 1e-4 would move 2e-4 of them.
        assert differing.float().mean() < 5e-5


def test_kernel_points_are_spread_evenly_and_saved_with_the_weights():
    torch.manual_seed(0)
    first, second = KPConv(2, 3), KPConv(2, 3)
    assert_close(first.kernel.norm(dim=1), torch.tensor([0.0] + [1.5] * 14), rtol=0, atol=0.07)
    assert torch.pdist(first.kernel).min() > 1.25
    assert not torch.equal(first.kernel, second.kernel)
    second.load_state_dict(first.state_dict())
    assert torch.equal(first.kernel, second.kernel)


def test_a_neighbour_on_a_kernel_point_gets_that_points_weights():
    torch.manual_seed(0)
    layer, features = KPConv(2, 3), torch.tensor([[0.0, 0], [2, 5]])
    points = torch.stack([torch.zeros(3), layer.kernel[4]])
    found = layer(features, points, torch.tensor([[0, 1], [1, -1]]))
    assert_close(found[0], features[1] @ layer.weight[4])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"widths": [16, 32], "depths": [1]}, "one entry a stage"),
        ({"widths": [16], "heads": [3]}, "16 does not divide into 3"),
        ({"form": "scanet"}, "model.form: .*Did you mean `scannet`"),
        ({"widths": "wide"}, "model.widths"),
        ({"window": -1}, "model.window"),
        ({"encoding": ["keys"]}, "Did you mean `key`"),
        ({"windw": 3}, "Did you mean `window`"),
    ],
)
def test_wrong_settings_are_explained(values, message):
    with pytest.raises(InputError, match=message):
        StratifiedSettings.parse(values, "model")
