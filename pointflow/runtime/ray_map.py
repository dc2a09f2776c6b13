"""The Ray tasks behind `parallel_map`. On a cluster, their files travel through Ray in pieces."""

import shutil
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from pointflow.errors import InputError
from pointflow.runtime.briefing import Briefing, pack, unpack
from pointflow.runtime.cluster import Share, Vigil, cannot_start
from pointflow.runtime.node_cache import Sandbox
from pointflow.storage import whole_file

Function = Callable[[Any], Iterable[Any]]

_PIECE_BYTES = 64 * 2**20
_AHEAD_BYTES = 2 * 2**30  # of items that wait for a worker


@dataclass(frozen=True)
class Needs:
    """What a function must have to run on a node that shares no folder with this machine."""

    reads: Callable[[Any], Iterable[Path]]  # an item's files and folders
    common: Sequence[Path] = ()  # those of every item
    writes: Callable[[Any], Path] | None = None  # an item's folder of outputs
    modules: Sequence[str] = ()  # the user's own


class _Piece(NamedTuple):
    path: str  # on the driver, in full
    data: bytes | None  # None for a folder


@dataclass(frozen=True)
class _Errand:
    """What all of one map's tasks have in common."""

    briefing: Briefing = field(compare=False)
    function: bytes = field(compare=False)
    files: list[Any] = field(compare=False)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


def map_here(
    function: Function,
    items: Sequence[Any],
    costs: Sequence[float],
    workers: int,
    share: Share,
    threads: int,
) -> Iterator[tuple[int, Any]]:
    import ray

    task, shared = _remote(_apply, share, threads, retries=3), ray.put(function)
    calls = (task.remote(shared, item) for item in items)
    for index, call in enumerate(_ahead(calls, costs, workers, most=4 * workers)):
        yield from ((index, result) for result in _results(call, lambda: None))


def map_on_cluster(
    function: Function,
    items: Sequence[Any],
    costs: Sequence[float],
    workers: int,
    most: int,
    vigil: Vigil,
    needs: Needs,
    briefing: Briefing,
    retries: int,
) -> Iterator[tuple[int, Any]]:
    """`most` tasks are under way at once."""
    import ray

    common = set(_within(needs.common))
    errand = ray.put(_Errand(briefing, pack(function, _is_absolute), _put(common)))
    task = _remote(_apply_in_sandbox, vigil.share, vigil.share.cpus, retries)

    def start(item: Any) -> Any:
        files = _put(set(_within(needs.reads(item))) - common)
        outputs = needs.writes and str(needs.writes(item).absolute())
        return task.remote(errand, pack(item, _is_absolute), files, outputs)

    for index, call in enumerate(_ahead(map(start, items), costs, workers, most)):
        results = _results(call, lambda: vigil.check(1))
        for are_files, run in groupby(results, lambda each: isinstance(each, _Piece)):
            if are_files:
                _write(run, Path)
            else:
                yield from ((index, unpack(each, Path)) for each in run)


def _remote(function: Callable[..., Any], share: Share, threads: int, retries: int) -> Any:
    import ray

    # Ray would leave a task its node's number of threads, and GPUs that it has not reserved.
    own = {"OMP_NUM_THREADS": str(threads)} | ({} if share.gpus else {"CUDA_VISIBLE_DEVICES": ""})
    # max_calls: a process that had a GPU would otherwise end with each task, and lose its model.
    remote = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_calls=0, max_retries=retries)
    return remote(function).options(runtime_env={"env_vars": own})


def _ahead(calls: Iterable[Any], costs: Sequence[float], workers: int, most: int) -> Iterator[Any]:
    """Starts enough to ride out a slow item, and no more: Ray spills what waits to disk."""
    pending: deque[tuple[Any, float]] = deque()
    for call, cost in zip(calls, costs, strict=True):
        pending.append((call, cost))
        heavy = len(pending) > workers and sum(each for _, each in pending) > _AHEAD_BYTES
        if len(pending) >= most or heavy:
            yield pending.popleft()[0]
    while pending:
        yield pending.popleft()[0]


