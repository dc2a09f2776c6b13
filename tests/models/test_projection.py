import torch
from torch import nn

from pointflow.config.zero_shot import FeatureSettings, ProjectionSettings
from pointflow.models.projection import Projector


def projector(width, word_width=3, normalise="whiten", **projection):
    backbone = nn.Sequential(nn.Linear(3, width), nn.Linear(width, 5))
    features = FeatureSettings(normalise=normalise)
    return Projector(backbone, word_width, features, ProjectionSettings(**projection))


def test_the_papers_projection_has_its_size_and_alone_trains():
    model = projector(1024, 300, widths=[512], last_relu=True)
    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == 679_424
    assert model(torch.randn(4, 300)).min() == 0


def test_whitening_by_hand():
    # Both axes spread alike, but only the second varies within a class.
    features = torch.tensor([[4.0, 1], [4, -1], [6, 1], [6, -1]])
    model = projector(2)
    model.fit_normalisation(features, torch.tensor([3, 3, 7, 7]))
    # Variances of 0 and 1, each plus their mean, are as 1 to 3.
    torch.testing.assert_close(model.normalised(features)[2], torch.tensor([0.75**0.5, 0.5]))


def test_a_large_class_does_not_move_the_centre_and_a_dead_unit_stays_finite():
    features, model = torch.tensor([[0.0, 0], [0, 0], [0, 0], [4, 0]]), projector(2)
    model.fit_normalisation(features, torch.tensor([0, 0, 0, 1]))
    assert model.normalised(features)[[0, 3]].tolist() == [[-1, 0], [1, 0]]
