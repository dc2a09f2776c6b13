import random

import pytest

from pointflow.data.formats import read
from pointflow.errors import InputError


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Reads text or bytes as a file with the given suffix."""
    folder = tmp_path_factory.mktemp("formats")

    def load(suffix, content):
        path = folder / f"scan{suffix}"
        path.unlink(missing_ok=True)  # Some file systems flush a file that is written over.
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path)

    return load


@pytest.fixture(scope="session")
def refusal(load):
    """The message with which that content is refused. It must name the file."""

    def refusal(suffix, content):
        with pytest.raises(InputError, match=rf"scan\{suffix}: ") as caught:
            load(suffix, content)
        return str(caught.value)

    return refusal


@pytest.fixture(scope="session")
def check_damage(load):
    """Cuts and corrupts a valid file. Only `InputError` may come of it, and nothing be printed."""

    def outcome(suffix, content):
        try:
            cloud = load(suffix, content)
        except InputError:
            return None
        count = len(cloud.xyz)
        assert count and cloud.xyz.shape == (count, 3) and cloud.xyz.dtype == "float64"
        assert all(len(values) == count for values in cloud.attributes.values())
        if cloud.triangles is not None:
            assert 0 <= cloud.triangles.min() <= cloud.triangles.max() < count
        return cloud

    def check_damage(suffix, content, undetectable=0, mutations=150):
        """A cut must be refused, unless it takes no more than `undetectable` bytes."""
        content = content.encode() if isinstance(content, str) else content
        assert outcome(suffix, content)
        for size in range(len(content)):
            assert outcome(suffix, content[:size]) is None or size >= len(content) - undetectable
        rng = random.Random(0)
        pieces = [b"", b"\n", b" ", b"-", b"#", b",", b'"', b"0", b"9" * 12, b"nan", b"1e300"]
        for _ in range(mutations):
            mutant = bytearray(content)
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(len(mutant))
                overwrite = rng.choice([b"\0", b"\xff", rng.randbytes(1)])
                mutant[at : at + 1] = rng.choice([overwrite, rng.choice(pieces)])
            outcome(suffix, bytes(mutant))

    return check_damage


@pytest.fixture(autouse=True)
def _nothing_is_printed(capfd, recwarn):
    yield
    assert capfd.readouterr() == ("", "")
    assert [str(warning.message) for warning in recwarn] == []
