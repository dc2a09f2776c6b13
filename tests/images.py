"""Small sets of images in the COCO format, and a detector small enough to train in a test."""

import json

import numpy as np
from PIL import Image

from pointflow.data.shards import Shards
from pointflow.stages.ingest import ingest
from tests.projects import write_params

TINY_DETR = {
    "name": "deformable_detr",
    "backbone": "test_resnet",
    "pretrained": False,
    "levels": 2,
    "width": 32,
    "feedforward": 32,
    "heads": 2,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "queries": 6,
    "dropout": 0,
}


def picture(seed=0, size=(40, 30)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def box(image_id, category_id=1, bbox=(4, 6, 10, 12), **more):
    return {"image_id": image_id, "category_id": category_id, "bbox": list(bbox), "area": 90} | more


def write_coco(file, folder, names=("a.jpg", "b.jpg"), **replaced):
    """A box in each image. The images are written to `folder`, unless that is None."""
    for number, name in enumerate(names if folder else ()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture([number, *folder.name.encode()]).save(folder / name)
    content = {
        "images": [
            {"id": number, "file_name": name, "width": 40, "height": 30}
            for number, name in enumerate(names)
        ],
        "annotations": [box(number) for number in range(len(names))],
        "categories": [{"id": 1, "name": "cat"}, {"id": 7, "name": "dog"}],
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content | replaced))


def ingest_coco(root, path="raw", **settings):
    dataset = {"format": "coco", "path": str(path), **settings}
    ingest(write_params(root, datasets={"d": dataset}, runtime={"workers": 1}), "d")
    return Shards(root / "data/shards/d")
