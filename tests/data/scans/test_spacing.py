import numpy as np
import pytest

from pointflow.data.scans.spacing import distinct, spacing


def grid(across, along):
    x, y = np.meshgrid(np.arange(0, 20, across), np.arange(0, 20, along))
    return np.c_[x.ravel(), y.ravel() + 6e6, np.zeros(x.size)]


def test_copies_and_missing_points_do_not_change_a_grids_spacing():
    xyz = np.r_[grid(0.25, 0.25), grid(0.25, 0.25) * [1, 1, -1], [[np.nan, 0, 0], [3e38, 0, 0]]]
    assert len(distinct(xyz)) == 80 * 80
    assert spacing(xyz).nearest == 0.25
    assert spacing(xyz).surface == pytest.approx(0.25, rel=0.05)


def test_surface_spacing_follows_the_density_when_points_crowd_along_lines():
    found = spacing(grid(0.125, 0.5))
    assert (found.nearest, found.surface) == (0.125, pytest.approx(0.25, rel=0.1))


def test_one_place_has_no_spacing():
    assert spacing(np.ones((5, 3))) is None and spacing(np.zeros((0, 3))) is None
