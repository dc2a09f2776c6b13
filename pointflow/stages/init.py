"""Makes a new project: a git repository with DVC, dvc.yaml and a params.yaml."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pointflow
from pointflow.config.settings import suggest
from pointflow.errors import InputError
from pointflow.stages.display import say

_PIPELINE_FILES = ("dvc.yaml", "params.yaml")
_IGNORED = """\
__pycache__/
/.venv/
/.pointflow/
/plan/
/data/raw/*
!/data/raw/*.dvc
/data/shards/
/runs/
/reports/
/dvc_plots/
"""


def init(
    folder: Path,
    preset: str | None = None,
    data: Path | None = None,
    given: Mapping[str, str | None] = {},
    settings: Sequence[str] = (),
    minutes: float | None = None,
) -> None:
    templates = _templates()
    presets = {path.stem: path for path in sorted((templates / "pipelines").glob("*.yaml"))}
    if preset is not None and preset not in presets:
        raise InputError(f"There is no preset `{preset}`. {suggest(preset, presets)}")
    for name in _PIPELINE_FILES:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already. Choose another folder.")
    if not shutil.which("git"):
        raise InputError("git is not installed, and DVC needs it. Install git.")

    folder.mkdir(parents=True, exist_ok=True)
    is_new = not (folder / ".git").exists()
    if is_new:
        _run(folder, "git", "init", "--quiet")
    if not (folder / ".dvc").exists():
        _run(folder, sys.executable, "-m", "dvc", "init", "--quiet")
        shutil.copyfile(templates / ".dvc" / "config", folder / ".dvc" / "config")
    with (folder / ".gitignore").open("a") as ignored:
        ignored.write(("\n" if ignored.tell() else "") + _IGNORED)
    shutil.copyfile(templates / "dvc.yaml", folder / "dvc.yaml")
    shutil.copyfile(
        presets[preset] if preset else templates / "params.yaml", folder / "params.yaml"
    )

    say(f"Made {f'the {preset} project' if preset else 'the demo'} in {folder}.")
    if not (is_new and _commit(folder)):
        say("Commit its files to git before you use `dvc exp run`.")
    if preset:
        say("Its params.yaml says which data to download, and where to put it.")
    say(f"Next: cd {shlex.quote(str(folder))} && dvc repro")


def _templates() -> Path:
    """A wheel carries copies. An editable install uses the checkout's own files."""
    package = Path(pointflow.__file__).parent
    return package / "templates" if (package / "templates").is_dir() else package.parent


def _commit(folder: Path) -> bool:
    """Fails, harmlessly, where git does not know the user's name."""
    _run(folder, "git", "add", *_PIPELINE_FILES, ".gitignore", ".dvc")
    command = ["git", "commit", "--message", "Start a pointflow project"]
    return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


def _run(folder: Path, *command: str) -> None:
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"`{shlex.join(command)}` failed in {folder}: {done.stderr.strip()}")
