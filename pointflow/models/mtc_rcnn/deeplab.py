"""DeepLabV3+ (Chen et al., ECCV 2018) on a dilated ResNet, with an auxiliary head."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from pointflow.config.votenet import ImageSettings
from pointflow.models.backbones import feature_maps, imagenet_weights
from pointflow.models.detector import Segmentation
from pointflow.models.layers import MLP, SampleDropout

_SKIP_WIDTH = 12
_STAGES = (1, 3, 4)  # C2, C4 and C5


def _convolution(
    inputs: int, outputs: int, size: int, dilation: int = 1, groups: int = 1
) -> nn.Sequential:
    layer = nn.Conv2d(
        inputs, outputs, size, 1, dilation * (size // 2), dilation, groups, bias=False
    )
    nn.init.kaiming_normal_(layer.weight, mode="fan_out" if groups == 1 else "fan_in")
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _separable(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    return _convolution(inputs, inputs, 3, dilation, groups=inputs) + _convolution(
        inputs, outputs, 1
    )


class AtrousPyramid(nn.Module):
    def __init__(self, inputs: int, width: int, dilations: list[int]) -> None:
        super().__init__()
        self.whole = MLP(inputs, [width], bias=False)
        self.branches = nn.ModuleList(
            [
                _convolution(inputs, width, 1),
                *(_separable(inputs, width, each) for each in dilations),
            ]
        )
        self.merge = _convolution(width * (1 + len(self.branches)), width, 3)

    def forward(self, maps: Tensor) -> Tensor:
        branches = [branch(maps) for branch in self.branches]
        whole = self.whole(maps.mean(dim=(2, 3)))[..., None, None].expand_as(branches[0])
        joined = torch.cat([whole.contiguous(memory_format=torch.channels_last), *branches], dim=1)
        return self.merge(joined)


class PixelClassifier(nn.Module):
    def __init__(self, inputs: int, classes: int, dropout: SampleDropout) -> None:
        super().__init__()
        self.dropout, self.logits = dropout, nn.Conv2d(inputs, classes, 1)
        nn.init.normal_(self.logits.weight, std=0.01)

    def forward(self, maps: Tensor, seeds: Tensor) -> Tensor:
        kept = self.dropout(maps.new_ones(maps.shape[:2]), seeds)  # whole channels
        return self.logits(maps * kept[..., None, None]).float()


class DeepLab(nn.Module):
    def __init__(self, channels: int, classes: int, settings: ImageSettings, stream: int) -> None:
        """The first three `channels` are colour. `stream` keeps two networks' dropout apart."""
        super().__init__()
        self.settings, width, half = settings, settings.width, -(-settings.width // 2)
        self.resnet = feature_maps(
            settings.backbone,
            "model.image",
            in_chans=channels,
            output_stride=8,
            out_indices=_STAGES,
        )
        fine, middle, deep = self.resnet.feature_info.channels()
        self.pyramid = AtrousPyramid(deep, width, settings.dilations)
        self.skip = _convolution(fine, _SKIP_WIDTH, 1)
        self.decoder = _separable(width + _SKIP_WIDTH, width) + _separable(width, width)
        self.main = PixelClassifier(width, classes, SampleDropout(settings.dropout, 2 * stream))
        self.aside = _convolution(middle, half, 3)
        self.auxiliary = PixelClassifier(
            half, classes, SampleDropout(settings.dropout, 2 * stream + 1)
        )

    def load_pretrained(self) -> None:
        """The filters of the further channels start at zero."""
        weights, own = (
            imagenet_weights(self.settings.backbone, "model.image"),
            self.resnet.state_dict(),
        )
        for key, value in own.items():
            if weights[key].shape != value.shape:
                weights[key] = pad(weights[key], (0, 0, 0, 0, 0, value.shape[1] - 3))
        self.resnet.load_state_dict({key: weights[key] for key in own})

    def forward(self, images: Tensor, seeds: Tensor) -> Segmentation:
        fine, middle, deep = self.resnet(images.contiguous(memory_format=torch.channels_last))
        context = interpolate(self.pyramid(deep), fine.shape[2:], mode="bilinear")
        features = self.decoder(torch.cat([context, self.skip(fine)], dim=1))
        auxiliary = self.auxiliary(self.aside(middle), seeds)
        return Segmentation(self.main(features, seeds), auxiliary, features)
