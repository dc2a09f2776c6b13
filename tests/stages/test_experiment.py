"""Train, evaluate and compare, and what they leave in files and in MLflow."""

import csv
import json
import shutil
import socket
from itertools import count
from statistics import mean
from xml.etree import ElementTree

import pytest
import torch

import pointflow
from pointflow.errors import InputError
from pointflow.records import Exhibits, ModelCard, Results
from pointflow.stages.compare import compare
from pointflow.stages.evaluate import evaluate
from pointflow.stages.ingest import ingest
from pointflow.stages.train import train
from pointflow.training import loop
from pointflow.training.stopwatch import Stopwatch
from tests.projects import experiment, mlflow_runs, write_params


def finish(root, name="a", **sections):
    project = write_params(root, **({"experiments": {"a": experiment()}} | sections))
    train(project, name)
    evaluate(project, name)
    return project


def metrics_of(root, name="a"):
    return json.loads((root / "runs" / name / "metrics.json").read_text())


def test_files_and_mlflow_tell_the_same_story(root):
    project = finish(root, experiments={"a": experiment(seeds=[4, 9])})
    compare(project)
    metrics, (client, runs) = metrics_of(root), mlflow_runs(project)
    assert sorted(run.info.run_name for run in runs) == ["a (seed 4)", "a (seed 9)"]
    for key in ("accuracy", "mean_class_accuracy", "train_samples_per_s"):
        assert metrics[key] == pytest.approx(mean(run.data.metrics[key] for run in runs))
    assert metrics["generated_data"] is True
    model = pointflow.load(root / "runs/a/model").model
    assert metrics["costs"]["parameters"] == sum(each.numel() for each in model.parameters())
    assert metrics["costs"]["inference_per_s"] > 0 and metrics["costs"]["peak_memory_bytes"] > 1e8

    losses = [client.get_metric_history(run.info.run_id, "loss") for run in runs]
    with (root / "runs/a/curves.csv").open() as file:
        plotted = [float(row["loss"]) for row in csv.DictReader(file)]
    assert plotted == pytest.approx([(a.value + b.value) / 2 for a, b in zip(*losses, strict=True)])

    run = runs[0]
    assert run.info.status == "FINISHED" and run.data.params["train.lr"] == "0.01"
    assert len(run.data.tags["data_hash"]) == 64 and run.data.tags["data"] == "generated"
    assert sum(key.startswith("per_class/") for key in run.data.metrics) == 9
    figures = [each.path for each in client.list_artifacts(run.info.run_id, "figures")]
    assert "figures/confusion.svg" in figures
    logged = pointflow.load(client.download_artifacts(run.info.run_id, "model", str(root)))
    own = pointflow.load(root / "runs/a/model", seed=int(run.data.tags["seed"]))
    torch.testing.assert_close(logged.model.state_dict(), own.model.state_dict())


def test_a_copied_model_predicts_the_raw_files_as_evaluation_scored_them(root, tmp_path):
    finish(root, experiments={"a": experiment(train={"epochs": 15})})
    model = pointflow.load(shutil.move(root / "runs/a/model", tmp_path / "elsewhere"))
    files = list(root.glob("data/raw/furniture/*/test/*.off"))
    right = [model.predict(file).label == file.parts[-3] for file in files]
    assert mean(right) == pytest.approx(metrics_of(root)["accuracy"]) and mean(right) > 2 / 9
    prediction = model.predict(pointflow.read(files[0]))
    assert prediction == model.predict(str(files[0]))
    assert sum(prediction.probabilities.values()) == pytest.approx(1)
    worst = Exhibits.read(root / "runs/a").examples[0]
    file = root / "data/raw/furniture" / worst["name"]
    assert worst["note"] == f"{file.parts[-3]} taken for {model.predict(file).label}"


def test_inference_speed_is_test_samples_over_the_time_of_all_their_votes(root, monkeypatch):
    clock = count()  # so each forward pass takes a second
    monkeypatch.setattr(Stopwatch, "_now", lambda _: next(clock))
    voting = experiment(train={"epochs": 0}, evaluate={"batch": 9, "votes": 2})
    finish(root, experiments={"a": voting})
    assert metrics_of(root)["costs"]["inference_per_s"] == 27 / (3 * 2)


def test_a_model_folder_runs_no_code_and_hides_no_damage(root):
    finish(root)
    folder = root / "runs/a/model"
    weights = folder / "seed-0.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match=r"seed-0\.safetensors is missing or damaged"):
        pointflow.load(folder)
    card = ModelCard.read(folder)
    card.settings["model"] = {"name": "stranger:Net"}
    card.write(folder)
    with pytest.raises(InputError, match="would import and run stranger:Net"):
        pointflow.load(folder)


