"""Arguments for the passes, and the comparison of a backend's results with float64 ones."""

from dataclasses import dataclass

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path, tree_map_only

from pointflow.ops.fused import passes, reference
from pointflow.ops.fused.rows import Rows

PASSES = ["summarise", "project", "project_max", "attend"]
# The largest error, as a share of a tensor's largest value.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}


@dataclass(frozen=True)
class Case:
    groups: int = 7
    k: int = 5
    width: int = 19
    outputs: int = 6  # for `attend`, the width of the scores
    gathered: bool = True
    centred: bool = True
    moved: bool = True
    padded: bool = True
    flag: bool = True  # `pooled` or `measured`
    dtype: torch.dtype = torch.float32
    # Small multiples of a half, which every dtype multiplies exactly. So rounding moves no ReLU or
    # maximum, and both meet ties.
    coarse: bool = False
    seed: int = 0

    def arguments(self, name):
        torch.manual_seed(self.seed)
        counts = self._counts()
        if name == "summarise":
            return [self._rows(counts, self.width), self.flag]
        if name == "attend":
            scores = Rows(self._draw(counts.numel(), self.outputs).to(self.dtype), counts)
            values = self._rows(counts, -(-self.width // self.outputs) * self.outputs)
            return [scores, values, *self._layer(self.outputs, self.outputs**-0.5)]
        flags = [self.flag] if name == "project_max" else []
        return [self._rows(counts, self.width), *self._layer(self.width), *flags]

    def _draw(self, *shape):
        values = torch.randn(shape)
        return values.clamp(-2, 2).round() / 2 if self.coarse else values

    def _counts(self):
        """Padding comes anywhere in a group, and fills the second one."""
        if not self.padded:
            return torch.ones(self.groups, self.k)
        counts = torch.tensor([0.0, 1, 1, 3])[torch.randint(4, (self.groups, self.k))]
        counts[1:2], counts[0, -1] = 0, 2
        return counts

    def _rows(self, counts, width):
        size = self.groups + 4 if self.gathered else counts.numel()
        indices = torch.randint(size, counts.shape)
        indices[(counts == 0) & (indices % 2 == 0)] = -1
        return Rows(
            self._draw(size, width).to(self.dtype),
            counts,
            indices if self.gathered else None,
            self._draw(self.groups, width).to(self.dtype) if self.centred else None,
            self._draw(*counts.shape, 3) if self.moved else None,
            self._draw(3, width) if self.moved else None,
        )

    def _layer(self, width, gain=1.0):
        norm = self._draw(3, width)
        norm[1, 1::5] = 0
        return norm, self._draw(self.outputs, width) * (1 if self.coarse else gain)


def differentiable(arguments, device="cpu", dtype=None):
    """Copies, which want a gradient wherever a pass has one."""

    def copy(tensor):
        if not tensor.is_floating_point():
            return tensor.to(device)
        return tensor.detach().to(device, dtype, copy=True).requires_grad_()

    copies = tree_map_only(torch.Tensor, copy, arguments)
    for rows in copies:
        if isinstance(rows, Rows):
            rows.counts.requires_grad_(False)
    return copies


def outcome(function, arguments):
    """{name: tensor} for the outputs, and the gradients of a fixed weighted sum of them."""
    outputs = function(*arguments)
    results = {f"output {number}": output.detach() for number, output in enumerate(outputs)}
    sum((output * probe(output)).sum() for output in outputs).backward()
    for path, leaf in tree_leaves_with_path(arguments):
        if torch.is_tensor(leaf) and leaf.requires_grad:
            results[f"gradient {keystr(path)}"] = leaf * 0 if leaf.grad is None else leaf.grad
    return results


def probe(output):
    """The same gradient for an output in any dtype."""
    steps = torch.randint(-8, 9, output.shape, generator=torch.Generator().manual_seed(1))
    return (steps / 8).to(output)


def assert_matches(found, expected, tolerance, floor=0.0):
    """Compares two {name: tensor}. A tensor below `floor` is judged as if it were that large."""
    assert found.keys() == expected.keys()
    for name, exact in expected.items():
        assert found[name].shape == exact.shape, name
        if exact.numel():
            error = (found[name].detach().cpu().double() - exact).abs().max().item()
            scale = max(exact.abs().max().item(), floor)
            assert error <= tolerance * scale, f"{name} is off by {error:.3g} in {scale:.3g}"


def check_pass(name, arguments, device, tolerance=None):
    found = outcome(getattr(passes, name), differentiable(arguments, device))
    expected = outcome(getattr(reference, name), differentiable(arguments, dtype=torch.float64))
    assert_matches(found, expected, tolerance or TOLERANCES[arguments[0].values.dtype], floor=1.0)
