"""Takes earlier versions of files from a project's git repository and DVC cache."""

import logging
import re
import subprocess
from collections.abc import Iterable
from contextlib import chdir, suppress
from pathlib import Path

from pointflow.storage import write_file

_SET_UP = ("dvc.yaml", ".gitignore", ".dvc/config", ".dvc/.gitignore")


def check_out_commit(project: Path, commit: str, folder: Path) -> bool:
    """Makes `folder` a repository, at that commit if the project has it."""

    def git(*arguments: str) -> bool:
        return not subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode

    found = (
        git("init")
        and bool(re.fullmatch("[0-9a-f]{40,64}", commit))
        and git("fetch", str(project.resolve()), commit)
        and git("checkout", "-B", "restored", commit)
    )
    for name in _SET_UP:
        if (project / name).exists() and not (folder / name).exists():
            write_file(folder / name, (project / name).read_bytes())
    return found


def check_out_data(project: Path, folder: Path, paths: Iterable[str]) -> None:
    """Copies the versions that `folder` names, as far as the project's cache or remote has them."""
    if not ((project / ".dvc").is_dir() and (folder / "dvc.lock").exists()):
        return
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    with Repo(str(project.resolve())) as own:
        remote = own.config["core"].get("remote")
        # Only for this call: with a shared cache, `dvc gc` in one would empty the other.
        borrowed = {
            "cache": {"dir": own.cache.local_cache_dir, "type": "reflink,copy"},
            "remote": own.config["remote"],
        }
    with chdir(folder), Repo(config=borrowed) as restored:
        for path in paths:
            if remote:
                with suppress(DvcException):
                    restored.fetch([path], remote=remote)
            with suppress(DvcException):  # the caller checks what came
                restored.checkout([path], allow_missing=True)
