"""params.yaml as editors save it."""

import pytest

from pointflow.config.params import read_params
from pointflow.errors import InputError

CLEAN = """\
# Relevé
datasets:
  site:
    format: scans
    path: 현장 스캔/raw
experiments:
  first:
    dataset: site
    model: {name: pointnet2}
    train:
      lr: 1e-3
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "params.yaml").write_bytes(content)
        return read_params(tmp_path / "params.yaml")

    return load


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(CLEAN.partition("\n")[2].encode("utf-8-sig"), id="mark before a key"),
        pytest.param(CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), id="Notepad"),
        pytest.param(CLEAN.replace("\n", "\r").encode(), id="CR"),
        pytest.param(CLEAN.replace("\n", "  \n\n").encode(), id="blanks"),
        pytest.param(CLEAN.replace("  ", "    ").rstrip().encode(), id="indented, unended"),
        pytest.param(f"---\n{CLEAN}...\n".encode(), id="document marks"),
    ],
)
def test_it_reads_like_a_clean_one(load, content):
    params = load(content)
    assert params.experiments["first"].train.lr == 0.001
    assert params == load(CLEAN.encode())


@pytest.mark.parametrize(
    "content",
    [CLEAN.replace("  ", "\t").encode(), CLEAN.encode("cp949", "ignore")],
    ids=["tabs", "a legacy code page"],
)
def test_what_yaml_forbids_is_refused_by_name(load, content):
    with pytest.raises(InputError, match=r"params\.yaml is not valid YAML"):
        load(content)
