"""Box geometry that owes nothing to the package, for checking it."""

from itertools import product

import numpy as np


def axes(box):
    cos, sin = np.cos(box[6]), np.sin(box[6])
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def inside(xyz, box, margin=0.0):
    return (abs((xyz - box[:3]) @ axes(box).T) <= box[3:6] / 2 + margin).all(axis=1)


def corners(box):
    return box[:3] + (np.array(list(product((-0.5, 0.5), repeat=3))) * box[3:6]) @ axes(box)