def _results(call: Any, while_waiting: Callable[[], object]) -> Iterator[Any]:
    import ray

    while True:
        while not ray.wait([call], timeout=1)[0]:
            while_waiting()
        if (ready := next(call, None)) is None:
            return
        try:
            result = ray.get(ready)
        except ray.exceptions.RayError as error:
            if "No module named 'pointflow" in str(error):
                raise cannot_start(error) from None
            if isinstance(error, ray.exceptions.RayTaskError):  # a bug
                raise
            raise ChildProcessError(
                "A Ray worker died again and again, perhaps for want of memory. Lower `workers`."
            ) from None
        if isinstance(result, Exception):
            raise result
        yield result


def _apply(function: Function, item: Any) -> Iterator[Any]:
    try:
        # Ray sends values in, which `yield from` would pass on to a list that cannot take them.
        for result in function(item):  # noqa: UP028
            yield result
    except (InputError, OSError) as error:
        yield error  # raised, it would reach the user wrapped in Ray's traceback


def _apply_in_sandbox(
    errand: _Errand, item: bytes, files: list[Any], outputs: str | None
) -> Iterator[Any]:
    sandbox, received = None, []
    try:
        sandbox, function = _settle(errand)
        received = _write(_get(files), sandbox.holding)
        for result in function(unpack(item, sandbox.holding)):
            if outputs and (folder := sandbox.holding(outputs)).exists():
                yield from _pieces(_within([folder]), sandbox.as_on_driver)
                shutil.rmtree(folder)
            yield pack(result, lambda part: _in_sandbox(part, sandbox), sandbox.as_on_driver)
    except (InputError, OSError) as error:
        yield InputError(sandbox.as_on_driver(str(error))) if sandbox else error
    finally:
        for file in received:
            with suppress(OSError):
                file.unlink()


@lru_cache(maxsize=1)
def _settle(errand: _Errand) -> tuple[Sandbox, Function]:
    sandbox = errand.briefing.follow()
    _write(_get(errand.files), sandbox.holding)
    return sandbox, unpack(errand.function, sandbox.holding)


def _is_absolute(part: Any) -> bool:
    return isinstance(part, Path) and part.is_absolute()


def _in_sandbox(part: Any, sandbox: Sandbox) -> bool:
    """A message may name one of its paths too."""
    return isinstance(part, str | Path) and str(sandbox.root) in str(part)


def _within(paths: Iterable[Path]) -> Iterator[Path]:
    """Those that exist, and all that they hold."""
    for path in paths:
        if path.exists():
            yield path.absolute()
        if path.is_dir():
            yield from _within(path.iterdir())


def _pieces(paths: Iterable[Path], name: Callable[[str], str] = str) -> Iterator[_Piece]:
    for path in paths:
        if path.is_dir():
            yield _Piece(name(str(path)), None)
            continue
        with path.open("rb") as file:
            yield _Piece(name(str(path)), file.read(_PIECE_BYTES))
            while data := file.read(_PIECE_BYTES):
                yield _Piece(name(str(path)), data)


def _write(pieces: Iterable[_Piece], place: Callable[[str], Path]) -> list[Path]:
    files = []
    for (path, is_folder), run in groupby(pieces, lambda each: (each.path, each.data is None)):
        if is_folder:
            place(path).mkdir(parents=True, exist_ok=True)
            continue
        files.append(place(path))
        with whole_file(place(path)) as file:
            file.writelines(piece.data or b"" for piece in run)
    return files


def _put(paths: Iterable[Path]) -> list[Any]:
    import ray

    return [ray.put(piece) for piece in _pieces(paths)]


def _get(references: list[Any]) -> Iterator[_Piece]:
    import ray

    return map(ray.get, references)
