"""The backends that the tests run on, and how CPU tensors reach each."""

import contextlib
import functools
import importlib.util
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given, settings
from torch.utils._pytree import tree_map_only

from pointflow.ops import dispatch

HAS_TRITON = importlib.util.find_spec("triton") is not None
HAS_GPU = torch.cuda.is_available()

NAMES = ["cpu", "reference", "interpreter", "gpu"]
# The kernels use no spatial index on small clouds. These make them.
WITH_TREES = [*NAMES, "cpu-tree", "interpreter-tree", "gpu-tree"]
TRITON = ["interpreter", "gpu"]

ALWAYS_PRUNE = {
    "knn.cuda.SCANNED_UP_TO": -1,
    "ball_query.cuda.SCANNED_UP_TO": -1,
    "fps.cuda.WARPS_FOR": {},
}
OVERRIDES = {
    # So that a program takes several tiles, as it does on large inputs.
    "interpreter": {"fused.cuda.tiles.PROGRAMS": 5, "window_attention.cuda.PROGRAMS": 3},
    "gpu-tree": ALWAYS_PRUNE,
    # With parts this small, a hundred points go round every loop more than once.
    "interpreter-tree": {
        **ALWAYS_PRUNE,
        "cuda.tree.TILE": 8,
        "cuda.tree.FAN": 4,
        "fps.cuda.TILES": 8,
        "fps.cuda.STEP": 16,
    },
    "cpu-tree": {
        "fps.cpu.SWEPT_UP_TO": -1,
        "ball_query.cpu.COST_PER_QUERY": -1,
        "ball_query.cpu.COST_PER_POINT": -1,
    },
}


@dataclass(frozen=True)
class Backend:
    name: str

    @property
    def kind(self):
        return self.name.removesuffix("-tree")

    @property
    def device(self):
        return torch.device("cuda" if self.kind == "gpu" else "cpu")

    def size(self, usual, interpreted):
        """Picks between two sizes of a test. The interpreter is far slower than the rest."""
        return interpreted if self.kind == "interpreter" else usual

    def skip_if_interpreted(self):
        if self.kind == "interpreter":
            pytest.skip("too large for the interpreter")

    def for_all(self, *strategies):
        """A decorator that runs a function at once, on as many examples as the backend affords."""
        budget = settings(max_examples=self.size(settings().max_examples, 8))
        return lambda check: budget(given(*strategies)(check))()


class Ferry:
    """A backend module for CPU tensors, which takes them to the GPU and brings the results back."""

    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        function = getattr(self.module, name)
        return functools.partial(self._call, function) if callable(function) else function

    @staticmethod
    def _call(function, *arguments, **keywords):
        send = functools.cache(lambda tensor: tensor.cuda())  # one tensor, given twice, stays one
        arguments, keywords = tree_map_only(torch.Tensor, send, (arguments, keywords))
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, function(*arguments, **keywords))


def send_cpu_tensors_to_triton(patch, wrap=lambda module: module):
    load = dispatch._load

    def redirect(package, name):
        return wrap(load(package, "cuda")) if name == "cpu" else load(package, name)

    patch.setattr(dispatch, "_load", redirect)


@contextlib.contextmanager
def use(name):
    backend = Backend(name)
    if backend.kind in TRITON and not HAS_TRITON:
        pytest.skip("needs Triton")
    if backend.kind == "gpu" and not HAS_GPU:
        pytest.skip("needs a GPU")
    if backend.kind == "interpreter" and HAS_GPU:
        pytest.skip("the kernels run on the GPU instead")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTFLOW_OPS", "reference" if name == "reference" else "auto")
        if backend.kind == "gpu":
            send_cpu_tensors_to_triton(patch, Ferry)
        if backend.kind == "interpreter":
            from tests.ops import interpreter

            interpreter.install(patch)
            send_cpu_tensors_to_triton(patch)
        for target, value in OVERRIDES.get(name, {}).items():
            module, _, constant = target.rpartition(".")
            patch.setattr(importlib.import_module(f"pointflow.ops.{module}"), constant, value)
        yield backend
