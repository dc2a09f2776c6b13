"""Detection in images, through the stages."""

import json
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

import pointflow
from pointflow.config.datasets import GeneratedSettings
from pointflow.config.params import parse_params
from pointflow.config.tasks import parse_experiment
from pointflow.data.demo.images import write_images
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import ModelCard
from pointflow.stages.evaluate import evaluate
from pointflow.stages.ingest import ingest
from pointflow.stages.submit import submit
from pointflow.stages.train import train
from pointflow.tasks.detection2d import Detection2d
from pointflow.training.optimisers import build_optimiser
from pointflow.training.stepping import Stepper
from pointflow.training.team import Team
from tests.images import TINY_DETR, box, ingest_coco, picture, write_coco
from tests.projects import write_params

OWN = f"{__name__}:Guesses"


class Guesses(nn.Module):
    """A user's detector, which gives every image the same boxes."""

    def __init__(self, classes):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(2, classes))
        self.boxes = nn.Parameter(torch.tensor([[0.3, 0.3, 0.3, 0.3], [0.7, 0.7, 0.2, 0.2]]))

    def forward(self, pixels, sizes):
        logits, boxes = (each.expand(1, len(pixels), -1, -1) for each in (self.logits, self.boxes))
        return SimpleNamespace(logits=logits, boxes=boxes)


def recipe(model=TINY_DETR, **train):
    return {"dataset": "d", "model": model, "resize": {"short": 48}, "train": {"epochs": 1} | train}


def project_of(root, **experiments):
    datasets = {"d": {"format": "coco", "path": "raw"}}
    project = write_params(root, datasets=datasets, experiments=experiments, runtime={"workers": 1})
    ingest(project, "d")
    return project


def task_of(values, **facts):
    return Detection2d(parse_experiment({"task": "detection2d"} | values, "a"), facts)


def test_generated_images_go_through_every_stage(root):
    write_images(root / "raw", GeneratedSettings(train=10, test=3, width=64))
    project = project_of(root, a=recipe(TINY_DETR | {"two_stage": True}) | {"seeds": 2})
    train(project, "a")
    evaluate(project, "a")
    metrics = json.loads((root / "runs/a/metrics.json").read_text())
    assert 0 <= metrics["ap"] <= metrics["ap50"] and "ap_large" not in metrics
    assert (root / "runs/a/figures/detections.svg").read_text().count("<image") == 6
    logged = ModelCard.read(project.model("a")).runs[0].history[0].metrics
    assert {"validation/ap", "loss/auxiliary", "loss/encoder"} <= logged.keys()


def test_a_users_own_model_learns_the_box_and_answers_in_the_users_ids(root):
    names = [f"{number}.jpg" for number in range(8)]
    for part in ("train", "val"):
        dogs = [box(number, 7) for number in range(8)]
        write_coco(root / f"raw/{part}.json", root / "raw" / part, names, annotations=dogs)
    unlabelled = [{"id": "night-3", "file_name": "a.jpg"}]
    write_coco(root / "raw/test.json", root / "raw/test", images=unlabelled, annotations=[])
    settings = recipe(OWN, epochs=10, batch=1, lr=0.03, schedule={"name": "cosine"})
    project = project_of(root, a=settings | {"augment": {"flip": False, "crop": 0}})
    train(project, "a")
    evaluate(project, "a")
    assert json.loads((root / "runs/a/metrics.json").read_text())["ap75"] == pytest.approx(1)

    submit(project, "a")
    with zipfile.ZipFile(root / "runs/a/submission.zip") as archive:
        best = json.loads(archive.read(*archive.namelist()))[0]
    assert (best["image_id"], best["category_id"]) == ("night-3", 7)
    assert best["bbox"] == pytest.approx([4, 6, 10, 12], abs=0.5)

    exif = Image.Exif()
    exif[0x112] = 6
    picture(size=(300, 400)).save(root / "on its side.jpg", exif=exif)
    model = pointflow.load(project.model("a"), allow=[OWN])
    found = model.predict(root / "on its side.jpg")
    assert (found.labels, found.codes) == (["dog"], [7])
    assert found.boxes[0] == pytest.approx([40, 60, 140, 180], abs=5)
    assert len(model.predict(np.zeros((5, 5, 3), np.uint8), threshold=0).scores) == 4
    with pytest.raises(InputError, match="is not an image"):
        model.predict(root / "params.yaml")


