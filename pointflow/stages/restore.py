"""Brings back the code, the settings and the data that made a run. It runs none of that code."""

import json
import shlex
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ruamel.yaml import YAML

from pointflow.config.plans import train_plan
from pointflow.config.project import Project
from pointflow.errors import InputError
from pointflow.records import ModelCard
from pointflow.runtime.snapshots import INPUTS, Files, as_yaml, code_files, input_digest
from pointflow.runtime.tracking.courier import Courier
from pointflow.runtime.tracking.store import find_store
from pointflow.runtime.versions import check_out_commit, check_out_data
from pointflow.stages.display import say
from pointflow.storage import whole_folder, write_file

if TYPE_CHECKING:
    from pointflow.runtime.tracking.lookup import LoggedRun

Inputs = dict[str, str | None]  # hashes, by path


def restore(project: Project, run: str, folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose a new folder.")
    with Courier(store := find_store(project)):  # the run may still be waiting in the outbox
        from pointflow.runtime.tracking.lookup import LoggedRun
    logged = LoggedRun(store, run)
    say(f"Restoring {logged.name} ({logged.id})")
    with whole_folder(folder.resolve()) as partial, TemporaryDirectory() as scratch:
        if commit := logged.tags.get("git_commit", ""):
            say(f"  Commit: {commit[:10]}")
        if not check_out_commit(project.root, commit, partial) and commit:
            say("    It is not in this repository, so the project's other files are left out.")
        lost: list[str] = []
        if snapshot := logged.snapshot(Path(scratch)):
            inputs = _unpack(snapshot, partial)
            say("  Code and settings: from its snapshot, verified")
        else:
            inputs, lost = _reconstruct(project, logged.card(Path(scratch)), partial)
        lost += _restore_inputs(project, inputs, partial)
    if lost:
        raise InputError("\n  ".join([f"{folder} is incomplete. These were not restored:", *lost]))
    _say_how_to_train(logged, folder)


def _unpack(snapshot: Path, folder: Path) -> Inputs:
    with zipfile.ZipFile(snapshot) as archive:
        # Nothing hidden: git and DVC, which run here next, would obey their settings.
        names = [name for name in archive.namelist() if "/." not in f"/{name}" and name != INPUTS]
        _unlink_ways_to(names, folder)
        archive.extractall(folder, names)
        return json.loads(archive.read(INPUTS))


def _reconstruct(project: Project, card: ModelCard, folder: Path) -> tuple[Inputs, list[str]]:
    """With no snapshot, from the model's card and the present project. Also says what is lost."""
    settings, recorded = dict(card.settings), card.provenance
    shards, parent = f"data/shards/{settings['dataset']}", settings.pop("from", None)
    inputs: Inputs = {shards: recorded["data_hash"], **card.facts.get("files", {})}
    if start := f"runs/{parent}/model" if parent else settings.get("start_from"):
        inputs[start] = recorded.get("parent_hash")

    unchanged = input_digest(project.root / shards, verify=False) == recorded["data_hash"]
    source = project.root if unchanged or not (folder / "params.yaml").exists() else folder
    params = YAML(typ="safe").load(source / "params.yaml")
    params.pop("runtime", None)
    section, entry = ("followups", {"from": parent}) if parent else ("experiments", {})
    params[section] = (params.get(section) or {}) | {card.name: entry | settings}
    files: Files = {"params.yaml": as_yaml(params)}
    say("  Settings: its own from its model, since it has no snapshot here")
    say(f"    The rest of params.yaml is {'that commit' if source == folder else 'today'}'s.")

    present, lost = project.params.experiments.get(card.name), []
    if present and train_plan(present)["source"] == recorded["source_hash"]:
        files |= code_files(project, card.name)
        say("  Code: unchanged since, verified")
    else:
        release = recorded["pointflow_version"]
        lost.append(f"Its code, which has changed since. It ran on pointflow {release}.")
    _unlink_ways_to(files, folder)
    for place, content in files.items():
        write_file(folder / place, content)
    return inputs, lost


def _restore_inputs(project: Project, inputs: Inputs, folder: Path) -> list[str]:
    """From DVC or else from the project, and only what has the recorded hash."""
    _unlink_ways_to(inputs, folder)
    wanted = [*inputs, *_raw_folders(folder)]
    check_out_data(project.root, folder, [each for each in wanted if _is_inside(each, folder)])
    lost = []
    for place, digest in inputs.items():
        if digest is None:  # an ancestor's shards, which this training did without
            continue
        present, target = project.root / place, folder / place
        inside = _is_inside(place, folder)
        if input_digest(target, verify=True) == digest:
            say(f"  {place}: verified")
            continue
        if inside:
            _remove(target)
        if input_digest(present, verify=True) != digest:
            lost.append(
                f"{place} (hash {digest[:12]}), which has changed since and is not in DVC's cache "
                "or remote. Make it again from the same raw files."
            )
        elif inside:
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if present.is_dir() else shutil.copyfile)(present, target)
            say(f"  {place}: verified")
        else:
            say(f"  {place}: verified at {present.resolve()}, and not copied")
    return lost


def _unlink_ways_to(places: Iterable[str], folder: Path) -> None:
    """A commit may hold links to the user's present files, which writing here would overwrite."""
    for place in map(Path, places):
        if not place.is_absolute() and ".." not in place.parts:
            for step in [*reversed(place.parents), place]:
                if (folder / step).is_symlink():
                    (folder / step).unlink()


def _is_inside(place: str, folder: Path) -> bool:
    return folder in (folder / place).resolve().parents


def _raw_folders(folder: Path) -> list[str]:
    datasets = YAML(typ="safe").load(folder / "params.yaml").get("datasets", {})
    return list(dict.fromkeys(each["path"] for each in datasets.values()))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _say_how_to_train(logged: "LoggedRun", folder: Path) -> None:
    for path in _raw_folders(folder):
        if not (folder / path).exists():
            say(f"  {path}: left out. DVC does not keep these raw files, and training needs none.")
    train = f"pointflow train {shlex.quote(logged.tags['experiment'])}"
    say(f"Libraries are not restored: it ran on torch {logged.tags.get('torch_version')}.")
    say(f'To train it again: cd {shlex.quote(str(folder))} && PYTHONPATH="$PWD" {train}')
