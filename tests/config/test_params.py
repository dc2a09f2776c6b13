import re

import pytest

from pointflow.config import models
from pointflow.config.params import parse_params, read_params
from pointflow.errors import InputError
from tests.projects import REPOSITORY

DATASETS = {"d": {"format": "modelnet", "path": "raw"}}
MINIMAL = {"dataset": "d", "model": {"name": "pointnet"}}


def parse(**keys):
    return parse_params({"datasets": DATASETS, "experiments": {"e": MINIMAL | keys}})


def refuses(message):
    return pytest.raises(InputError, match=re.escape(message))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"trian": {}}, "experiments.e.trian: unknown key. Did you mean `train`?"),
        ({"train": {"LR": 1}}, "e.train.LR: unknown key. Did you mean `lr`?"),
        ({"train": {"epochs": "ten"}}, "e.train.epochs: should be a valid integer, not 'ten'."),
        ({"train": {"epochs": True}}, "e.train.epochs: should be a valid integer"),
        ({"train": {"lr": -1}}, "e.train.lr: should be greater than 0, not -1."),
        ({"train": {"lr": float("inf")}}, "e.train.lr: should be a finite number"),
        ({"train": {"optimiser": "AdamW"}}, "Did you mean `adamw`?"),
        ({"train": 3}, "e.train: should be a mapping"),
        ({"train": {"groups": [{"mach": "x"}]}}, "train.groups.0.mach: unknown key. Did you mean"),
        ({"train": {"groups": [{}]}}, "train.groups.0.match: is required"),
        ({"train": {"schedule": {"every": 3}}}, "`name: step` goes together with"),
        ({"train": {"batch": 6}, "workers": 4}, "e.train.batch: must be at least 8"),
        ({"workers": "two"}, "e.workers: should be 'auto', or be a valid integer, not 'two'"),
        ({"seeds": [1, 1]}, "names a seed twice"),
        ({"seeds": [0, -1]}, "e.seeds.1: should be greater than or equal to 0"),
        ({"task": "clasification"}, "Did you mean `classification`?"),
        ({"dataset": "other"}, "e.dataset: `other` is unknown. Choose from: d."),
        ({"model": {"name": "point_net"}}, "e.model.name: `point_net` is unknown. Did you mean"),
        ({"model": {"nam": "pointnet"}}, "e.model: needs a `name` (found: nam)"),
        ({"model": {"name": "pointnet", "heads": []}}, "e.model.heads: unknown key. Did you mean"),
        ({"model": {"name": "pointnet", "dropout": [0.1]}}, "one for each layer of `head`"),
        ({"model": {"name": "point_transformer", "widths": [12]}}, "a multiple of `share` (8)"),
        ({"model": {"name": "point_transformer", "depths": [1]}}, "each need one entry a stage"),
        ({"model": {"name": "no.such:Model"}}, "Cannot import no.such:Model"),
        ({"augment": {"scale": [2, 1]}}, "e.augment.scale: give the smaller factor first"),
        ({"from": "x"}, "move this entry under `followups`"),
    ],
)
def test_a_wrong_experiment_names_its_key(keys, message):
    with refuses(message):
        parse(**keys)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"experiment": {}}, "params.yaml: experiment: unknown key. Did you mean `experiments`?"),
        ({"datasets": {"d": {"format": "modelnet"}}}, "datasets.d.path: is required"),
        (
            {"datasets": {"d": {"format": "modelnet", "pth": "x"}}},
            "path: is required (found: format, pth)",
        ),
        ({"datasets": {"d": DATASETS["d"] | {"point": 1}}}, "Did you mean `points`?"),
        ({"datasets": {"d": {"format": "ModelNet", "path": "x"}}}, "Did you mean `modelnet`?"),
        ({"datasets": {"a; rm b": DATASETS["d"]}}, "`a; rm b` cannot be a name"),
        ({"datasets": {"../d": DATASETS["d"]}}, "cannot be a name"),
        ({"runtime": {"address": "ray://head"}}, "runtime.address: give the head's HOST"),
        ([], "params.yaml: should be a mapping"),
    ],
)
def test_a_wrong_section_names_its_key(params, message):
    with refuses(message):
        parse_params(params)


