"""What `predict` has written to a folder, so that a rerun skips it and no other file is lost."""

import hashlib
import pickle
import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pointflow.data.frames.reading import is_frame_file, read_frame
from pointflow.errors import InputError
from pointflow.prediction.inputs import Input
from pointflow.report.spreadsheet import csv_text
from pointflow.storage import json_digest, write_file


class Summary(BaseModel):
    """Of one input's prediction."""

    label: str = ""
    confidence: float | None = None
    counts: dict[str, int] = {}  # of points or boxes, by class
    notes: list[str] = []


class _Entry(BaseModel):
    source: str
    source_state: str
    recipe: str
    output: str
    outputs: dict[str, str]  # each file's state, by its name
    summary: Summary


class Ledger:
    def __init__(self, out: Path, recipe: object, files: Iterable[Path]) -> None:
        """`recipe`, as JSON, and `files` are all but the input that decides an output."""
        states = [_state(file) for file in files if file.exists()]
        self.out, self.recipe = out, json_digest([recipe, states])
        self.folder = out / ".pointflow"
        self._states: dict[Input, str] = {}

    def finished(self, item: Input) -> Summary | None:
        """Its summary, if its outputs stand. Refuses it if they would replace someone's work."""
        entry, target = self._entry(item), self.out / item.output
        state = self._states[item] = _source_state(item.path)
        whole = entry and all((target.parent / name).exists() for name in entry.outputs)
        if entry and whole and (entry.source_state, entry.recipe) == (state, self.recipe):
            return entry.summary
        self._check_replaceable(item, [target.name, *(entry.outputs if entry else ())])
        return None

    def workplace(self, item: Input) -> Path:
        """Where an input's outputs are written, before `accept` moves them into place."""
        return self.folder / "partial" / json_digest(str(item.output))[:16]

    def accept(self, item: Input, summary: Summary) -> None:
        files, folder = sorted(self.workplace(item).iterdir()), (self.out / item.output).parent
        self._check_replaceable(item, [file.name for file in files])
        entry = _Entry(
            source=str(item.path.resolve()),
            source_state=self._states[item],
            recipe=self.recipe,
            output=item.output.as_posix(),
            outputs={file.name: _state(file) for file in files},
            summary=summary,
        )
        folder.mkdir(parents=True, exist_ok=True)
        # In this order, a kill at any point leaves no old output beside a new entry.
        for file in files:
            (folder / file.name).unlink(missing_ok=True)
        write_file(self._path(item), entry.model_dump_json())
        for file in files:
            file.rename(folder / file.name)
        self.workplace(item).rmdir()

    def write_table(self) -> Path | None:
        """Lists each labelled shape of the folder, unless that would replace someone's work."""
        table, record = self.out / "predictions.csv", self.folder / "table"
        entries = filter(None, map(_read, self.folder.glob("finished/*.json")))
        rows = sorted(
            (each.output.removesuffix(".json"), each.summary.label, each.summary.confidence)
            for each in entries
            if each.summary.label and (self.out / each.output).exists()
        )
        if table.exists() and not (record.exists() and record.read_text() == _state(table)):
            return None
        write_file(table, csv_text(["file", "label", "confidence"], rows).encode("utf-8-sig"))
        write_file(record, _state(table))
        return table

    def clear_workplaces(self) -> None:
        shutil.rmtree(self.folder / "partial", ignore_errors=True)

    def _check_replaceable(self, item: Input, names: list[str]) -> None:
        entry = self._entry(item)
        for path in filter(
            Path.exists, ((self.out / item.output).with_name(each) for each in names)
        ):
            if not entry or path.name not in entry.outputs:
                problem = "exists already"
            elif entry.outputs[path.name] != _state(path):
                problem = "has changed since it was labelled"
            elif (
                entry.source != str(item.path.resolve())
                and entry.source_state != self._states[item]
            ):
                problem = f"holds the labels of {entry.source}"
            else:
                continue
            raise InputError(f"{path} {problem}. Move it away, or choose another --out.")

    def _path(self, item: Input) -> Path:
        return self.folder / "finished" / f"{json_digest(str(item.output))[:32]}.json"

    def _entry(self, item: Input) -> _Entry | None:
        return _read(self._path(item))


def _read(path: Path) -> _Entry | None:
    try:
        return _Entry.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _source_state(path: Path) -> str:
    if path.is_dir() or is_frame_file(path):  # A frame is spread over several files.
        return hashlib.sha256(pickle.dumps(read_frame(path, boxes=False))).hexdigest()
    return _state(path)


def _state(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} bytes at {status.st_mtime_ns}"
