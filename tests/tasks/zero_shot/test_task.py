"""A backbone and its zero-shot follow-up, through the real stages."""

import os
import pickle
import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from scipy.special import softmax
from scipy.stats import skew

import pointflow
from pointflow.data.formats import write_off
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.models.projection import Projector
from pointflow.records import Exhibits, ModelCard, Results
from pointflow.stages import train as train_stage
from pointflow.stages.evaluate import evaluate
from pointflow.stages.ingest import ingest
from pointflow.stages.plan import plan
from pointflow.stages.train import train
from pointflow.tasks.zero_shot import ZeroShot
from pointflow.tasks.zero_shot.features import FeatureStore
from pointflow.tasks.zero_shot.skewness import cosines, skewness
from pointflow.tasks.zero_shot.task import Described
from pointflow.training.events import Progress
from pointflow.training.jobs import TrainingJob, initial_model
from pointflow.training.model_folder import SavedModel
from pointflow.training.team import Team
from tests.projects import TINY_MODELS, experiment, write_params
from tests.zero_shot import mesh, write_mcgill

CPU = torch.device("cpu")
UNSEEN = ["chair", "sofa", "table"]
ATTRIBUTES = "data/raw/furniture/attributes.vec"
SOFA = "data/raw/furniture/sofa/test/sofa_0009.off"
FURNITURE = {"format": "modelnet", "path": "data/raw/furniture", "points": 64}
BACKBONE = experiment(leave_out=UNSEEN, train={"epochs": 8})
FOLLOWUP = {
    "from": "backbone",
    "task": "zero_shot",
    "dataset": "furniture",
    "unseen": UNSEEN,
    "vectors": ATTRIBUTES,
    "loss": {"skewness": [0, 0.1]},
    "train": {"epochs": 3, "batch": 16, "lr": 0.02},
}
FIXED = {"tuning": {"folds": 0}, "beta": 0.25, "loss": {"skewness": 0.5}}


def write(root, backbone=BACKBONE, datasets=(), **keys):
    return write_params(
        root,
        datasets={"furniture": FURNITURE, **dict(datasets)},
        experiments={"backbone": backbone},
        followups={"zero": FOLLOWUP | keys},
        runtime={"workers": 1},
    )