def test_a_model_must_fit_its_task(monkeypatch):
    monkeypatch.setitem(models.MODELS, "detector", {"detection3d": None})
    with refuses("detector cannot do classification. These can: pointnet, pointnet2"):
        parse(model="detector")


def test_a_users_model_is_checked_against_its_signature(tmp_path, monkeypatch):
    source = "class Net:\n    def __init__(self, classes, features, width): ..."
    (tmp_path / "signed.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert parse(model={"name": "signed:Net", "width": 3}).experiments["e"].model["width"] == 3
    with refuses("e.model.widht: unknown key. Did you mean `width`?"):
        parse(model={"name": "signed:Net", "widht": 3})
    with refuses("missing a required argument: 'width'"):
        parse(model="signed:Net")


@pytest.mark.parametrize(
    ("keys", "seeds"),
    [({}, [0]), ({"train": {"seed": 7}}, [7]), ({"seeds": 3}, [0, 1, 2]), ({"seeds": [5]}, [5])],
)
def test_seeds_are_a_list_or_a_count(keys, seeds):
    assert parse(**keys).experiments["e"].all_seeds == seeds


def followups(**entries):
    entries = {name: {"dataset": "d", **entry} for name, entry in entries.items()}
    parent = MINIMAL | {"model": {"name": "pointnet", "head": [7]}}
    return parse_params({"datasets": DATASETS, "experiments": {"e": parent}, "followups": entries})


def test_followups_take_their_parents_model_in_any_order():
    experiments = followups(second={"from": "first"}, first={"from": "e"}).experiments
    assert list(experiments) == ["e", "first", "second"]
    assert experiments["second"].model["head"] == [7]


@pytest.mark.parametrize("model", [{"dropout": 0.1}, {"name": "pointnet", "dropout": 0.1}])
def test_a_followup_replaces_its_parents_model_keys_one_by_one(model):
    found = followups(first={"from": "e", "model": model}).experiments["first"].model
    assert (found["head"], found["dropout"]) == ([7], 0.1)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"a": {"from": "b"}, "b": {"from": "a"}}, "a -> b -> a is a circle"),
        ({"a": {}}, "followups.a.from: is required"),
        ({"a": {"form": "e"}}, "followups.a.from: is required"),
        ({"e": {"from": "e"}}, "an experiment has this name too"),
        ({"a": {"from": "e", "model": "pointnet2"}}, "must be pointnet"),
    ],
)
def test_a_wrong_followup_is_refused(entries, message):
    with refuses(message):
        followups(**entries)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_reads_as_dvc_reads_it(tmp_path, encoding):
    lines = [
        "datasets: {d: {format: shapes, path: 의자}}",
        "experiments: {e: {dataset: d, model: pointnet, train: {lr: 1e-3}}}",
    ]
    (tmp_path / "params.yaml").write_bytes("\r\n".join(lines).encode(encoding))
    params = read_params(tmp_path / "params.yaml")
    assert (params.datasets["d"].path, params.experiments["e"].train.lr) == ("의자", 0.001)


@pytest.mark.parametrize("text", ["a: [1", "datasets: {}\ndatasets: {}", "a:\n\tb: 1"])
def test_broken_yaml_gives_the_line(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=r"(?s)not valid YAML.*line \d"):
        read_params(tmp_path / "params.yaml")


def test_the_datasets_format_chooses_the_task():
    def task(format, **keys):
        datasets = {"d": {"format": format, "path": "d"}}
        experiments = {"e": {"dataset": "d", "model": "pointnet", **keys}}
        return (
            parse_params({"datasets": datasets, "experiments": experiments}).experiments["e"].task
        )

    assert (task("shapes"), task("s3dis")) == ("classification", "segmentation")
    with refuses("e.task: the format of d is for segmentation"):
        task("scans", task="classification")
    with refuses("e.cross_validate: needs a dataset in areas"):
        task("scans", cross_validate=True)
    with refuses("stratified_transformer cannot do classification"):
        task("shapes", model="stratified_transformer")


def test_the_demo_has_every_model_and_a_team_of_two():
    experiments = read_params(REPOSITORY / "params.yaml").experiments.values()
    assert {each.model["name"] for each in experiments} == set(models.MODELS)
    assert 2 in [each.workers for each in experiments]
