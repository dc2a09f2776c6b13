"""The step, with a task whose counts depend on the model's output, as a detector's do."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from pointflow.config.training import TrainSettings
from pointflow.tasks.task import Term
from pointflow.training.stepping import Stepper
from pointflow.training.team import Team

INPUTS = torch.tensor([[1.0], [-2], [3], [5], [-4]])


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1, 1))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, inputs):
        self.calls += 1
        self.output = inputs @ self.weight
        return self.output


def loss(model, batch):
    output = model(batch).float()
    return {
        "all": Term(output.sum(), len(output)),
        "positive": Term(output[output > 0].sum(), (output > 0).sum()),
        "absent": Term(output[output > 99].sum(), (output > 99).sum()),
    }


def step(sizes, **settings):
    train = TrainSettings(optimiser="sgd", weight_decay=0, **settings)
    task = SimpleNamespace(
        experiment=SimpleNamespace(train=train), loss=loss, counts=lambda _: None
    )
    stepper = Stepper(task, Scale(), Team(device=torch.device("cpu")))
    stepper.optimiser.param_groups[0]["lr"] = 1
    measured = stepper.step([(batch, 0) for batch in INPUTS.split(sizes)])
    return {name: value.item() for name, value in measured.items()}, stepper.model


@pytest.mark.parametrize("sizes", [[5], [1, 4], [1, 1, 3]])
def test_each_term_is_divided_by_its_count_over_all_passes(sizes):
    measured, model = step(sizes)
    expected = {"loss/all": 3 / 5, "loss/positive": 9 / 3, "loss/absent": 0}
    assert measured == pytest.approx(expected | {"loss": 3.6, "gradient_norm": 3.6})
    assert model.weight.item() == pytest.approx(1 - 3.6)
    assert model.calls == len(sizes)  # counting left no trace


def test_clipping_bounds_the_whole_gradient():
    assert step([2, 3], clip=0.5)[1].weight.item() == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize(("precision", "dtype"), [("auto", "float32"), ("bfloat16", "bfloat16")])
def test_precision_on_the_cpu(precision, dtype):
    model = step([5], precision=precision)[1]
    assert (model.output.dtype, model.weight.dtype) == (getattr(torch, dtype), torch.float32)
