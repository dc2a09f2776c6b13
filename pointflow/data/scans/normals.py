"""Normals for files that store none. This is the one module that imports Open3D."""

from typing import Any

import numpy as np

from pointflow.data.scans.spacing import mixed
from pointflow.data.scans.tiling import tile
from pointflow.errors import InputError

_LIBRARIES = "libegl1 libgl1 libx11-6 libudev1 libusb-1.0-0 libidn2-0 libgomp1"
_TILES_AT_ONCE = 64  # Open3D takes many times a cloud's own memory.


def mesh_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """(V, 3): the sum of the normals of the faces at each vertex, weighted by their areas."""
    a, b, c = (vertices.take(corner, axis=0) for corner in triangles.T)
    with np.errstate(invalid="ignore"):
        across = np.cross(b - a, c - a)
    across[~np.isfinite(across)] = 0
    sums = [np.bincount(triangles.ravel(), axis.repeat(3), len(vertices)) for axis in across.T]
    return np.stack(sums, axis=1)


def estimate_normals(xyz: np.ndarray, neighbours: int) -> np.ndarray:
    """(N, 3): across the plane of each point's neighbours, and never pointing down."""
    normals, tiles = np.empty_like(xyz), list(tile(xyz))
    margin = np.median([np.ptp(xyz[members, :2], axis=0).max() for members in tiles]) / 2
    for start in range(0, len(tiles), _TILES_AT_ONCE):
        members = np.concatenate(tiles[start : start + _TILES_AT_ONCE])
        around = np.ones(len(xyz), bool)
        for axis in xyz.T[:2]:
            own = axis[members]
            around &= (axis >= own.min() - margin) & (axis <= own.max() + margin)
        seen = np.flatnonzero(around)
        normals[members] = _estimate(xyz[seen], neighbours)[seen.searchsorted(members)]
    return normals


def _estimate(xyz: np.ndarray, neighbours: int) -> np.ndarray:
    """Copies of a point count once: they span no plane, and take a k-d tree quadratic time."""
    open3d, points = import_open3d(), xyz.astype(np.float64)
    _, firsts, owners = np.unique(mixed(points.T), return_index=True, return_inverse=True)
    kept = np.sort(firsts)  # The file's order is kinder to the cache than the hash's.
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points[kept]))
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(neighbours))
    cloud.orient_normals_to_align_with_direction([0.0, 0.0, 1.0])
    normals = np.empty_like(xyz)
    normals[kept] = np.asarray(cloud.normals)
    return normals[firsts[owners]]


def import_open3d() -> Any:
    try:
        import open3d
    except ModuleNotFoundError as error:
        raise InputError(
            f"Open3D is needed, but cannot be imported ({error}). Run: pip install open3d"
        ) from None
    except (ImportError, OSError) as error:
        raise InputError(
            f"Open3D is needed, but cannot load a system library ({error}). "
            f"On Debian or Ubuntu, run: sudo apt-get install {_LIBRARIES}"
        ) from None
    return open3d
