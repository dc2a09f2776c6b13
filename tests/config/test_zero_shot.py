import json
import os

import pytest

from pointflow.config import project as project_module
from pointflow.config.classes import namesakes
from pointflow.errors import InputError
from pointflow.stages import plan as plan_stage
from tests.projects import experiment, write_params

UNSEEN = ["chair", "sofa"]
FOLLOWUP = {
    "from": "backbone",
    "task": "zero_shot",
    "dataset": "furniture",
    "unseen": UNSEEN,
    "vectors": "vectors.txt",
}


def write(root, **keys):
    experiments = {"backbone": experiment(leave_out=["Chairs", "sofa"]), "all": experiment()}
    followups = {"tuned": experiment(leave_out=UNSEEN) | {"from": "all"}, "zero": FOLLOWUP | keys}
    return write_params(root, experiments=experiments, followups=followups)


def test_spellings_of_one_class_are_told_from_other_classes():
    ours = ["Night Stand", "benches", "shelf", "teddy", "Aligator", "car", "glass_box"]
    theirs = ["night_stand", "bench", "shelves", "teddies", "alligator", "cart", "glass"]
    assert namesakes(ours, theirs) == list(zip(ours[:5], theirs[:5], strict=True))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unseen": "modelnet10"}, "zero.unseen: backbone trains on bathtub, bed, desk"),
        ({"unseen": "modelnet"}, "Did you mean `modelnet10`"),
        ({"from": "tuned"}, "all trains on chair, sofa"),
        ({"model": {"dropout": 0.1}}, "zero.model: the backbone is frozen"),
        ({"projection": {"last_relu": True}}, "zero.projection.last_relu: cannot reach"),
        ({"vectors": "words.mat"}, "needs the `names` of its rows"),
        ({"tuning": {"folds": 0}}, "give one number each"),
        ({"tuning": {"classes": ["bed", "sofas"]}}, "`sofa` is unseen"),
        ({"loss": {"skewness": -1}}, "zero.loss.skewness: should be greater than or equal to 0"),
        ({}, "followups.zero: there is no file vectors.txt"),
    ],
)
def test_plan_refuses_before_any_work(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        plan_stage.plan(write(tmp_path, **keys))


def test_it_must_follow_a_classifier(tmp_path):
    alone = {key: value for key, value in FOLLOWUP.items() if key != "from"}
    with pytest.raises(InputError, match="goes under `followups`"):
        plan_stage.plan(write_params(tmp_path, experiments={"zero": alone | {"model": "pointnet"}}))


def test_vectors_and_loss_reach_only_the_followup_and_a_large_file_is_hashed_once(
    tmp_path, monkeypatch
):
    hashed, digest, plans = [], project_module.file_digest, {}
    monkeypatch.setattr(project_module, "_HASHED_AT_ONCE", 0)
    monkeypatch.setattr(
        project_module, "file_digest", lambda path: hashed.append(1) or digest(path)
    )

    def changed(text=None, **keys):
        if text:
            (tmp_path / "vectors.txt").write_text(text)
            os.utime(tmp_path / "vectors.txt", (len(hashed), len(hashed)))
        plan_stage.plan(write(tmp_path, **keys))
        before = dict(plans)
        plans.update({path: json.loads(path.read_text()) for path in tmp_path.glob("plan/*/*")})
        return [path.parts[-2:] for path in plans if plans[path] != before.get(path)]

    changed("sofa 1 0")
    assert (changed(), len(hashed)) == ([], 1)
    assert changed("sofa 1 0") == []
    assert changed("sofa 0 1") == [("train", "zero.json")]
    assert changed(loss={"skewness": 1}) == [("train", "zero.json")]