@pytest.fixture(scope="module")
def trained(ingested, tmp_path_factory):
    project = write(shutil.copytree(ingested, tmp_path_factory.mktemp("zero") / "project"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        for name in ("backbone", "zero"):
            train(project, name)
    return project.root


@pytest.fixture
def root(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "project")


def job_of(project, folder="checkpoints"):
    settings = project.params.experiments["zero"]
    shards = Shards(project.shards / settings.dataset)
    task = ZeroShot(settings, ZeroShot.prepare(settings, shards))
    return TrainingJob(
        task, shards, SavedModel(project.model("backbone")), project.root / folder, ""
    )


def fit(job, team=None, notify=lambda event: None):
    [(run, weights)] = job(team or Team(device=CPU), notify)
    return run, safetensors.torch.load(weights)


def test_it_scores_both_kinds_of_class_and_leaves_the_backbone_as_it_was(root):
    evaluate(project := write(root), "zero")
    results = Results.read(root / "runs/zero")
    assert {
        name: each["samples"] for name, each in results.seeds[0].per_class.items()
    } == dict.fromkeys(UNSEEN, 3)
    assert {"histogram", "calibration"} < {file.stem for file in root.glob("runs/zero/figures/*")}
    for each in Exhibits.read(root / "runs/zero").examples:
        assert each["views"][0]["panels"][0]["caption"] == f"Truth: {each['name'].split('/')[0]}"
    backbone, zero = (SavedModel(project.model(name)) for name in ("backbone", "zero"))
    [run] = zero.card.runs
    assert len(run.history) == run.facts["epochs"]
    for key, value in backbone.weights(backbone.card.runs[0]).items():
        assert zero.weights(run)[f"backbone.{key}"].equal(value)
    assert len(backbone.card.facts["classes"]) == 6

    # One file at a time, `predict` agrees with the protocol.
    model, files = pointflow.load(project.model("zero")), root.glob("data/raw/furniture/*/test/*")
    right = {file: model.predict(file).label == file.parts[-3] for file in files}
    unseen = [file for file in right if file.parts[-3] in UNSEEN]
    among_unseen = [model.predict(file, classes=UNSEEN).label == file.parts[-3] for file in unseen]
    assert results.mean["unseen_accuracy"] == np.mean(among_unseen) > 1 / 3
    assert results.mean["generalised_unseen_accuracy"] == np.mean([*map(right.pop, unseen)])
    assert results.mean["seen_accuracy"] == np.mean([*right.values()])


@pytest.mark.parametrize(("classes", "same"), [(UNSEEN, True), (["bed"], False)])
def test_unseen_clouds_decide_no_weight_and_no_choice(root, classes, same):
    def outcome():
        runs = [
            ModelCard.read(root / f"runs/{name}/model").runs[0] for name in ("backbone", "zero")
        ]
        return [(run.weights_sha256, run.facts) for run in runs]

    before, project = outcome(), write(root)
    for name in classes:
        for seed, file in enumerate(sorted(root.glob(f"data/raw/furniture/{name}/*/*.off"))):
            write_off(file, *mesh(seed))
    ingest(project, "furniture")
    for name in ("backbone", "zero"):
        train(project, name)
    assert [old == new for old, new in zip(before, outcome(), strict=True)] == [same, same]


def test_a_trial_learns_nothing_from_the_classes_that_it_holds_out(root):
    job = job_of(write(root))
    task = job.task.with_facts({"held_out": ["bed", "desk"]})
    model = initial_model(task, job.parent, 0)
    task.adapt(model, job.shards)
    training, validation = task.split(job.shards)
    batch = task.batch(job.shards, training, [])
    assert (len(training), len(validation), len(batch.words)) == (4 * 7, 4 + 2 * 8, 4)
    assert batch.labels.bincount().tolist() == [7] * 4
    rows = np.union1d(*job.parent.task(job.parent.card.runs[0]).split(job.shards))[training]
    features = FeatureStore(task.experiment).features(model, job.shards, rows)
    torch.testing.assert_close(model.centre, features.mean(dim=0))


def test_a_worker_keeps_features_in_the_project_though_its_data_is_a_link(root, tmp_path):
    (tmp_path / "disk").mkdir()
    (root / "data").symlink_to((root / "data").rename(tmp_path / "disk/store"))
    shutil.rmtree(root / ".pointflow/features")
    fit(pickle.loads(pickle.dumps(job_of(write(root, **FIXED)))))
    assert [*tmp_path.rglob("features")] == [root / ".pointflow/features"]


def test_training_shows_what_tuning_chose(root, capsys):
    train(write(root), "zero")
    facts = ModelCard.read(root / "runs/zero/model").runs[0].facts
    assert f"Seed 0 chose skewness weight {facts['weight']:g}, beta" in capsys.readouterr().out


def test_other_weights_do_not_get_the_stored_features(root):
    job = job_of(write(root))
    store, model = FeatureStore(job.task.experiment), initial_model(job.task, job.parent, 0)
    before = store.features(model, job.shards, np.arange(4))
    model.backbone.load_state_dict(job.task.build_model().backbone.state_dict())
    assert not store.features(model, job.shards, np.arange(4)).allclose(before)


@pytest.mark.parametrize(
    ("counts", "temperature"), [("soft", 0.1), ("soft", 2.0), ("straight_through", 2.0)]
)
def test_the_loss_follows_its_settings_and_the_chosen_weight(root, counts, temperature):
    loss = {"skewness": [0.1, 0.5], "counts": counts, "temperature": temperature}
    task = job_of(write(root, loss=loss)).task.with_facts({"weight": 0.5})
    # The prototypes are the axes, so these unit features are their own cosines.
    features = np.array([[1, 0, 0], [0.8, 0.6, 0], [0.8, 0, 0.6], [0.6, 0.8, 0]])
    batch = Described(torch.tensor(features), torch.tensor([0, 0, 0, 0]), torch.eye(3))
    terms = task.loss(torch.nn.Identity(), batch)
    heights = softmax(features / temperature, axis=1).sum(axis=0) if counts == "soft" else [3, 1, 0]
    assert terms["skewness"].total.item() == pytest.approx(0.5 * skew(heights), abs=1e-4)
    assert terms["distance"].total.item() == pytest.approx(0.4 + 0.4 + 0.8)


def test_the_chosen_beta_is_taken_from_seen_classes_only(root):
    model = pointflow.load(root / "runs/zero/model")
    beta = ModelCard.read(root / "runs/zero/model").runs[0].facts["beta"]
    vectors = dict(zip(model.task.classes, model.task.words, strict=True))
    known = model.predict(root / SOFA).scores
    renamed = model.predict(root / SOFA, classes={"a": vectors["bed"], "b": vectors["sofa"]}).scores
    assert abs(beta) > 0.01
    assert renamed == pytest.approx({"a": known["bed"] + beta, "b": known["sofa"]}, abs=1e-5)


def test_it_tells_its_choices_and_spellings(root):
    task = job_of(write(root, words={"sofa": "SOFA"})).task
    assert task.facts["spellings"] == {name: name for name in task.classes}
    chosen = task.with_facts({"weight": 0.1, "beta": 0.256, "epochs": 2})
    assert chosen.choices() == "skewness weight 0.1, beta 0.26, 2 of 3 epochs"


def test_a_trained_model_keeps_its_plan_without_its_vector_file(root):
    def planned(file="words.txt"):
        plan(write(root, vectors=file, **FIXED))
        return (root / "plan/train/zero.json").read_text()

    shutil.copy(root / ATTRIBUTES, root / "words.txt")
    before = planned()
    train(write(root, vectors="words.txt", **FIXED), "zero")
    (root / "words.txt").unlink()
    assert planned() == before
    with pytest.raises(InputError, match=r"there is no file other\.txt"):
        planned("other.txt")


def test_the_loss_lowers_the_hard_skewness_of_the_seen_predictions(root):
    def hard_skewness(weight):
        keys = {"loss": {"skewness": weight}, "train": {"epochs": 60, "batch": 48, "lr": 0.02}}
        job = job_of(write(root, **FIXED | keys), f"weight-{weight}")
        model = job.task.build_model()
        model.load_state_dict(fit(job)[1])
        job.task.adapt(model, job.shards)
        batch = job.task.batch(job.shards, np.arange(48), [])
        predicted = cosines(batch.features, model(batch.words)).argmax(dim=1)
        return skewness(predicted.bincount(minlength=6).float())

    assert hard_skewness(1) < hard_skewness(0) - 0.5


def work(rank, job):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    meeting = (job.checkpoints.parent / "rendezvous").as_uri()
    dist.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    run, weights = fit(job, Team(rank, 2, CPU))
    torch.save((run.facts, weights), job.checkpoints.parent / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_workers_and_accumulation_change_neither_the_skewness_nor_the_choices(root):
    loss = {"skewness": [0.1, 0.3], "counts": "gumbel"}
    run, expected = fit(job_of(write(root, loss=loss), "one"))
    accumulating = FOLLOWUP["train"] | {"accumulate": 2}
    torch.multiprocessing.spawn(work, (job_of(write(root, loss=loss, train=accumulating)),), 2)
    for rank in range(2):
        facts, weights = torch.load(root / f"{rank}.pt")
        assert facts == run.facts
        torch.testing.assert_close(weights, expected)


def test_another_loss_extracts_nothing_and_a_resumed_run_matches(root, monkeypatch):
    monkeypatch.setattr(Projector, "extract", None)
    job = job_of(write(root, loss={"skewness": [0.2, 0.4], "counts": "soft"}))

    def interrupt(event):
        if isinstance(event, Progress) and event.done == event.total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job, notify=interrupt)
    (resumed, weights), (run, expected) = fit(job), fit(replace(job, checkpoints=root / "whole"))
    assert resumed.facts == run.facts
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)


def test_changed_vectors_resume_no_checkpoint(root, monkeypatch):
    def folder():
        with pytest.raises(KeyboardInterrupt) as stop:
            train(write(root), "zero")
        return stop.value.args

    def launch(project, job, *_):
        raise KeyboardInterrupt(job.checkpoints)

    monkeypatch.setattr(train_stage, "launch", launch)
    before = folder()
    assert folder() == before
    (root / ATTRIBUTES).write_text((root / ATTRIBUTES).read_text().replace("bed -", "bed "))
    assert folder() != before


def test_the_model_folder_alone_classifies_among_new_names(root, tmp_path):
    folder, sofa = (
        shutil.copytree(root / "runs/zero/model", tmp_path / "m"),
        pointflow.read(root / SOFA),
    )
    (file := tmp_path / "new.txt").write_text(
        (root / ATTRIBUTES).read_text().replace("sofa", "couch")
    )
    shutil.rmtree(root)
    model = pointflow.load(folder)
    known = model.predict(sofa).scores
    found = model.predict(sofa, classes=["couch", "bed"], vectors=file).scores
    assert found == pytest.approx({"couch": known["sofa"], "bed": known["bed"]}, abs=1e-5)
    doubled = 2 * model.task.words[model.task.classes.index("sofa")].numpy()
    found = model.predict(sofa, classes={"settee": doubled}).scores
    assert found == pytest.approx({"settee": known["sofa"]}, abs=1e-5)


@pytest.fixture
def with_mcgill(root):
    write_mcgill(root / "mcgill")
    words = "".join(f"{name} {' 1' * 8} {n}\n" for n, name in enumerate(["ant", "bird", "chairs"]))
    (root / "more.txt").write_text(words)
    keys = {
        "datasets": {"mcgill": {"format": "mcgill", "path": "mcgill", "points": 64}},
        "dataset": "mcgill",
        "unseen": ["ants", "Bird"],
        "vectors": [ATTRIBUTES, "more.txt"],
    }
    ingest(write(root, **keys), "mcgill")
    return keys


def test_unseen_shapes_may_lie_in_another_dataset(root, with_mcgill, capsys):
    project = write(root, **with_mcgill, **FIXED)
    train(project, "zero")
    evaluate(project, "zero")
    assert "on 4 unseen test samples (beside 18 seen ones) of mcgill" in capsys.readouterr().out
    write_off(root / SOFA, *mesh(0))
    ingest(project, "furniture")
    for stage in (evaluate, train):
        with pytest.raises(InputError, match="furniture has changed since the backbone"):
            stage(project, "zero")


def test_shapes_that_cannot_be_compared_or_scored_are_refused(root, with_mcgill):
    with_mcgill["datasets"]["mcgill"]["points"] = 32
    ingest(project := write(root, **with_mcgill), "mcgill")
    with pytest.raises(InputError, match="Give both datasets the same `points`"):
        train(project, "zero")
    for name in UNSEEN:
        shutil.rmtree(root / f"data/raw/furniture/{name}/test")
    ingest(project := write(root), "furniture")
    train(project, "backbone")
    with pytest.raises(InputError, match="no test shapes of the unseen classes"):
        train(project, "zero")


def test_a_class_that_an_ancestor_learnt_under_another_spelling_is_refused(root, with_mcgill):
    project = write_params(
        root,
        datasets={"furniture": FURNITURE, **with_mcgill.pop("datasets")},
        experiments={"all": experiment(train={"epochs": 1})},
        followups={
            "backbone": experiment(leave_out=UNSEEN, train={"epochs": 1}) | {"from": "all"},
            "zero": FOLLOWUP | with_mcgill | {"unseen": ["ant", "chairs"]},
        },
    )
    for name in ("all", "backbone"):
        train(project, name)
    with pytest.raises(InputError, match="all has trained on `chair`, so `chairs` is not new"):
        train(project, "zero")
    shutil.copytree(project.model("all"), root / "theirs")

    # Training the ancestor afresh does not make the backbone forget.
    experiments = {"all": experiment(leave_out=UNSEEN, train={"epochs": 1})}
    train(write_params(root, experiments=experiments), "all")
    with pytest.raises(InputError, match=r"an earlier all, .* `pointflow train backbone`"):
        train(project, "zero")

    # Nor does starting from a copy of its folder.
    backbone = experiment(leave_out=UNSEEN, train={"epochs": 0}) | {"start_from": "theirs"}
    project = write_params(root, experiments={"backbone": backbone}, followups={"zero": FOLLOWUP})
    train(project, "backbone")
    with pytest.raises(InputError, match="theirs has trained on `chair`"):
        train(project, "zero")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"backbone": BACKBONE | {"leave_out": [*UNSEEN, "bed"]}, "unseen": ["sofa", "bed"]},
            "backbone has trained on `bed`",  # params.yaml is ahead of the model folder
        ),
        (
            {"backbone": BACKBONE | {"model": BACKBONE["model"] | {"dropout": 0.123}}},
            "`model.dropout` has changed .* `pointflow train backbone`",
        ),
        ({"unseen": ["chair", "chairs"]}, "`unseen` all spell `chair`"),
        (
            {"unseen": ["chair", "sofa"], "tuning": {"classes": ["table", "Tables"]}},
            "`tuning.classes` all spell `table`",
        ),
        ({"words": {"sofa": "Beds"}}, "trained on `bed`, so `sofa` is not new"),
        ({"words": {"sofa": "chair"}}, "`chair` and `sofa` have the same vector"),
        ({"words": {"sofer": "couch"}}, "Did you mean `sofa`"),
        ({"tuning": {"classes": ["bed", "desk"]}}, "has trained on `bed`"),
        ({"features": {"layer": "haed"}}, "Did you mean `head`"),
        ({"features": {"layer": "points"}}, "`points` does not take one row for each shape"),
    ],
)
def test_a_wrong_followup_is_refused(root, keys, message):
    with pytest.raises(InputError, match=message):
        train(write(root, **keys), "zero")


@pytest.mark.parametrize("model", TINY_MODELS)
def test_any_classifier_serves_and_can_be_tuned_on_classes_that_it_left_out(root, model):
    backbone = experiment(model, leave_out=[*UNSEEN, "bed", "desk"], train={"epochs": 1})
    keys = {"tuning": {"classes": ["bed", "desk"]}, "features": {"layer": "head"}}
    train(project := write(root, backbone, **keys), "backbone")
    run, weights = fit(job := job_of(project))
    assert run.facts["tuning"]["folds"] == [["bed", "desk"]]
    assert (job.task.seen, weights["centre"].shape) == (6, (32,))
