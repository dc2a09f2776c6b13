"""Frames as a user would write them."""

import json

import numpy as np
from PIL import Image

INTRINSICS = {"fx": 20, "fy": 20, "cx": 16, "cy": 12}
SHARED = {"intrinsics": INTRINSICS, "depth_scale": 0.001}
CRATE = {"label": "crate", "centre": [0.5, 2, -0.25], "size": [0.6, 0.4, 0.5], "yaw": 0.25}


def write_json(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values, ensure_ascii=False), "utf-8")
    return path


def write_wall(path, **keys):
    """A level camera, 2 m from a wall, with a crate against it. A key set to None is left out."""
    image, depth = path.with_suffix(".jpg"), path.with_suffix(".png")
    values = SHARED | {"colour": image.name, "depth": depth.name, "gravity": [0, 9.8, 0]}
    values |= {"boxes": [CRATE]} | keys
    write_json(path, {key: value for key, value in values.items() if value is not None})
    Image.new("RGB", (32, 24), (200, 100, 0)).save(image)
    Image.fromarray(np.full((24, 32), 2000, np.uint16)).save(depth)
    return path


def rewrite(frame, names, path, **keys):
    """A frame in upright axes as a millimetre PNG, with gravity in its camera's axes."""
    camera = frame.camera
    values = {
        "colour": f"{path.stem}.jpg",
        "depth": f"{path.stem}.png",
        "depth_scale": 0.001,
        "intrinsics": {key: getattr(camera, key) for key in INTRINSICS},
        "gravity": (-camera.rotation[2]).tolist(),
        "boxes": [
            {"label": name, "centre": box[:3], "size": box[3:6], "yaw": box[6]}
            for name, box in zip(names, frame.boxes.tolist(), strict=True)
        ],
    }
    write_json(path, values | keys)
    path.with_suffix(".jpg").write_bytes(frame.image.tobytes())
    Image.fromarray((frame.depth * 1000).round().astype(np.uint16)).save(path.with_suffix(".png"))
    return path
