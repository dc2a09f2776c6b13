"""Registers the passes of reference.py with torch, each with its backward pass.

A backend has each pass by name, and may return further tensors for its own use in
`NAME_backward(*arguments, outputs, gradients, moving)`. That returns a gradient for each argument:
a `RowsGradient` for a `Rows`, and None for a flag. Only if `moving` is `relative`'s needed.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pointflow.ops import dispatch
from pointflow.ops.fused import reference
from pointflow.ops.fused.rows import Rows

_FIELDS = len(Rows._fields)
_RELATIVE = Rows._fields.index("relative")


def backend(values: Tensor) -> ModuleType:
    return dispatch.backend_for("pointflow.ops.fused", values)


def _define(
    name: str,
    sets: int,
    others: str,
    fake: Callable[..., list[Tensor]],
    results: int,
    extras: int = 0,
) -> Callable[..., Sequence[Tensor]]:
    """A pass that takes `sets` of `Rows`, then `others`. Callers do not see its `extras`."""
    rows_schema = ", ".join(
        f"Tensor{'?' * (field in Rows._field_defaults)} {field}{number}"
        for number in range(sets)
        for field in Rows._fields
    )

    def nested(flat: Sequence[Any]) -> list[Any]:
        rows = [Rows(*flat[start : start + _FIELDS]) for start in range(0, sets * _FIELDS, _FIELDS)]
        return [*rows, *flat[sets * _FIELDS :]]

    def flattened(arguments: Sequence[Any]) -> list[Any]:
        return [*(part for rows in arguments[:sets] for part in rows), *arguments[sets:]]

    def returned(outputs: Sequence[Tensor]) -> Any:
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def run(*flat: Any) -> Any:
        arguments = nested(flat)
        for rows in arguments[:sets]:
            rows.check()
        return returned(getattr(backend(flat[0]), name)(*arguments))

    def run_backward(*flat: Any) -> list[Tensor]:
        *inputs, outputs, gradients, wanted = flat
        moving = any(wanted[_RELATIVE : sets * _FIELDS : _FIELDS])
        kernel = getattr(backend(flat[0]), f"{name}_backward")
        found = flattened(kernel(*nested(inputs), outputs, gradients, moving))
        return [
            gradient.to(given.dtype).contiguous()
            for gradient, given, needed in zip(found, inputs, wanted, strict=True)
            if needed
        ]

    def fake_backward(*flat: Any) -> list[Tensor]:
        *inputs, _, _, wanted = flat
        return [
            each.new_empty(each.shape)
            for each, needed in zip(inputs, wanted, strict=True)
            if needed
        ]

    signature = f"{rows_schema}, {others}"
    # Not a `Tensor[]`, for which autograd would flatten every argument in Python.
    returns = ", ".join(["Tensor"] * (results + extras))
    forward = dispatch.register(
        f"{name}({signature}) -> ({returns})", run, lambda *flat: returned(fake(*nested(flat)))
    )
    backward = dispatch.register(
        f"{name}_backward({signature}, Tensor[] outputs, Tensor[] gradients, bool[] wanted)"
        " -> Tensor[]",
        run_backward,
        fake_backward,
    )

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.flags = [each for each in inputs if isinstance(each, bool)]  # they come last
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[: len(inputs) - len(ctx.flags)], *_listed(output))

    def differentiate(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, list(ctx.needs_input_grad)
        inputs, outputs = saved[: -len(given)], list(saved[-len(given) :])
        gradients = [
            torch.zeros_like(output) if gradient is None else gradient
            for output, gradient in zip(outputs[:results], given, strict=False)
        ]
        found = iter(backward(*inputs, *ctx.flags, outputs, gradients, wanted))
        return tuple(next(found) if needed else None for needed in wanted)

    torch.library.register_autograd(forward, differentiate, setup_context=remember)

    def call(*arguments: Any) -> Sequence[Tensor]:
        if not has_kernels(arguments[0].values):
            return getattr(reference, name)(*arguments)
        return _listed(forward(*flattened(arguments)))[:results]

    return call


def _listed(output: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [output] if isinstance(output, Tensor) else output


def has_kernels(values: Tensor) -> bool:
    return backend(values) is not reference


def _maxima(like: Tensor, groups: int, width: int) -> list[Tensor]:
    """The maxima, and which row each came from."""
    return [like.new_empty((groups, width), dtype=kind) for kind in (torch.float32, torch.int32)]


def _fake_summarise(rows: Rows, pooled: bool) -> list[Tensor]:
    groups, width = rows.counts.shape[0] if pooled else 0, rows.values.shape[1]
    return [rows.counts.new_empty((2, width)), *_maxima(rows.counts, groups, width)]


def _fake_project(rows: Rows, norm: Tensor, weight: Tensor) -> list[Tensor]:
    width = weight.shape[0]
    return [norm.new_empty((2, width)), rows.values.new_empty((rows.counts.numel(), width))]


def _fake_project_max(rows: Rows, norm: Tensor, weight: Tensor, measured: bool) -> list[Tensor]:
    outputs, width = weight.shape
    maxima = _maxima(norm, rows.counts.shape[0], outputs)
    return [norm.new_empty(width), norm.new_empty((width, width)), *maxima]


def _fake_attend(scores: Rows, values: Rows, norm: Tensor, weight: Tensor) -> list[Tensor]:
    return [values.values.new_empty((values.counts.shape[0], values.values.shape[1]))]


_LAYER = "Tensor norm, Tensor weight"
summarise = _define("summarise", 1, "bool pooled", _fake_summarise, results=2, extras=1)
project = _define("project", 1, _LAYER, _fake_project, results=2)
project_max = _define(
    "project_max", 1, f"{_LAYER}, bool measured", _fake_project_max, results=3, extras=1
)
attend = _define("attend", 2, _LAYER, _fake_attend, results=1)
