"""The unit of a coordinate reference system."""

import math

from pointflow.config.datasets import METRES
from pointflow.errors import InputError


def unit_of(crs: str | None, place: str) -> str | None:
    """A key of `METRES`, for WKT or `EPSG:n`. None if there is no CRS that PROJ understands."""
    if not crs:
        return None
    import pyproj

    try:
        system = pyproj.CRS(crs)
    except pyproj.exceptions.CRSError:
        return None
    if system.is_geographic or system.is_geocentric:
        raise InputError(
            f"{place} is in {system.name}, which is not a map with z up and one unit of length. "
            "Reproject it, as to its UTM zone."
        )
    units = {_name(axis.unit_conversion_factor) for axis in system.axis_info}
    if len(units) > 1 or None in units:
        found = " and ".join(dict.fromkeys(axis.unit_name for axis in system.axis_info))
        raise InputError(
            f"{place} has coordinates in {found}. Convert all three to one of: {', '.join(METRES)}."
        )
    return next(iter(units), None)


def _name(metres: float) -> str | None:
    """The nearest, since the world's feet differ by millionths."""
    nearest = min(METRES, key=lambda name: abs(METRES[name] - metres))
    return nearest if math.isclose(METRES[nearest], metres, rel_tol=1e-4) else None
