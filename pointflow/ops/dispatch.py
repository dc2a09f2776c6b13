"""Registers operators with torch, and picks the backend that runs them."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from pointflow.errors import InputError

_LIBRARY = torch.library.Library("pointflow", "DEF")


def register(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Defines an operator that torch.compile keeps whole. `fake` gives its output shapes.

    `torch.library.custom_op` would do the same, but its first call imports the compiler, which
    takes seconds.
    """
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.pointflow, name).default
    torch.library.register_fake(operator, fake, lib=_LIBRARY)
    return operator


def register_search(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Defines an operator that has no gradient, and that autocast runs in float32."""
    operator = register(schema, run, fake)
    _LIBRARY.impl(operator, torch.library.fallthrough_kernel, "Autograd")
    for device_type in ("cpu", "cuda"):
        torch.library.register_autocast(operator, device_type, torch.float32, lib=_LIBRARY)
    return operator


def backend(package: str, device: torch.device) -> ModuleType:
    """The module of an operator's package that is named after the device, or else its reference."""
    return _load(package, device.type if choice() == "auto" else "reference")


def backend_for(package: str, values: torch.Tensor) -> ModuleType:
    """The same for kernels that compute in float32, so that float64 takes the reference."""
    if values.dtype == torch.float64:
        return _load(package, "reference")
    return backend(package, values.device)


def has_kernels(package: str, device: torch.device) -> bool:
    return not backend(package, device).__name__.endswith(".reference")


# What `torch.compiler.assume_constant_result` does, without importing the compiler.
has_kernels._dynamo_marked_constant = True  # type: ignore[attr-defined]


def choice() -> str:
    value = os.environ.get("POINTFLOW_OPS", "auto")
    if value not in ("auto", "reference"):
        raise InputError(f"POINTFLOW_OPS is {value!r}. Set it to 'auto' or 'reference'.")
    return value


@contextmanager
def choosing(value: str) -> Iterator[None]:
    """Overrides POINTFLOW_OPS for a while, in the whole process."""
    before, os.environ["POINTFLOW_OPS"] = choice(), value
    try:
        yield
    finally:
        os.environ["POINTFLOW_OPS"] = before


@functools.cache
def _load(package: str, name: str) -> ModuleType:
    # Backends load on first use, so importing the operators imports no kernel compiler.
    no_compiler = name == "cuda" and importlib.util.find_spec("triton") is None
    if no_compiler or importlib.util.find_spec(f"{package}.{name}") is None:
        name = "reference"
    return importlib.import_module(f"{package}.{name}")
