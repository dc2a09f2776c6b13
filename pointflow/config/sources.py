"""A hash of the source code that a stage uses, found by following imports without running them."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from pointflow.storage import json_digest

# These cannot change a result: the plan holds the resolved settings, and the rest decide only
# where work runs and how it is shown.
_INERT = ("pointflow.config.", "pointflow.runtime.", "pointflow.stages.display.")


def source_digest(modules: Iterable[str]) -> str:
    files = source_files(modules)
    return json_digest({name: _digest(path) for name, path in files.items()})


def source_files(modules: Iterable[str]) -> dict[str, Path]:
    """`modules` and all that they import, short of third-party libraries."""
    files: dict[str, Path] = {}
    pending = list(modules)
    named = {module.partition(".")[0] for module in pending}
    while pending:
        module = pending.pop()
        package = module.partition(".")[0]
        # pointflow/__init__.py only forwards the public names, from all over the package.
        if module in files or module == "pointflow" or f"{module}.".startswith(_INERT):
            continue
        if (package in named or _is_users_code(package)) and (path := _locate(module)):
            files[module] = path
            for asset in filter(Path.exists, map(path.with_suffix, (".html", ".css", ".js"))):
                files[module + asset.suffix] = asset
            pending += [module.rpartition(".")[0] or module, *_imports(module, path)]
    return files


def _digest(path: Path) -> str:
    # Git may check the same file out with either line ending.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


@cache
def _roots(package: str) -> list[Path]:
    """Where a top-level module lies, without its suffix."""
    spec = find_spec(package) if package != "__main__" else None
    if spec and spec.submodule_search_locations:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin).with_suffix("")] if spec and spec.origin else []


def _is_users_code(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return False
    installed = {"site-packages", "dist-packages"}
    return any(installed.isdisjoint(root.parts) for root in _roots(package))


def _locate(module: str) -> Path | None:
    package, *rest = module.split(".")
    for root in _roots(package):
        stem = root.joinpath(*rest)
        for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if path.is_file():
                return path
    return None


def _imports(module: str, path: Path) -> list[str]:
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    source = path.read_bytes()
    names = _imported_names(source, str(path), package)
    if package and b"import_module(" in source:
        # It imports by a computed name, so anything in its package may be in use.
        members = (
            each.relative_to(path.parent).with_suffix("") for each in path.parent.rglob("*.py")
        )
        return [*names, *(".".join([package, *member.parts]) for member in members)]
    return names


@cache
def _imported_names(source: bytes, file_name: str, package: str) -> list[str]:
    names = []
    for node in _statements(ast.parse(source, file_name)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Every statement that can run, however deeply nested."""
    for_types_only = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in getattr(node, "orelse", []) if for_types_only else ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)
