"""Two workers with unequal shares of the rows, against one with them all."""

import copy
import os
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

from pointflow.config.training import NormMomentum, TrainSettings
from pointflow.errors import InputError
from pointflow.tasks.task import Term
from pointflow.training.optimisers import apply_schedules
from pointflow.training.stepping import Stepper
from pointflow.training.synced_norm import synchronise_norms
from pointflow.training.team import Team
from tests.models.test_segmenters import TINY, crops, logits, pack, tiny
from tests.ops.fused.cases import assert_matches

CPU = torch.device("cpu")
# The input's shape, the first worker's rows, the input's mean and its dtype.
LAYERS = {
    "unequal": ((40, 3), 33, 0, torch.float32),
    "one row": ((9, 3), 1, 0, torch.float32),
    "no row": ((9, 3), 0, 0, torch.float32),
    "large mean": ((400, 3), 150, 1e4, torch.float32),
    "images": ((5, 3, 4, 2), 2, 0, torch.float32),
    "bfloat16": ((40, 3), 33, 0, torch.bfloat16),
}


def run_layer(case, rank=None):
    """One worker's part, or with no rank torch's own norm on all rows in float64."""
    shape, first, mean, dtype = LAYERS[case]
    torch.manual_seed(0)
    inputs, probe = (torch.randn(shape) + mean).to(dtype), torch.randn(shape).to(dtype)
    norm = nn.BatchNorm1d(3) if len(shape) == 2 else nn.BatchNorm2d(3)
    norm.weight.data, norm.bias.data = torch.randn(2, 3)
    if rank is None:
        norm, inputs, probe = norm.double(), inputs.double(), probe.double()
    else:
        synchronise_norms(norm)
        inputs, probe = (each.tensor_split([first])[rank].clone() for each in (inputs, probe))
    outputs = norm(inputs.requires_grad_())
    outputs.backward(probe)
    assert outputs.dtype == inputs.dtype
    rows = {"outputs": outputs.detach(), "inputs": inputs.grad}
    return rows, {"weight": norm.weight.grad, "bias": norm.bias.grad}, dict(norm.named_buffers())


def loss(model, clouds):
    labels = (5 * clouds.features[:, 0]).long()
    total = nn.functional.cross_entropy(logits(model, clouds), labels, reduction="sum")
    return {"labels": Term(total, len(labels))}


def run_step(form, team, sync_norm=True):
    """The second worker has a single point."""
    train = TrainSettings(sync_norm=sync_norm, norm_momentum=NormMomentum(start=0.5))
    task = SimpleNamespace(experiment=SimpleNamespace(train=train), loss=loss)
    samples, model = crops(200, 90, 7, 60, 1), tiny(form)
    stepper = Stepper(task, model, team)
    apply_schedules(model, stepper.optimiser, train, step=0, steps_per_epoch=1)
    own = samples if team.size == 1 else (samples[:-1], samples[-1:])[team.rank]
    stepper.step([(pack(own), 0)])
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return gradients | dict(model.named_buffers())


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    meeting = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    team = Team(rank, 2, CPU)
    results = {case: run_layer(case, rank) for case in LAYERS}
    results |= {form: run_step(form, team) for form in TINY}
    results["unsynchronised"] = run_step("pointnet", team, sync_norm=False)
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(work, (folder,), 2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", LAYERS)
def test_a_synchronised_layer_matches_batch_norm_in_float64(workers, case):
    rows, gradients, statistics = zip(*(worker[case] for worker in workers), strict=True)
    joined = {key: torch.cat([each[key] for each in rows]) for key in rows[0]}
    summed = {key: sum(each[key] for each in gradients) for key in gradients[0]}
    exact_rows, exact_gradients, exact_statistics = run_layer(case)
    assert_matches(joined, exact_rows, 1e-2 if case == "bfloat16" else 1e-5)
    assert_matches(summed | statistics[0], exact_gradients | exact_statistics, 1e-5)
    assert_close(*statistics, atol=0, rtol=0)


@pytest.mark.parametrize("form", TINY)
def test_two_workers_have_the_gradients_and_statistics_of_one(workers, form):
    expected = run_step(form, Team(device=CPU))
    for worker in workers:
        assert_matches(worker[form], expected, 1e-3, floor=0.1)


def test_without_the_setting_they_do_not(workers):
    expected = run_step("pointnet", Team(device=CPU))
    with pytest.raises(AssertionError, match="is off by"):
        assert_matches(workers[0]["unsynchronised"], expected, 1e-3, floor=0.1)


def test_evaluation_needs_no_other_worker_and_the_weights_are_interchangeable():
    plain, clouds = tiny("point_transformer"), pack(crops(100, 40))
    plain(clouds)
    synced = copy.deepcopy(plain)
    synchronise_norms(synced)
    assert_close(synced.state_dict(), plain.state_dict())
    assert not dist.is_initialized()
    assert_close(synced.eval()(clouds), plain.eval()(clouds))


@pytest.mark.parametrize("missing", ["affine", "track_running_stats"])
def test_a_norm_that_cannot_be_synchronised_is_named(missing):
    with pytest.raises(InputError, match=r"train\.sync_norm: the BatchNorm `1` needs"):
        synchronise_norms(nn.Sequential(nn.ReLU(), nn.BatchNorm1d(2, **{missing: False})))
