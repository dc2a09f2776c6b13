"""Sums up a user's file, or all the files in a folder."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pointflow.data.datasets.folders import walk
from pointflow.data.datasets.rgbd import Rgbd
from pointflow.data.datasets.scan_listing import scans_among
from pointflow.data.frames.reading import find_frames
from pointflow.data.inspection import Problems, Summary
from pointflow.data.inspection.pictures import IMAGE_SUFFIXES, Frames, Images, box_file_summary
from pointflow.data.inspection.points import Points
from pointflow.errors import InputError

Progress = Callable[[float], None]  # is told the share that is done

_MEASURED = 32  # files of a folder, for their spacing


def raw_summary(path: Path, problems: Problems, advance: Progress) -> Summary:
    frames = find_frames(path)
    if frames == [path]:
        (frame := Frames(problems)).add(path, measure=True)
        return {"kind": "frame", **frame.summary()}
    if path.is_dir():
        return {"kind": "folder", **_folder_summary(path, frames, problems, advance)}
    if path.suffix.lower() == ".json":
        return {"kind": "boxes", **box_file_summary(path)}
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        (image := Images(problems)).add(path)
        return {"kind": "image", **image.summary()}
    (points := Points(problems)).add(path, True, advance)
    summary = points.summary()
    return {"kind": "mesh" if summary["triangles"] else "points", **summary}


def _folder_summary(
    folder: Path, frame_paths: list[Path], problems: Problems, advance: Progress
) -> Summary:
    files = list(walk(folder))
    if not files:
        raise InputError(f"{folder} holds no files. Check the path.")
    scan_paths, image_paths = _outside_frames(files, frame_paths)
    points, frames, images = Points(problems), Frames(problems), Images(problems)
    done, total = 0, len(scan_paths) + len(frame_paths) + len(image_paths)

    def advance_within(share: float) -> None:
        advance((done + share) / total)

    readings = [
        *(partial(points.add, *each, advance_within) for each in _some_measured(scan_paths)),
        *(partial(frames.add, *each) for each in _some_measured(frame_paths)),
        *(partial(images.add, path) for path in image_paths),
    ]
    for reading in readings:
        try:
            reading()
        except (InputError, OSError) as error:
            problems.unreadable.append(str(error))
        advance((done := done + 1) / total)
    if any(map(Path.is_file, frame_paths)) and not problems.unreadable:
        try:
            Rgbd(folder).survey()
        except InputError as error:
            problems.notes.append(f"Ingest would refuse the frames: {error}")

    names = [file.relative_to(folder) for file in files]
    tops = Counter(name.parts[0] if name.parent.name else "." for name in names)
    suffixes = Counter(name.suffix.lower() for name in names)
    scans = [{"path": str(path), "points": count} for path, count in points.files.items()]
    return {
        "files": len(files),
        "bytes": sum(file.stat().st_size for file in files if file.is_file()),
        "suffixes": [{"suffix": key, "files": count} for key, count in suffixes.most_common()],
        "folders": [{"folder": key, "files": count} for key, count in tops.items()],
        "point_files": points.summary() | {"files": scans} if scans else None,
        "frames": frames.summary() if frames.sizes else None,
        "images": images.summary() if images.sizes else None,
    }


def _outside_frames(files: list[Path], frames: list[Path]) -> tuple[list[Path], list[Path]]:
    """The point files and the images, without those that look like a part of a frame."""
    folders = set(filter(Path.is_dir, frames))
    parts = (*IMAGE_SUFFIXES, ".npy") if len(folders) < len(frames) else ()
    loose = [
        file
        for file in files
        if file.suffix.lower() not in parts and (not folders or folders.isdisjoint(file.parents))
    ]
    return (
        scans_among(loose),
        [file for file in loose if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file()],
    )


def _some_measured(paths: list[Path]) -> list[tuple[Path, bool]]:
    stride = -(-len(paths) // _MEASURED)
    return [(path, index % stride == 0) for index, path in enumerate(paths)]
