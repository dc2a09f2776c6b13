import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from pointflow.runtime.process import spin_briefly

spin_briefly()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("POINTFLOW_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set POINTFLOW_TEST_DATA")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def no_outside_store(monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "DVC_STAGE", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def ingested(tmp_path_factory):
    from pointflow.runtime.tracking.mirror import Mirror
    from pointflow.stages.generate import generate
    from pointflow.stages.ingest import ingest
    from tests.projects import write_params

    project = write_params(tmp_path_factory.mktemp("ingested"))
    generate(project, "furniture")
    ingest(project, "furniture")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        with Mirror(project):  # creating a store takes seconds, and copying one does not
            pass
    return project.root


@pytest.fixture
def root(ingested, tmp_path):
    """A project with the furniture's shards, and no experiments yet."""
    return shutil.copytree(ingested, tmp_path / "project")
