"""Linear layers and dropout over all of an image's tokens, where a CPU spends most of a step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)
# Below these, oneDNN's repacking of the weights costs more than it saves.
_FEWEST_ROWS, _FEWEST_VALUES = 256, 2**15


def _suits_onednn(inputs: Tensor) -> bool:
    plain = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _HAS_ONEDNN and plain and inputs.numel() >= _FEWEST_VALUES


def convolve(maps: Tensor, weight: Tensor, bias: Tensor, **geometry: Any) -> Tensor:
    """`conv2d`, which on one thread would give a 1 x 1 kernel to MKL unless it is dilated."""
    if weight.shape[2:] == (1, 1) and _suits_onednn(maps):
        geometry["dilation"] = (2, 1)  # of one pixel, so it changes nothing else
    return functional.conv2d(maps, weight, bias, **geometry)


def linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(..., C_in) -> (..., C_out).

    torch gives matrix products to MKL, which leaves much of an AMD core idle, and convolutions to
    oneDNN, which does not. So this is a 1 x 1 convolution over an image one pixel high.
    """
    if not _suits_onednn(rows) or rows.numel() < _FEWEST_ROWS * rows.shape[-1]:
        return functional.linear(rows, weight, bias)
    image = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    image = convolve(image, weight[..., None, None], bias)
    return image.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class GeometryLinear(nn.Linear):
    """Stays in float32 under autocast: bfloat16 would move a box by several pixels."""

    def forward(self, rows: Tensor) -> Tensor:
        with torch.autocast(rows.device.type, enabled=False):
            return super().forward(rows.to(self.weight.dtype))


class AddAndNorm(nn.LayerNorm):
    """LayerNorm(rows + dropout(update))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = dropout

    def forward(self, rows: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        if not (self.training and self.dropout):
            return super().forward(rows + update)
        kept = _kept(update, self.dropout)
        return super().forward(torch.addcmul(rows, update, kept, value=1 / (1 - self.dropout)))


class FeedForward(nn.Module):
    """Linear, ReLU, dropout, linear."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.expand = Linear(width, hidden)
        self.contract = Linear(hidden, width)
        self.dropout = dropout

    def forward(self, rows: Tensor) -> Tensor:
        hidden, weight = self.expand(rows), self.contract.weight
        if self.training and self.dropout:
            # The ReLU passes no gradient through a zero, so autograd need not know of the mask.
            hidden.detach().mul_(_kept(hidden, self.dropout))
            weight = weight / (1 - self.dropout)
        # `hidden` is a view, and autograd would copy it all to undo a change in place.
        hidden = functional.relu(hidden, inplace=not hidden.requires_grad)
        return linear(hidden, weight, self.contract.bias)


def _kept(like: Tensor, dropout: float) -> Tensor:
    """Zeros with the probability `dropout`, and ones elsewhere."""
    if not like.is_cpu:
        return torch.empty_like(like).bernoulli_(1 - dropout)
    # The CPU's generator is serial and slow, so each of its draws serves four entries.
    draws = torch.empty(-(-like.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = draws.view(torch.int16)[: like.numel()].view(like.shape)
    return draws.ge_(int(dropout * 2**16) - 2**15).to(like.dtype)
