import os

import pytest

from pointflow.storage import S3Path, file_digest, whole_folder, without_credentials, write_file


def test_a_failed_write_leaves_the_old_folder_and_nothing_else(tmp_path):
    write_file(tmp_path / "out" / "a", "old")
    with pytest.raises(KeyboardInterrupt), whole_folder(tmp_path / "out") as folder:
        (folder / "a").write_text("new")
        raise KeyboardInterrupt
    assert (tmp_path / "out" / "a").read_text() == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_is_replaced_whole_and_a_killed_attempt_is_cleared(tmp_path):
    write_file(tmp_path / "out" / "old", "")
    write_file(tmp_path / ".out.partial" / "left over", "")
    with whole_folder(tmp_path / "out") as folder:
        (folder / "new").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "new"]


def test_digest_is_sha256(tmp_path):
    write_file(tmp_path / "a", "abc")
    assert file_digest(tmp_path / "a").startswith("ba7816bf8f01cfea")  # FIPS 180-2's example


@pytest.mark.parametrize("secret", ["ab/c+d", "ab%2Fc%2Bd"])
def test_a_secret_key_is_read_with_or_without_escapes_and_never_shown(secret):
    uri = f"s3://KEY:{secret}@bucket/runs/?region=here"
    place = S3Path.parse(uri) / "file"
    assert dict(place.options) == {"region": "here", "access_key": "KEY", "secret_key": "ab/c+d"}
    assert str(place) == "s3://bucket/runs/file" and "KEY" not in repr(place)
    assert without_credentials(f"Cannot use {uri}.") == "Cannot use s3://bucket/runs/?region=here."


def test_the_metadata_address_is_off_before_an_s3_client_exists(monkeypatch):
    def client(**options):
        raise LookupError(os.environ.get("AWS_EC2_METADATA_DISABLED"))

    monkeypatch.setattr("pyarrow.fs.S3FileSystem", client)
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(LookupError, match="true"):
        S3Path.parse("s3://bucket/file?region=nowhere").exists()
