"""The paper's Deformable DETR on one image, against transformers with the same random weights.

Both run in float32, freeze the same layers and drop out in the same places. A training step is the
forward and backward pass, under a stand-in loss on the last layer: the libraries' losses differ.
"""

import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from benchmarks.timing import Contest, Peer
from pointflow.models.deformable_detr import DeformableDetr
from pointflow.models.deformable_detr.checkpoint import describe
from pointflow.runtime.process import keep_freed_memory
from pointflow.training.team import default_device

TITLE = "Deformable DETR, the whole model"
TARGET = 2
TRAINING_TARGET = 1.5
DROPOUT = 0.1
LAYOUTS = {"channels_last": torch.channels_last, "channels_first": torch.contiguous_format}
FROZEN = ("conv1", "layer1")

Outputs = tuple[Tensor, Tensor]  # the last layer's logits and boxes


def contests() -> Iterator[Contest]:
    keep_freed_memory()  # for every contender
    transformers.logging.disable_progress_bar()
    yield _contest("inference", 320, 480)
    yield _contest("inference", 800, 1066)
    yield _contest("training", 800, 1066)


def random_peer(**config: Any) -> Any:
    """transformers' model, disturbed so that no tensor is all zeros or all ones."""
    torch.manual_seed(0)
    config = transformers.DeformableDetrConfig(**config)
    peer = transformers.DeformableDetrForObjectDetection(config)
    tensors = {each.data_ptr(): (name, each) for name, each in peer.state_dict().items()}
    for name, tensor in tensors.values():
        if name.endswith("running_var"):
            tensor.uniform_(1, 2)
        elif tensor.dim() == 1 and tensor.is_floating_point():
            tensor.add_(torch.randn_like(tensor), alpha=0.1)
        elif tensor.dim() > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
    return peer.eval()


def from_checkpoint(checkpoint: str, **settings: Any) -> DeformableDetr:
    architecture, classes = describe(checkpoint)
    model = DeformableDetr(len(classes), checkpoint=checkpoint, **architecture, **settings)
    model.load_pretrained()
    return model.eval()


@cache
def _models(dropout: float) -> tuple[DeformableDetr, Any]:
    rates = dict.fromkeys(["dropout", "attention_dropout", "activation_dropout"], dropout)
    peer = random_peer(num_labels=91, **rates)
    peer.model.encoder.dropout = 0  # it alone would drop out the encoder's input too
    for name in FROZEN:
        peer.model.backbone.model[name].requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        ours = from_checkpoint(folder, dropout=dropout)
    return ours.to(default_device()), peer.to(default_device())


def _contest(work: str, height: int, width: int) -> Contest:
    pixels, is_training = _image(height, width), work == "training"
    run = _train if is_training else _infer
    ours, peer = _models(DROPOUT)
    peers = {name: copy.deepcopy(peer).to(memory_format=each) for name, each in LAYOUTS.items()}

    def theirs(layout: str) -> Any:
        return run(peers[layout], pixels.contiguous(memory_format=LAYOUTS[layout]))

    agrees: Callable[..., bool] = _gradients_agree if is_training else _outputs_agree
    target = TRAINING_TARGET if is_training else None
    contender = Peer("transformers", theirs, {"layout": [*LAYOUTS]}, agrees, target)
    name = f"{work}; {height} x {width}"
    return Contest(name, partial(run, ours, pixels), [contender], pixels.device)


def _image(height: int, width: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, 3, height, width, generator=generator).to(default_device())


def _forward(model: nn.Module, pixels: Tensor) -> Outputs:
    if isinstance(model, DeformableDetr):
        found = model(pixels, torch.tensor([pixels.shape[2:]]))
        return found.logits[-1], found.boxes[-1]
    found = model(pixels)
    return found.logits, found.pred_boxes


@torch.inference_mode()
def _infer(model: nn.Module, pixels: Tensor) -> Outputs:
    return _forward(model.eval(), pixels)


def _train(model: nn.Module, pixels: Tensor) -> Tensor:
    """Returns the gradient of the first trained convolution, which all layers have shaped."""
    logits, boxes = _forward(model.train(), pixels)
    (logits.square().mean() + boxes.square().mean()).backward()
    gradient = next(each.grad for name, each in model.named_parameters() if "layer2" in name)
    model.zero_grad()
    return gradient


def _outputs_agree(ours: Outputs, theirs: Outputs) -> bool:
    return all((mine - other).abs().max() < 1e-4 for mine, other in zip(ours, theirs, strict=True))


def _gradients_agree(*_: Tensor) -> bool:
    """The timed steps draw different dropout masks, so this takes a small step with none."""
    ours, theirs = (_train(model, _image(200, 264)) for model in _models(0.0))
    return bool((ours - theirs).norm() < 1e-2 * theirs.norm())