def test_a_step_is_the_same_in_any_number_of_passes_even_if_one_has_no_box(tmp_path):
    annotations = [box(0), box(0, 7, (20, 5, 9, 9)), box(1)]
    names = ["a.jpg", "b.jpg", "c.jpg"]
    write_coco(tmp_path / "raw/val.json", tmp_path / "raw", names, annotations=annotations)
    shards, task = ingest_coco(tmp_path), task_of(recipe(OWN, pixels=1), classes=["cat", "dog"])
    batch = task.batch(shards, np.arange(3), [np.random.default_rng(each) for each in range(3)])
    parts = task.divide(batch, task.fewest_parts(batch))
    assert len(parts) == 3

    def step(*batches):
        stepper = Stepper(task, Guesses(2), Team(device=torch.device("cpu")))
        return stepper.step([(each, 0) for each in batches])

    assert_close(step(*parts), step(batch))
    # Four outputs at a half, divided by one.
    assert step(parts[2])["loss"] == pytest.approx(2 * 4 * 0.75 * 0.25 * np.log(2))


@pytest.mark.parametrize(
    ("options", "slow"),
    [
        ({"pretrained": True}, ("backbone", "sampling_offsets", "reference_points")),
        ({"two_stage": True}, ("sampling_offsets",)),
    ],
)
def test_the_published_rates_where_they_suit_the_model(options, slow):
    task = task_of(recipe(TINY_DETR | options, epochs=50), classes=["cat"])
    model, settings = task.build_model(), task.experiment.train
    groups = build_optimiser(model, settings).param_groups
    rates = {id(each): group["peak_lr"] for group in groups for each in group["params"]}
    for name, parameter in model.named_parameters():
        expected = 2e-5 if any(word in name for word in slow) else 2e-4
        assert rates[id(parameter)] == pytest.approx(expected)
    assert (settings.clip, settings.schedule.milestones) == (0.1, [40])


def test_a_follow_up_keeps_the_classes_that_its_parent_knew():
    values = recipe(TINY_DETR | {"two_stage": True})
    parent = task_of(values, classes=["cat", "dog"]).build_model().state_dict()
    task = task_of(values, classes=["Dog", "emu"])
    model = task.build_model()
    fresh = model.heads[1].classes.weight[1].clone()
    task.inherit(model, parent, {"classes": ["cat", "dog"]})
    own = model.state_dict()
    assert_close(own["heads.1.classes.weight"][0], parent["heads.1.classes.weight"][1])
    assert_close(own["heads.1.classes.weight"][1], fresh)
    assert_close(own["queries.head.classes.weight"][0], parent["queries.head.classes.weight"][0])
    assert all(own[key].equal(parent[key]) for key in own if ".classes." not in key)


def save_checkpoint(folder):
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], out_indices=[4]
    )
    config = DeformableDetrConfig(
        backbone_config=backbone,
        num_feature_levels=1,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        num_queries=5,
        id2label=dict(enumerate(["N/A", "Dog", "emu"])),
    )
    torch.manual_seed(0)
    (model := DeformableDetrForObjectDetection(config)).save_pretrained(folder)
    return model


def test_a_checkpoint_is_evaluated_by_class_name_and_is_then_not_needed(root):
    write_coco(root / "raw/val.json", root / "raw")
    theirs = save_checkpoint(folder := root / "checkpoint")
    model = {"name": "deformable_detr", "checkpoint": str(folder)}
    project = project_of(root, a=recipe(model, epochs=0))
    train(project, "a")
    experiment, shards = project.params.experiments["a"], Shards(project.shards / "d")
    card = ModelCard.read(project.model("a"))

    with (folder / "model.safetensors").open("ab") as file:
        file.write(b" ")
    changed = Detection2d.prepare(experiment, shards)
    assert changed["checkpoint_hash"] != card.facts["checkpoint_hash"]
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("Dog", "yak"))
    with pytest.raises(InputError, match="none of the classes"):
        Detection2d.prepare(experiment, shards)

    shutil.rmtree(folder)
    evaluate(project, "a")
    assert "knew 1 of 2 classes" in (root / "runs/a/metrics.json").read_text()
    loaded = pointflow.load(project.model("a")).model
    assert_close(loaded.heads[0].classes.weight[1], theirs.class_embed[0].weight[1])


def test_a_checkpoints_folder_is_watched_and_a_follow_up_cannot_name_another(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    first = recipe({"name": "deformable_detr", "checkpoint": str(tmp_path)})
    params = {"datasets": {"d": {"format": "coco", "path": "raw"}}, "experiments": {"a": first}}
    assert parse_params(params).experiments["a"].files == [str(tmp_path / "config.json")]
    second = {"from": "a", "dataset": "d", "model": {"checkpoint": "other"}}
    with pytest.raises(InputError, match=r"followups\.b\.model\.checkpoint: .* weights of a"):
        parse_params(params | {"followups": {"b": second}})
