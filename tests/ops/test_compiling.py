"""Every Triton kernel compiles for real GPUs, as its wrapper launches it."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from pointflow import ops
from tests.ops.compiling import SHARED_MEMORY, SIZES
from tests.ops.launches import LAUNCHES

each_entry = pytest.mark.parametrize("name", LAUNCHES)


@pytest.fixture(scope="module")
def report(pytestconfig):
    command = [sys.executable, "-m", "tests.ops.compiling"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def kernels_in_the_source():
    """The Triton functions that no other one uses, which must be there to be launched."""
    folder = Path(ops.__file__).parent
    defined, used = set(), set()
    for path in [*folder.rglob("cuda*.py"), *folder.glob("**/cuda/**/*.py")]:
        parts = path.relative_to(folder).with_suffix("").parts
        module = ".".join([ops.__name__, *parts]).removesuffix(".__init__")
        for node in ast.walk(ast.parse(path.read_text())):
            if any("jit" in ast.unparse(mark) for mark in getattr(node, "decorator_list", [])):
                defined.add((module, node.name))
                calls = [inner for inner in ast.walk(node) if isinstance(inner, ast.Call)]
                for callee in (part for call in calls for part in (call.func, *call.args)):
                    used.add(ast.unparse(callee).rpartition(".")[2])
    return {f"{module}.{name}" for module, name in defined if name not in used}


@pytest.mark.parametrize("architecture", SHARED_MEMORY)
def test_every_kernel_is_compiled(report, architecture):
    binaries = [binary for entry in report.values() for binary in entry]
    compiled = {binary["kernel"] for binary in binaries if binary["architecture"] == architecture}
    assert not kernels_in_the_source() - compiled, "add an entry to launches.py"


@each_entry
def test_shared_memory_fits(report, name):
    assert report[name], "the entry launches nothing"
    for binary in report[name]:
        assert binary["shared"] <= SHARED_MEMORY[binary["architecture"]]


@pytest.mark.parametrize(
    "name", [n for n in LAUNCHES if n.startswith(("knn", "ball_query", "fps", "boxes, contents"))]
)
def test_searches_round_every_product(report, name):
    """The interpreter never fuses a multiply with an add, so only the compiled code shows this."""
    fusing = {binary["kernel"] for binary in report[name] if binary["fuses"]}
    assert fusing <= {"pointflow.ops.cuda.curve._place"}  # any order gives the same results


@each_entry
def test_products_are_rounded_to_tf32_only_on_request(report, name):
    assert any(binary["tf32"] for binary in report[name]) == name.endswith("TF32")


@each_entry
def test_other_point_counts_compile_nothing_new(report, name):
    assert not [binary for binary in report[name] if binary["first_size"] != SIZES[0]]
