import pytest
from torch import nn

from pointflow.config.training import Schedule, TrainSettings
from pointflow.errors import InputError
from pointflow.training.optimisers import apply_schedules, build_optimiser, multiplier


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"warmup": 0.2}, {0: 0.05, 19: 1, 20: 1, 60: 0.5}),
        ({"floor": 0.2}, {0: 1, 50: 0.6}),
        ({"name": "step", "milestones": [6, 8]}, {59: 1, 60: 0.1, 80: 0.01}),
        ({"name": "step", "every": 2.5, "factor": 0.5, "floor": 0.2}, {24: 1, 25: 0.5, 99: 0.2}),
        ({"name": "constant"}, {0: 1, 99: 1}),
    ],
)
def test_schedules_over_ten_epochs_of_ten_steps(schedule, expected):
    found = {step: multiplier(Schedule(**schedule), step, 10, 10) for step in expected}
    assert found == pytest.approx(expected)


def test_groups_and_batchnorm_follow_their_schedules():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    halving = {"name": "step", "every": 1, "factor": 0.5}
    settings = TrainSettings(
        lr=1,
        weight_decay=0.3,
        schedule=halving,
        norm_momentum={"start": 0.8, "schedule": halving},
        groups=[{"match": "*.bias", "weight_decay": 0}, {"match": "0.*", "lr_scale": 0.1}],
    )
    optimiser = build_optimiser(model, settings)
    assert apply_schedules(model, optimiser, settings, step=20, steps_per_epoch=10) == 0.25
    found = [
        (len(each["params"]), each["lr"], each["weight_decay"]) for each in optimiser.param_groups
    ]
    assert found == [(2, 0.25, 0), (1, 0.025, 0.3), (1, 0.25, 0.3)]
    assert model[1].momentum == 0.2


def test_a_group_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match=r"`haed\.\*` matches no parameter"):
        build_optimiser(nn.Linear(1, 1), TrainSettings(groups=[{"match": "haed.*"}]))
