"""How training scales: with workers, with data and, as a projection, with GPUs."""

import tempfile
from pathlib import Path

from benchmarks import clouds, scaling_data, scaling_projection, scaling_workers

PARTS = {"workers": scaling_workers, "data": scaling_data, "projection": scaling_projection}


def run(case: str) -> None:
    """`case` chooses among the parts."""
    if not clouds.REAL:
        print("\nScaling skipped: POINTFLOW_TEST_DATA is not set.")
        return
    for name, part in PARTS.items():
        if case in name:
            with tempfile.TemporaryDirectory() as folder:
                part.report(Path(clouds.REAL).resolve(), Path(folder))