def test_a_followup_starts_from_its_parents_seed(root):
    frozen = {"epochs": 1, "groups": [{"match": "*", "lr_scale": 0}]}
    sections = {
        "experiments": {"a": experiment(seeds=2)},
        "followups": {"b": {"from": "a", "dataset": "furniture", "train": frozen, "seeds": [1, 5]}},
    }
    finish(root, **sections)
    finish(root, "b", **sections)

    def weight(name, seed):
        return pointflow.load(root / "runs" / name / "model", seed).model.head.logits.weight

    assert weight("b", 1).equal(weight("a", 1)) and weight("b", 5).equal(weight("a", 0))
    assert not weight("a", 0).equal(weight("a", 1))


@pytest.mark.parametrize(("lr", "start"), [(0.01, "resuming after epoch 1"), (0.02, "the start")])
def test_only_unchanged_settings_resume(root, monkeypatch, capsys, lr, start):
    def end_epoch_and_fail(self, end_epoch=loop.Loop._end_epoch):
        end_epoch(self)
        raise ZeroDivisionError

    project = write_params(root, experiments={"a": experiment()})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop.Loop, "_end_epoch", end_epoch_and_fail)
        train(project, "a")
    assert [run.info.status for run in mlflow_runs(project)[1]] == ["FAILED"]
    capsys.readouterr()
    finish(root, experiments={"a": experiment(train={"lr": lr})})
    assert start in capsys.readouterr().out
    statuses = sorted(run.info.status for run in mlflow_runs(project)[1])
    assert statuses == (["FINISHED"] if lr == 0.01 else ["FAILED", "FINISHED"])


def test_an_outage_loses_and_doubles_nothing(root, capsys):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        uri = f"http://me:secret@127.0.0.1:{refusing.getsockname()[1]}"
        finish(root, runtime={"tracking_uri": uri})
    warnings = capsys.readouterr().err
    assert "MLflow was not updated" in warnings and "secret" not in warnings

    project = write_params(root, experiments={"a": experiment()})
    compare(project)
    compare(project)
    client, [run] = mlflow_runs(project)
    assert [each.step for each in client.get_metric_history(run.info.run_id, "loss")] == [1, 2]
    [accuracy] = client.get_metric_history(run.info.run_id, "accuracy")
    assert accuracy.value == metrics_of(root)["accuracy"]


def test_evaluating_again_updates_the_same_run(root):
    finish(root)
    project = write_params(root, experiments={"a": experiment(evaluate={"votes": 3})})
    evaluate(project, "a")
    [run] = mlflow_runs(project)[1]
    assert run.data.tags["protocol"] == "64 points, xyz, vote of 3 scalings"
    assert run.data.metrics["accuracy"] == metrics_of(root)["accuracy"]


def test_stale_outputs_are_refused_or_left_out(root, capsys):
    project = finish(root)
    train(project, "a")
    with pytest.raises(InputError, match="results of an earlier model"):
        compare(project)
    compare(write_params(root, experiments={"b": experiment()}))
    assert "Not evaluated yet: b" in capsys.readouterr().out

    (root / "data/raw/furniture/bed/train/bed_0001.off").unlink()
    ingest(project, "furniture")
    with pytest.raises(InputError, match="has changed since a was trained"):
        evaluate(project, "a")


def test_class_names_stay_text_everywhere(root):
    names = ["<script>a", "=1+1", "C++", "C##", "$a_$", "의자", "[red]..", "it's"]
    raw = root / "data/raw/furniture"
    for folder, name in zip(sorted(raw.glob("[a-z]*/")), names, strict=False):
        folder.rename(raw / name)
    ingest(write_params(root), "furniture")
    compare(project := finish(root))
    assert set(names) < set(Results.read(root / "runs/a").seeds[0].per_class)
    drawn = ElementTree.parse(root / "runs/a/figures/confusion.svg").getroot().itertext()
    assert set(names) < set(drawn)
    page = (root / "reports/index.html").read_text()
    assert "<script>a" not in page and "&lt;script&gt;a" in page and "generated data" in page
    [run] = mlflow_runs(project)[1]
    assert sum(key.startswith("per_class/") for key in run.data.metrics) == 9


def test_too_little_data_is_explained(root):
    project = write_params(
        root, experiments={"a": experiment(train={"batch": 99, "accumulate": 40})}
    )
    with pytest.raises(InputError, match="leaves 63 samples to train on, and a step needs 80"):
        train(project, "a")
