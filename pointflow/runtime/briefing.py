"""What a process on a cluster's node is told before any work: versions, code and where to be."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import invalidate_caches
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any, Self

from pointflow.config.components import users_modules
from pointflow.config.project import Project
from pointflow.config.runtime import Runtime
from pointflow.config.sources import source_files
from pointflow.errors import InputError
from pointflow.runtime.node_cache import Sandbox
from pointflow.runtime.ray_session import REAL_HOME
from pointflow.storage import json_digest, write_file

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("torch", "numpy", "pyarrow", "numba", "pydantic")


@dataclass(frozen=True)
class Briefing:
    versions: dict[str, str]
    modules: dict[str, bytes]  # the user's own, by their paths in an importable folder
    directory: str  # the driver's working directory
    cache: str | None

    @classmethod
    def of(cls, runtime: Runtime, modules: Iterable[str]) -> Self:
        sources = {}
        for module, path in source_files(modules).items():
            if module.partition(".")[0] != "pointflow" and path.suffix == ".py":
                ending = "/__init__.py" if path.name == "__init__.py" else ".py"
                sources[module.replace(".", "/") + ending] = path.read_bytes()
        return cls(_versions(), sources, str(Path.cwd()), runtime.cache)

    def follow(self) -> Sandbox:
        """Makes this process work in a new sandbox, in which the driver's relative paths hold."""
        for name, own in _versions().items():
            if own != self.versions[name]:
                raise InputError(
                    f"The node {node_address()} has {name} {own}, and this machine has "
                    f"{self.versions[name]}. Install the same on both."
                )
        if home := os.environ.get(REAL_HOME):
            os.environ["HOME"] = home
        sandbox = Sandbox(self.cache)
        for name, source in self.modules.items():
            write_file(sandbox.modules / name, source)
        sys.path.insert(0, str(sandbox.modules))
        invalidate_caches()
        sandbox.holding(self.directory).mkdir(parents=True, exist_ok=True)
        os.chdir(sandbox.holding(self.directory))
        return sandbox


def named_modules(project: Project) -> list[str]:
    """Those of the project's models and datasets."""
    params = project.params
    networks = [name for each in params.experiments.values() for name in users_modules(each.model)]
    readers = [each.reader.module for each in params.datasets.values()]
    return [name for name in networks + readers if name.partition(".")[0] != "pointflow"]


def node_address() -> str:
    import ray

    return ray.util.get_node_ip_address()


def pack(value: Any, moves: Callable[[Any], bool], rename: Callable[[str], str] = str) -> bytes:
    """Pickles `value`. `moves` sees every object in it, and picks the paths and texts to rename."""
    from ray.cloudpickle import CloudPickler

    class Packer(CloudPickler):
        def persistent_id(self, part: Any) -> tuple[str, bool] | None:
            return (rename(str(part)), isinstance(part, Path)) if moves(part) else None

    Packer(packed := BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return packed.getvalue()


def unpack(packed: bytes, place: Callable[[str], Path]) -> Any:
    """`place` says where each of the picked paths is on this machine."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, picked: tuple[str, bool]) -> Path | str:
            text, is_path = picked
            return place(text) if is_path else text

    return Unpacker(BytesIO(packed)).load()


def _versions() -> dict[str, str]:
    """A library's build, such as +cpu, may differ. pointflow's very source may not."""
    source = json_digest([path.read_text("utf-8") for path in sorted(_PACKAGE.rglob("*.py"))])
    versions = {name: version(name).partition("+")[0] for name in _LIBRARIES}
    return versions | {"pointflow": f"{version('pointflow')} with source {source[:8]}"}
