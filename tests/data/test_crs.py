import pyproj
import pytest

from pointflow.data.crs import unit_of
from pointflow.errors import InputError


@pytest.mark.parametrize(
    ("crs", "unit"),
    [("EPSG:2154", "m"), ("EPSG:2263", "us_ft"), ("EPSG:2992", "ft"), ("EPSG:2263+6360", "us_ft")],
)
def test_units_are_those_of_the_epsg_register(crs, unit):
    assert unit_of(crs, "a.las") == unit_of(pyproj.CRS(crs).to_wkt("WKT1_GDAL"), "a.las") == unit


def test_a_missing_or_garbled_crs_has_no_unit():
    assert unit_of(None, "a.las") is unit_of("PROJCS[", "a.las") is None


@pytest.mark.parametrize(
    ("crs", "message"),
    [("EPSG:4326", "Reproject"), ("EPSG:26918+6360", "metre and US survey foot")],
)
def test_degrees_and_mixed_units_are_refused(crs, message):
    with pytest.raises(InputError, match=f"a.las .*{message}"):
        unit_of(crs, "a.las")
