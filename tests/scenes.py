"""Small scans whose right answers are known, for tests of crops and of segmentation."""

import numpy as np

from pointflow.data.formats import Cloud
from pointflow.data.scans import to_tiles
from pointflow.data.scenes.scene import scenes_of


def terrain(count, seed=0, side=40):
    """Points on a grid of 1/64, which float32 holds exactly, with a corner at the origin."""
    xyz = np.random.default_rng(seed).integers(0, [side * 64, side * 64, 32], (count, 3)) / 64
    xyz[0] = 0
    return xyz


def scene_of(xyz):
    [scene] = scenes_of(to_tiles(Cloud(xyz), "scan", [], {}))
    return scene
