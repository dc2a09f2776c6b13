"""Which plans an edit changes, and so which stages DVC reruns."""

import shutil

import pytest

from pointflow.storage import write_file
from tests.projects import REPOSITORY, TINY_MODELS, experiment, run, write_params

EXPERIMENTS = {name: experiment(name) for name in TINY_MODELS}


def stages(stage, *names):
    return {f"{stage}/{name}" for name in names or EXPERIMENTS}


def retrained(*names):
    return stages("train", *names) | stages("evaluate", *names)


class Planner:
    """Plans with a private copy of the package."""

    def __init__(self, root):
        self.root = root
        self.library = root / "library"
        no_caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / "pointflow", self.library / "pointflow", ignore=no_caches)
        write_params(root, experiments=EXPERIMENTS)
        self.plans = {}
        self.changed()

    def changed(self):
        run(self.root, "pointflow plan", PYTHONPATH=str(self.library))
        folder, before = self.root / "plan", self.plans
        self.plans = {
            str(path.relative_to(folder).with_suffix("")): path.read_text()
            for path in folder.rglob("*.json")
        }
        return {name for name, text in self.plans.items() if before.get(name) != text}

    def after_editing(self, path):
        path.write_text(path.read_text() + "\n")
        return self.changed()


@pytest.fixture
def planner(tmp_path):
    return Planner(tmp_path)


def test_a_source_edit_reaches_only_the_stages_that_use_it(planner):
    expected = {
        "models/pointnet.py": retrained("pointnet"),
        "models/levels.py": retrained("pointnet2", "point_transformer"),
        "ops/fused/cpu/maximising.py": retrained(),
        "ops/knn/cpu.py": retrained(),
        "models/layers.py": retrained(),
        "training/stepping.py": {each for each in retrained() if each.startswith("train/")},
        "data/augment.py": retrained(),
        "data/formats/off.py": {"generate/furniture", "ingest/furniture"},
        "data/demo/furniture.py": {"generate/furniture"},
        "report/page.html": {"compare"},
        "report/viewer.js": {"compare"},
        "report/page.py": {"compare"},
        "report/drawing.py": stages("evaluate"),
        "runtime/tracking/mirror.py": set(),
        "stages/display.py": set(),
        "cli.py": set(),
    }
    package = planner.library / "pointflow"
    assert {file: planner.after_editing(package / file) for file in expected} == expected


def test_a_setting_reaches_only_its_own_stage(planner):
    def after(runtime=None, **keys):
        experiments = EXPERIMENTS | {"pointnet": experiment(**keys)}
        write_params(planner.root, experiments=experiments, runtime=runtime)
        return planner.changed()

    assert after(runtime={"workers": 2, "tracking_uri": "sqlite:///other.db"}) == set()
    assert after(train={"optimiser": "adamw"}) == set()  # the default, spelt out
    assert after(evaluate={"votes": 2}) == {"evaluate/pointnet"}
    assert after(evaluate={"votes": 2}, train={"lr": 0.5}) == {"train/pointnet"}


def test_a_users_model_is_followed_into_its_own_imports(planner):
    root = planner.root
    write_file(root / "mine/net.py", "from . import block\ndef Net(classes, features): import far")
    for name in ("mine/__init__.py", "mine/block.py", "mine/unused.py", "far.py"):
        write_file(root / name, "")
    write_params(root, experiments={"own": experiment({"name": "mine.net:Net"})})
    planner.changed()
    assert planner.after_editing(root / "mine/block.py") == retrained("own")
    assert planner.after_editing(root / "far.py") == retrained("own")
    assert planner.after_editing(root / "mine/unused.py") == set()
