"""Paint, propose, segment and refine. `cascade` says which of those steps a model has."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pointflow.config.votenet import Heads, MtcRcnnSettings, VoteNetSettings
from pointflow.data.detection.batches import Scenes, Views
from pointflow.models.boxes import Detections
from pointflow.models.detector import Detected, Refinement, Segmentation
from pointflow.models.mtc_rcnn.deeplab import DeepLab
from pointflow.models.mtc_rcnn.refiner import Refiner, balanced_choice, refined_boxes
from pointflow.models.mtc_rcnn.transfer import (
    GEOMETRY_WIDTH,
    at_pixels,
    at_points,
    believed,
    proposal_map,
)
from pointflow.models.votenet import VoteNet

_RGBD = 4


class MtcRcnn(nn.Module):
    def __init__(
        self,
        classes: int,
        features: int,
        templates: list[list[float]],
        upright: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.settings = settings = MtcRcnnSettings(**options)
        first_stage = {key: options[key] for key in options if key in VoteNetSettings.model_fields}
        features += classes * settings.paints
        channels = _RGBD + (classes + GEOMETRY_WIDTH if settings.map else 0)
        fused = classes if settings.fuse == "predictions" else settings.image.width

        self.painter = DeepLab(_RGBD, classes + 1, settings.image, 0) if settings.paints else None
        self.votenet = VoteNet(classes, features, templates, upright, **first_stage)
        self.segmenter = (
            DeepLab(channels, classes + 1, settings.image, 1) if settings.segments else None
        )
        self.refiner = None
        if settings.refines:
            self.refiner = Refiner(fused * settings.segments, classes, settings.refiner, upright)

    def load_pretrained(self) -> None:
        for network in (self.painter, self.segmenter) if self.settings.image.pretrained else ():
            if network:
                network.load_pretrained()

    @property
    def heads(self) -> Heads:
        """The main head fits its training images so well that the 3D stages would overtrust it."""
        return self.settings.train_head if self.training else self.settings.test_head

    def forward(self, scenes: Scenes) -> Detected:
        clouds, views, segmentations = scenes.clouds, scenes.views, {}
        images = views.images() if views else None
        if self.painter and views:
            segmentations["painting"] = self.painter(images, clouds.seeds)
            # At test time too: the votes are thrown off by sharper paint than they learnt from.
            paint = _classes_at_points(segmentations["painting"], self.settings.train_head, views)
            clouds = replace(clouds, features=torch.cat([clouds.features, paint], dim=1))
        first: Detected = self.votenet(scenes._replace(clouds=clouds))

        found, refinement = first.detections, None
        for _ in range(1 if self.training else self.settings.rounds):
            features = clouds.features[:, :0]
            if self.segmenter and views:
                segmentations["segmentation"] = self.segmenter(
                    self._with_map(images, found, scenes.xyz, views), clouds.seeds
                )
                features = self._fused(segmentations["segmentation"], views)
            if self.refiner and self.training:
                boxes = balanced_choice(
                    found.boxes, scenes.truth, clouds.seeds, self.settings.refiner
                )
                refinement = self.refiner(boxes, scenes.xyz, features)
            elif self.refiner:
                found = _combined(first.detections, self.refiner(found.boxes, scenes.xyz, features))

        image_classes = None
        if views and segmentations and not self.training:
            *_, last = segmentations.values()
            image_classes = believed(last, self.heads, at_pixels, views).max(dim=1).indices
        return Detected(
            found, first.votes, first.proposals, segmentations, refinement, image_classes
        )

    def _with_map(self, images: Any, found: Detections, xyz: Tensor, views: Views) -> Tensor:
        if not self.settings.map:
            return images
        return torch.cat([images, proposal_map(found, xyz, views, self.settings.map)], dim=1)

    def _fused(self, segmentation: Segmentation, views: Views) -> Tensor:
        if self.settings.fuse == "predictions":
            return _classes_at_points(segmentation, self.heads, views)
        return at_points(segmentation.features, views).mT.flatten(0, 1)


def _classes_at_points(segmentation: Segmentation, heads: Heads, views: Views) -> Tensor:
    """(B * P, C). Background is what the classes leave over."""
    return believed(segmentation, heads, at_points, views)[:, 1:].mT.flatten(0, 1)


def _combined(first: Detections, refinement: Refinement) -> Detections:
    """Both stages' opinions count alike, except in a box that holds no point."""
    confidence = (first.confidence * refinement.iou_logits.sigmoid()).sqrt()
    probabilities = (first.probabilities + refinement.class_logits.softmax(dim=2)) / 2
    return Detections(
        refined_boxes(refinement),
        confidence.where(refinement.filled, first.confidence),
        probabilities.where(refinement.filled[..., None], first.probabilities),
    )
