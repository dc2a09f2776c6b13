"""What a served model takes, by task. A request holds its data, and never names a path."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np

from pointflow.config.settings import Settings, wrong_setting
from pointflow.data import formats
from pointflow.data.formats import Cloud
from pointflow.data.formats.cloud import assemble, name_columns
from pointflow.data.formats.polygons import Polygons
from pointflow.data.frames.description import Description
from pointflow.data.frames.frame import Frame
from pointflow.data.frames.reading import read_frame
from pointflow.data.images.decoding import decode, opened
from pointflow.errors import InputError

MOST_POINTS = 2_000_000
MOST_PIXELS = 2**25
MOST_BYTES = 64 * 2**20  # of a file, and of an archive's contents


class Request(Settings):
    option_keys: ClassVar[set[str]] = set()  # those that `predict` takes as they are

    @classmethod
    def read(cls, values: Any) -> Self:
        try:
            return cls.parse(values, "")
        except InputError as error:
            raise InputError(str(error).removeprefix(str(wrong_setting("", "")))) from None

    @property
    def options(self) -> dict[str, Any]:
        given = {key: getattr(self, key) for key in self.option_keys}
        return {key: value for key, value in given.items() if value is not None}

    def sample(self) -> Any:
        raise NotImplementedError


class CloudRequest(Request):
    xyz: Any = None
    attributes: dict[str, Any] | None = None
    triangles: Any = None
    file: str | None = None
    format: str | None = None

    def sample(self) -> Any:
        keys = {key for key in CloudRequest.model_fields if getattr(self, key) is not None}
        if self.file is not None and keys == {"file", "format"}:
            return _read_cloud(_decoded(self.file, "file"), str(self.format))
        if "xyz" in keys and keys.isdisjoint({"file", "format"}):
            return self._from_arrays()
        raise InputError("give either `xyz`, or a `file` in base64 with its `format`.")

    def _from_arrays(self) -> Cloud:
        xyz = _rows_of_three(self.xyz, "xyz")
        _check_count(len(xyz))
        named = {key: _numbers(each, key) for key, each in (self.attributes or {}).items()}
        for key, values in named.items():
            if len(values) != len(xyz):
                raise InputError(f"`{key}` has {len(values):,} rows, and `xyz` has {len(xyz):,}.")
        triangles = None
        if self.triangles is not None:
            corners = _rows_of_three(self.triangles, "triangles")
            faces = Polygons.packed(corners.ravel(), np.full(len(corners), 3))
            triangles = faces.triangulate(len(xyz))
        return assemble([*name_columns(xyz), *named.items()], triangles)


class ZeroShotRequest(CloudRequest):
    option_keys: ClassVar[set[str]] = {"classes"}

    classes: list[str] | dict[str, list[float]] | None = None


class SceneRequest(CloudRequest):
    option_keys: ClassVar[set[str]] = {"confidence"}

    frame: dict[str, Any] | None = None
    confidence: float | None = None

    def sample(self) -> Cloud | Frame:
        if (self.frame is None) == (self.xyz is None and self.file is None):
            raise InputError("give one of `frame`, `xyz`, or a `file` with its `format`.")
        return super().sample() if self.frame is None else _read_frame(self.frame)


class ImageRequest(Request):
    option_keys: ClassVar[set[str]] = {"threshold"}

    image: str
    threshold: float | None = None

    def sample(self) -> Any:
        return decode(_picture(self.image, "image"), "`image`", turn=True)


FORMS: dict[str, type[Request]] = {
    "classification": CloudRequest,
    "segmentation": CloudRequest,
    "zero_shot": ZeroShotRequest,
    "detection3d": SceneRequest,
    "detection2d": ImageRequest,
}


def _read_cloud(data: bytes, format: str) -> Cloud:
    if (suffix := "." + format.lower().removeprefix(".")) not in formats.SUFFIXES:
        known = ", ".join(sorted(each[1:] for each in formats.SUFFIXES))
        raise InputError(f"`format` should be one of: {known}.")
    if suffix == ".npz":
        with suppress(zipfile.BadZipFile):  # the reader says what is wrong
            members = zipfile.ZipFile(io.BytesIO(data)).infolist()
            _check_size(sum(each.file_size for each in members), "`file`, unpacked,")
    with _folder_of({f"file{suffix}": data}) as folder:
        _check_count(formats.count(folder / f"file{suffix}") or 0)
        cloud = formats.read(folder / f"file{suffix}")
    _check_count(len(cloud.xyz))
    return cloud


def _read_frame(values: dict[str, Any]) -> Frame:
    """As from a frame's JSON file, but with each picture in the place of its path."""
    colour = _picture(values.get("colour"), "frame.colour")
    depth = _picture(values.get("depth"), "frame.depth")
    for key in values.keys() - (known := Description.model_fields).keys():
        raise InputError(f"`frame.{key}` is unknown. Choose from: {', '.join(known)}.")
    text = json.dumps(values | {"colour": "colour", "depth": "depth"}, default=np.ndarray.tolist)
    with _folder_of({"frame": text.encode(), "colour": colour, "depth": depth}) as folder:
        return read_frame(folder / "frame", boxes=False, shared=False)


@contextmanager
def _folder_of(files: dict[str, bytes]) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        # A level down, since some readers look for labels in the folder beside a file's.
        (folder := Path(scratch) / "request").mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        try:
            yield folder
        except InputError as error:
            raise InputError(str(error).replace(str(folder / "_")[:-1], "")) from None


def _picture(text: Any, key: str) -> bytes:
    with opened(data := _decoded(text, key), f"`{key}`") as image:
        if image.width * image.height > MOST_PIXELS:
            raise InputError(f"`{key}` has over {MOST_PIXELS:,} pixels. Shrink it.")
    return data


def _decoded(text: Any, key: str) -> bytes:
    try:
        data = base64.b64decode("".join(text.split()), validate=True)
    except (AttributeError, ValueError):
        raise InputError(
            f"`{key}` should be a file's bytes in base64. The server opens no paths."
        ) from None
    _check_size(len(data), f"`{key}`")
    return data


def _numbers(values: Any, key: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        array = array.astype(np.float64) if array.dtype == object else array  # null is NaN
        if array.dtype.kind in "biuf" and array.ndim in (1, 2):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"`{key}` should list numbers, or rows of numbers that are all as long.")


def _rows_of_three(values: Any, key: str) -> np.ndarray:
    if (array := _numbers(values, key)).shape[1:] != (3,) or array.dtype == bool or not len(array):
        raise InputError(f"`{key}` should list rows of 3 numbers, not the shape {array.shape}.")
    return array


def _check_count(points: int) -> None:
    if points > MOST_POINTS:
        raise InputError(
            f"{points:,} points are over the limit of {MOST_POINTS:,}. Send them in tiles, or "
            "use `pointflow predict`."
        )


def _check_size(size: int, what: str) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{what} is over {MOST_BYTES >> 20} MB. Use `pointflow predict`.")
