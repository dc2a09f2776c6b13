"""A frozen classifier, and a projection of class vectors into its feature space."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pointflow.config.settings import suggest, wrong_setting
from pointflow.config.zero_shot import FeatureSettings, ProjectionSettings
from pointflow.data.clouds import Clouds


class Projector(nn.Module):
    centre: Tensor
    scaling: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        word_width: int,
        features: FeatureSettings,
        projection: ProjectionSettings,
    ) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False).eval()
        self.normalisation = features.normalise
        self.layer, width = _feature_layer(backbone, features.layer)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scaling", torch.eye(width))
        self.projection = nn.Sequential()
        for before, after in pairwise([word_width, *projection.widths, width]):
            self.projection.extend([last := nn.Linear(before, after), nn.ReLU()])
        # Prototypes start short, since training leaves an unseen class with what they start with.
        nn.init.normal_(last.weight, std=0.1 / width**0.5)
        nn.init.zeros_(last.bias)
        if not projection.last_relu:
            del self.projection[-1]

    def forward(self, words: Tensor) -> Tensor:
        """(classes, word width) -> each class's prototype, which depends on no other class."""
        return self.projection(words)

    @torch.no_grad()
    def extract(self, clouds: Clouds) -> Tensor:
        """(B, width): what the backbone feeds to the chosen layer."""
        inputs: list[Tensor] = []
        layer = self.backbone.eval().get_submodule(self.layer)
        with layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].clone())):
            self.backbone(clouds)
        if [each.shape for each in inputs] != [(len(clouds), len(self.centre))]:
            problem = f"`{self.layer}` does not take one row for each shape. Name a later layer."
            raise wrong_setting("features.layer", problem)
        return inputs[0].float()

    def normalised(self, features: Tensor) -> Tensor:
        if self.normalisation == "none":
            return features
        return normalize((features - self.centre) @ self.scaling, dim=1)

    def fit_normalisation(self, features: Tensor, labels: Tensor) -> None:
        """Every class counts alike for the centre. Whitening damps what varies within a class."""
        _, labels, sizes = labels.unique(return_inverse=True, return_counts=True)
        sums = features.new_zeros(len(sizes), features.shape[1]).index_add_(0, labels, features)
        means, spread = sums / sizes[:, None], features.std(dim=0)
        scales = 1 / (spread + 0.01 * spread.mean()).clamp(min=1e-12)  # a dead unit has no spread
        scaling = scales.diag()
        if self.normalisation == "whiten":
            within = (features - means[labels]) * scales
            variances, axes = torch.linalg.eigh((within.T @ within / len(within)).double())
            # Half-way to the identity, so that directions with little variance are not blown up.
            shrunk = (variances + variances.mean()).clamp(min=1e-12)
            scaling = scales[:, None] * ((axes * shrunk.rsqrt()) @ axes.T).float()
        self.centre.copy_(means.mean(dim=0))
        self.scaling.copy_(scaling)


def _feature_layer(backbone: nn.Module, name: str | None) -> tuple[str, int]:
    """The layer's name and its input's width. By default it is the last linear layer."""
    widths: dict[str, int] = {}
    for key, module in backbone.named_modules():
        linear = next((each for each in module.modules() if isinstance(each, nn.Linear)), None)
        if key and linear:
            widths[key] = linear.in_features
    name = name or next(reversed(widths), "")
    if name not in widths:
        problem = f"the backbone has no `{name}` with a linear layer. {suggest(name, widths)}"
        raise wrong_setting("features.layer", problem)
    return name, widths[name]
