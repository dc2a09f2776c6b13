"""Makes a new project: a git repository with DVC, dvc.yaml and a params.yaml."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

import pointflow
from pointflow.config.settings import suggest
from pointflow.errors import InputError
from pointflow.stages.display import say

_PIPELINE_FILES = ("dvc.yaml", "params.yaml")
_OUTPUTS = ("plan", "data/shards", "runs", "reports")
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
    """`given` and `settings`, as KEY=VALUE, are keys of the dataset that `data` holds."""
    templates = _templates()
    presets = {path.stem: path for path in sorted((templates / "pipelines").glob("*.yaml"))}
    options = dict(map(_setting, settings)) | {key: given[key] for key in given if given[key]}
    if preset is not None and preset not in presets:
        raise InputError(f"There is no preset `{preset}`. {suggest(preset, presets)}")
    if data and preset:
        raise InputError("A preset names its own data. Give only one of --preset and --data.")
    if not data and (options or minutes):
        raise InputError(f"`{next(iter(options), 'minutes')}` is for your own data. Add --data.")
    for name in _PIPELINE_FILES:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} exists already. Choose another folder.")
    for output in (folder / name for name in _OUTPUTS):
        if output.is_file() or any(output.glob("*")):
            raise InputError(
                f"{output} exists already, and `dvc repro` would write over it. "
                "Move it, or choose another folder."
            )
    if not shutil.which("git"):
        raise InputError("git is not installed, and DVC needs it. Install git.")

    if data:
        _init_for(data, folder, options, minutes)
        return
    params = presets[preset] if preset else templates / "params.yaml"
    _make(folder, f"the {preset} project" if preset else "the demo", params.read_bytes())
    if preset:
        say("Its params.yaml says which data to download, and where to put it.")
    say(f"Next: cd {shlex.quote(str(folder))} && dvc repro")


def _init_for(data: Path, folder: Path, options: dict[str, Any], minutes: float | None) -> None:
    from pointflow.stages.proposal import EXPERIMENT, propose
    from pointflow.stages.proposal.budget import Budget

    if not data.is_dir():
        problem = "is a file. Put it in a folder" if data.exists() else "does not exist. Check it"
        raise InputError(f"--data {data} {problem}.")
    data, home = data.resolve(), folder.resolve()
    for output in (folder / name for name in _OUTPUTS):
        if output.resolve().is_relative_to(data):
            raise InputError(
                f"{output} would be part of its own data, {data}. "
                "Choose another folder for the project."
            )
    if minutes is not None and not math.isfinite(minutes):
        raise InputError(f"--minutes should be a number, not {minutes}.")
    params, notes = propose(data, options, Budget.here(home, minutes))
    ignored = ""
    if data.is_relative_to(home):  # or else the next `git add .` would take it all
        ignored = "/" + re.sub(r"([^\w/])", r"\\\1", data.relative_to(home).as_posix()) + "/\n"
    say(params)
    for note in notes:
        say(note)
    _make(folder, "a project with these settings", params.encode(), ignored)
    say(f"Next: cd {shlex.quote(str(folder))} && dvc repro")
    say(f"Then: pointflow predict runs/{EXPERIMENT}/model FILE... --out labelled")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    try:
        if equals and key.strip() != "path":
            return key.strip(), YAML(typ="safe").load(value)
    except YAMLError:
        pass
    raise InputError(f"--set {text}: give a key but `path`, and a YAML value, as in ignore=[1,9].")


def _make(folder: Path, what: str, params: bytes, ignored: str = "") -> None:
    templates, is_new = _templates(), not (folder / ".git").exists()
    with _undone_on_failure(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if is_new:
            _run(folder, "git", "init", "--quiet")
        if not (folder / ".dvc").exists():
            _run(folder, sys.executable, "-m", "dvc", "init", "--quiet")
            shutil.copyfile(templates / ".dvc" / "config", folder / ".dvc" / "config")
        shutil.copyfile(templates / "dvc.yaml", folder / "dvc.yaml")
        (folder / "params.yaml").write_bytes(params)
        with (folder / ".gitignore").open("a", encoding="utf-8") as file:
            file.write(("\n" if file.tell() else "") + _IGNORED + ignored)
    say(f"Made {what} in {folder}.")
    if not (is_new and _commit(folder)):
        say("Commit its files to git before you use `dvc exp run`.")


@contextmanager
def _undone_on_failure(folder: Path) -> Iterator[None]:
    """Removes the files and folders that the block would have added."""
    folder = folder.resolve()
    added = [folder / name for name in (*_PIPELINE_FILES, ".git", ".dvc", ".dvcignore")]
    absent = [path for path in (*added, folder, *folder.parents) if not os.path.lexists(path)]
    try:
        yield
    except BaseException:
        for path in absent:
            with suppress(OSError):
                if path not in added:
                    path.rmdir()
                elif path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        raise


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
