"""An Open3D window."""

import ctypes
import sys
import time
from collections.abc import Sequence
from ctypes.util import find_library
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb, to_rgba_array

from pointflow.data.formats import Cloud
from pointflow.data.scans.normals import import_open3d
from pointflow.report.colours import class_colour
from pointflow.report.packing import Paint, Space
from pointflow.tasks.figures import Outline


def has_display() -> bool:
    """Asks the X server itself: if $DISPLAY is stale, Open3D draws off screen for ever."""
    if sys.platform != "linux":
        return True
    if not (library := find_library("X11")):
        return False
    x11 = ctypes.CDLL(library)
    x11.XOpenDisplay.restype = ctypes.c_void_p
    if display := x11.XOpenDisplay(None):
        x11.XCloseDisplay(ctypes.c_void_p(display))
    return bool(display)


def show_window(title: str, cloud: Cloud, paint: Paint, boxes: Sequence[Outline]) -> bool:
    """Returns once it is closed, or with False if the display cannot open one."""
    open3d = import_open3d()
    window = open3d.visualization.Visualizer()
    if not window.create_window(title, 1280, 800):
        return False
    space = Space(cloud.xyz)  # OpenGL has only float32
    window.add_geometry(_geometry(open3d, space(cloud.xyz), cloud.triangles, paint))
    for box in boxes:
        ends = open3d.utility.Vector3dVector(space(box.segments).reshape(-1, 3))
        pairs = open3d.utility.Vector2iVector(np.arange(len(ends)).reshape(-1, 2))
        lines = open3d.geometry.LineSet(ends, pairs).paint_uniform_color(
            to_rgb(class_colour(box.label))
        )
        window.add_geometry(lines, reset_bounding_box=False)
    options, eye = window.get_render_option(), window.get_view_control()
    options.background_color, options.point_size = to_rgb("#121820"), 2
    options.mesh_show_back_face = True
    eye.set_front([-0.3, -0.6, 0.7])
    eye.set_up([0, 0, 1])
    while window.poll_events():  # `run` would not let Ctrl-C through
        time.sleep(0.005)
    window.destroy_window()
    return True


def _geometry(open3d: Any, xyz: np.ndarray, triangles: np.ndarray | None, paint: Paint) -> Any:
    vectors = open3d.utility.Vector3dVector
    rgb = to_rgba_array(paint.palette)[paint.values, :3] if paint.palette else paint.values / 255
    if triangles is None:
        points = open3d.geometry.PointCloud(vectors(xyz))
        points.colors = vectors(rgb)
        return points
    mesh = open3d.geometry.TriangleMesh(vectors(xyz), open3d.utility.Vector3iVector(triangles))
    mesh.vertex_colors = vectors(rgb)
    return mesh.compute_vertex_normals()
