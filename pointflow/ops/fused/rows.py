"""What the passes read, and the algebra of their statistics, which all backends share."""

from typing import NamedTuple

import torch
from torch import Tensor


class Rows(NamedTuple):
    """M groups of k rows, which a kernel computes as it needs them.

    Row (i, j) is `values[indices[i, j]] - centres[i] + relative[i, j] @ basis`. It stands for
    `counts[i, j]` equal rows. With a count of zero it is padding, as it must be at an index of -1.
    """

    values: Tensor  # (N, C), or (M * k, C) without indices
    counts: Tensor  # (M, k) float32
    indices: Tensor | None = None  # (M, k) int64
    centres: Tensor | None = None  # (M, C) in the dtype of the values
    relative: Tensor | None = None  # (M, k, 3) float32
    basis: Tensor | None = None  # (3, C) float32

    def check(self) -> None:
        """The kernels do not check bounds, so they rely on this."""
        (groups, k), (size, width) = self.counts.shape, self.values.shape
        shapes = {
            "values": (groups * k if self.indices is None else size, width),
            "indices": (groups, k),
            "centres": (groups, width),
            "relative": (groups, k, 3),
            "basis": (3, width),
        }
        for name, shape in shapes.items():
            if (part := getattr(self, name)) is not None and part.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {tuple(part.shape)}.")
        # On another device, reading the indices would stall it.
        readable = self.indices is not None and self.indices.is_cpu and self.indices.numel()
        if readable and (last := self.indices.numpy().max()) >= size:  # type: ignore[union-attr]
            raise ValueError(f"indices must be below {size}, but reach {last}.")


# The gradients of the fields of a `Rows`, in their order.
RowsGradient = tuple[Tensor, None, None, Tensor | None, Tensor | None, Tensor | None]


def merged_moments(parts: Tensor) -> Tensor:
    """Each part's count, mean and summed squared deviation (P, 3, C) -> mean, variance (2, C)."""
    counts, means, deviations = parts.unbind(1)
    total = counts.sum(0)
    mean = (counts * means).sum(0) / total
    return torch.stack([mean, (deviations + counts * (means - mean).square()).sum(0) / total])


def pull_of_moments(moments: Tensor, gradient: Tensor, counts: Tensor) -> Tensor:
    """(3, C): through its moments, a row x gets the gradient `count * (a + b * (x - c))`."""
    constant, slope = gradient / counts.sum()
    return torch.stack([constant, 2 * slope, moments[0]])


def norm_gradient(norm: Tensor, sums: Tensor) -> Tensor:
    """`sums` (2, C) add up g and `g * (x - centre)`, g being the gradient below the ReLU."""
    return torch.stack([-norm[1] * sums[0], sums[1], sums[0]])
