import pytest

from pointflow.errors import InputError
from pointflow.records import Manifest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist. Make it with `pointflow ingest`"),
        (b"", "is damaged"),
        (b"\xff\xfe\xfd", "is damaged"),
        (b"[]", "is damaged"),
        (b'{"format_version": 1}', "is damaged"),
        (b'{"format_version": 2}', "written by a later pointflow"),
    ],
)
def test_an_unusable_document_says_why(tmp_path, content, message):
    if content is not None:
        (tmp_path / "manifest.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Manifest.read(tmp_path)
