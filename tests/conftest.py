import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("POINTFLOW_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set POINTFLOW_TEST_DATA")
    return Path(folder).resolve()
