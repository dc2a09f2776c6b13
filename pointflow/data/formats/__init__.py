"""One point cloud or mesh file to arrays, and back again with labels."""

from pointflow.data.formats.cloud import Cloud
from pointflow.data.formats.labels import LABEL_FIELDS
from pointflow.data.formats.off_writer import write_off
from pointflow.data.formats.reading import SUFFIXES, count, read, stream
from pointflow.data.formats.writing import check_codes, labelled_name, write_labelled

__all__ = [
    "LABEL_FIELDS",
    "SUFFIXES",
    "Cloud",
    "check_codes",
    "count",
    "labelled_name",
    "read",
    "stream",
    "write_labelled",
    "write_off",
]
