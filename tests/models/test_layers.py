import pytest
import torch

from pointflow import ops
from pointflow.models.layers import MLP, PointDropout, SampleDropout, max_over_clouds, pool
from pointflow.models.levels import Level
from pointflow.models.point_transformer import VectorAttention


def level_of(*sizes):
    torch.manual_seed(0)
    return Level(torch.rand(sum(sizes), 3), torch.tensor([0, *sizes]).cumsum(0))


def test_pooling_by_hand():
    features, offsets = torch.tensor([[1.0, 5, 2, 0, 7]]).T, torch.tensor([0, 2, 4, 5])
    assert pool(features, offsets, "max").flatten().tolist() == [5, 2, 7]
    assert pool(features, offsets, "mean").flatten().tolist() == [3, 1, 7]


def test_a_maximum_through_no_layers_by_hand():
    features = torch.tensor([[1.0, 5, 2, 0, -7], [4, 3, -2, -1, 6]]).T.contiguous().requires_grad_()
    found = max_over_clouds(MLP(2, []), features, torch.tensor([0, 2, 4, 5]))
    found.sum().backward()
    assert found.tolist() == [[5, 4], [2, -1], [-7, 6]]
    assert features.grad.T.tolist() == [[0, 1, 1, 0, 1], [1, 0, 0, 1, 1]]


def test_dropout_follows_the_sample_and_looks_random():
    ones, seeds = torch.ones(400, 500), torch.arange(400)
    kept = SampleDropout(0.3, stream=0)(ones, seeds)
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert kept.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(SampleDropout(0.3, stream=0)(ones[:1], seeds[7:8])[0], kept[7])
    assert torch.equal(SampleDropout(0.3, stream=0).eval()(ones, seeds), ones)
    for other in (SampleDropout(0.3, stream=1)(ones, seeds), kept.roll(1, 0), kept.roll(1, 1)):
        assert ((kept == 0) & (other == 0)).float().mean().item() == pytest.approx(0.09, abs=0.005)


@pytest.mark.parametrize("whole_rows", [False, True])
def test_point_dropout_follows_the_cloud_and_the_place_in_it(whole_rows):
    layer, ones = PointDropout(0.3, 0, whole_rows), torch.ones(40_000, 8, requires_grad=True)
    seeds, offsets = torch.tensor([5, 2**32 - 1, 6]), torch.tensor([0, 1, 15_000, 40_000])
    kept = layer(ones, seeds, offsets)
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert kept.mean().item() == pytest.approx(1, abs=0.015)
    assert torch.equal(kept, kept[:, :1].expand_as(kept)) == whole_rows
    assert torch.equal(torch.autograd.grad(kept.sum(), ones)[0], kept)
    assert torch.equal(layer(ones[:99], seeds[2:], torch.tensor([0, 99])), kept[15_000:15_099])
    assert layer(ones.bfloat16(), seeds, offsets).dtype == torch.bfloat16
    assert torch.equal(layer.eval()(ones, seeds, offsets), ones)


def test_point_dropout_is_independent_between_channels_points_clouds_and_streams():
    ones, offsets = torch.ones(20_001, 128), torch.tensor([0, 20_001])
    first, *others = (
        PointDropout(0.5, stream)(ones, torch.tensor([seed]), offsets)
        for seed, stream in ((0, 0), (1, 0), (0, 1))
    )
    columns = torch.cat([first[:-1], *(each[1:] for each in (first, *others))], dim=1)
    correlations = torch.corrcoef(columns.T).fill_diagonal_(0)
    assert correlations.abs().max() < 5.5 / 20_000**0.5
    assert (first / 2).sum(dim=1).var().item() == pytest.approx(128 / 4, rel=0.05)  # binomial


def test_point_dropout_reads_no_value_back_from_the_device():
    features, seeds = torch.empty(9, 4, device="meta"), torch.arange(2, device="meta")
    assert PointDropout(0.5, 0)(features, seeds, torch.tensor([0, 4, 9])).shape == (9, 4)


def test_a_sampled_level_resamples_as_fps_would():
    first, counts = level_of(200, 90).sample(torch.tensor([50, 22])), torch.tensor([12, 5])
    expected = first.xyz[ops.farthest_point_sample(first.xyz, counts, first.offsets)]
    assert torch.equal(first.sample(counts).xyz, expected)


def test_a_short_ball_repeats_its_first_hit():
    level = Level(torch.tensor([[9.0, 0, 0], [0, 0, 0], [1, 0, 0]]), torch.tensor([0, 3]))
    ball = level.within(1.5, 3, level)
    assert ball.indices.tolist() == [[0, 0, 0], [1, 2, 1], [1, 2, 1]]
    assert ball.relative[2, :, 0].tolist() == [-1, 0, -1]


def test_vector_attention_matches_its_formula_pair_by_pair():
    """In training mode, with a cloud smaller than k: padding must not reach BatchNorm."""
    level, k, width, groups = level_of(9, 2), 4, 16, 2
    layer, x = VectorAttention(width, share=8), torch.randn(11, width)
    pairs = [
        (i, cloud[j])
        for cloud in (range(9), range(9, 11))
        for i in cloud
        for j in (level.xyz[cloud] - level.xyz[i]).norm(dim=1).argsort()[:k]
    ]
    i, j = torch.tensor(pairs).T
    delta = layer.position(level.xyz[j] - level.xyz[i])
    scores = layer.score(layer.key(x)[j] - layer.query(x)[i] + delta)
    values = layer.value(x)[j] + delta
    expected = [
        (scores[i == n].softmax(0)[:, torch.arange(width) % groups] * values[i == n]).sum(0)
        for n in range(11)
    ]
    torch.testing.assert_close(layer(x, level.nearest(k, level)), torch.stack(expected))
