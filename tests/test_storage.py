import pytest

from pointflow.storage import file_digest, whole_folder, write_file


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
