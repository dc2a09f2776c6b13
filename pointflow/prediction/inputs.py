"""Which files to label, and what each one's output is called."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pointflow.data import formats
from pointflow.data.datasets.folders import walk
from pointflow.data.frames.reading import find_frames
from pointflow.data.inspection.pictures import IMAGE_SUFFIXES
from pointflow.errors import InputError

_SUFFIXES = {
    "clouds": formats.SUFFIXES,
    "frames": formats.SUFFIXES,  # where a folder has no frames
    "images": IMAGE_SUFFIXES,
}


@dataclass(frozen=True)
class Input:
    path: Path
    output: Path  # within the output folder


def find_inputs(
    paths: Sequence[Path], takes: str, out: Path, name_output: Callable[[Path], str]
) -> tuple[list[Input], list[Path]]:
    """The inputs, whose outputs keep their places within a given folder, and what was skipped."""
    inputs: dict[Path, Input] = {}
    skipped: list[Path] = []
    for given in paths:
        if not given.exists():
            raise InputError(f"{given} does not exist. Check the path.")
        if given.resolve() == out.resolve():
            raise InputError(f"{out} is also an input. Choose another folder with --out.")
        for path in _within(given, takes, out, skipped) if given.is_dir() else [given]:
            folder = path.parent.relative_to(given) if path != given else Path()
            inputs.setdefault(path.absolute(), Input(path, folder / name_output(path)))
    _check_outputs(list(inputs.values()), out)
    return list(inputs.values()), skipped


def document_name(source: Path) -> str:
    """The suffix stays, since chair.obj and chair.ply may lie side by side."""
    name = source.resolve().name if source.is_dir() else source.name
    return name if source.suffix.lower() == ".json" else f"{name}.json"


def _within(folder: Path, takes: str, out: Path, skipped: list[Path]) -> list[Path]:
    def outside_out(paths: Iterator[Path] | list[Path]) -> list[Path]:
        inner, outer = out.resolve(), folder.resolve()
        if not inner.is_relative_to(outer):
            return list(paths)
        return [
            path for path in paths if not path.is_relative_to(folder / inner.relative_to(outer))
        ]

    if takes == "frames" and (frames := outside_out(find_frames(folder))):
        return frames
    files = outside_out(walk(folder))
    skipped += [file for file in files if file.suffix.lower() not in _SUFFIXES[takes]]
    if not (found := [file for file in files if file.suffix.lower() in _SUFFIXES[takes]]):
        raise InputError(
            f"{folder} holds no {takes}, which this model takes. "
            f"It looks for these suffixes: {' '.join(sorted(_SUFFIXES[takes]))}"
        )
    return found


def _check_outputs(inputs: list[Input], out: Path) -> None:
    sources = {each.path.resolve() for each in inputs}
    writers: dict[str, Path] = {}
    for each in inputs:
        if (target := out / each.output).resolve() in sources:
            raise InputError(f"{target} is an input. Choose another folder with --out.")
        # Some file systems ignore letter case.
        if (first := writers.setdefault(str(each.output).casefold(), each.path)) != each.path:
            raise InputError(
                f"{first} and {each.path} would both be written to {target}. "
                "Give a folder that holds both, or label them into different folders."
            )
