from types import SimpleNamespace

import torch

from pointflow.config.detection2d import Resize
from pointflow.tasks.detection2d.detections import detect
from tests.images import picture


def test_a_pass_stays_within_its_budget_of_pixels():
    passes = []

    def model(pixels, sizes):
        passes.append(len(pixels))
        boxes = torch.rand(1, len(pixels), 2, 4)
        return SimpleNamespace(logits=boxes, boxes=boxes)

    images, cpu = [picture()] * 5, torch.device("cpu")
    found = detect(model, images, [(40, 30)] * 5, Resize(short=30), cpu, budget=2 * 1200 + 1)
    assert (passes, len(found)) == ([2, 2, 1], 5)
