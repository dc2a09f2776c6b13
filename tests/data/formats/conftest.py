import itertools
import random

import numpy as np
import pytest

from pointflow.data.formats import labelled_name, read, write_labelled
from pointflow.errors import InputError

LABELS = ("label", "classification", "scalar_classification")


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Saves text or bytes as a file with the given suffix."""
    folder = tmp_path_factory.mktemp("formats") / "현장 스캔"
    folder.mkdir()

    def save(suffix, content):
        path = folder / f"scan{suffix}"
        path.unlink(missing_ok=True)  # Some file systems flush a file that is written over.
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def load(save):
    return lambda suffix, content: read(save(suffix, content))


@pytest.fixture(scope="session")
def label(tmp_path_factory):
    """Labels a file 1, 2, 3, 1, ... with confidence 0.5, and checks that it has lost nothing."""
    root, numbers = tmp_path_factory.mktemp("labelled"), itertools.count()

    def label(path, before=None):
        before = before or read(path)
        codes = np.arange(len(before.xyz)) % 3 + 1
        target = root / str(next(numbers)) / labelled_name(path)
        spared = write_labelled(path, target, codes, np.full(len(codes), 0.5, np.float32))
        after = read(target)
        assert after.xyz.tobytes() == before.xyz.tobytes()
        np.testing.assert_equal((after.triangles, after.crs), (before.triangles, before.crs))
        for name, values in before.attributes.items():
            former = f"original_{name.removeprefix('scalar_')}"
            moved = [key for key in after.attributes.keys() - before.attributes if former in key]
            np.testing.assert_array_equal(after.attributes[(moved or [name])[0]], values, name)
        fields = [after.attributes[key] for key in LABELS if key in after.attributes]
        assert any((field != codes).sum() <= spared for field in fields)
        assert (after.attributes["confidence"] != 0.5).sum() == spared
        return target

    return label


@pytest.fixture(scope="session")
def refusal(load):
    """The message with which that content is refused. It must name the file."""

    def refusal(suffix, content):
        with pytest.raises(InputError, match=rf"scan\{suffix}: ") as caught:
            load(suffix, content)
        return str(caught.value)

    return refusal


@pytest.fixture(scope="session")
def check_damage(save, label):
    """Cuts and corrupts a valid file. It must be refused with `InputError`, or take labels."""

    def outcome(suffix, content):
        try:
            cloud = read(path := save(suffix, content))
        except InputError as error:
            assert path.name in str(error)
            return None
        count = len(cloud.xyz)
        assert count and cloud.xyz.shape == (count, 3) and cloud.xyz.dtype == "float64"
        assert all(len(values) == count for values in cloud.attributes.values())
        if cloud.triangles is not None:
            assert 0 <= cloud.triangles.min() <= cloud.triangles.max() < count
        label(path, cloud)
        return cloud

    def check_damage(suffix, content, undetectable=0, mutations=150):
        """A cut must be refused, unless it takes no more than `undetectable` bytes."""
        content = content.encode() if isinstance(content, str) else content
        whole = outcome(suffix, content)
        if suffix != ".bin":  # With no count, padding would be points.
            np.testing.assert_equal(vars(outcome(suffix, content + bytes(700))), vars(whole))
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
