# Deformable DETR on COCO 2017: the five published variants, with their recipe. Each takes days on
# several GPUs, so remove those that you do not need.
#
# Download train2017.zip, val2017.zip and annotations_trainval2017.zip from https://cocodataset.org,
# and unpack them in data/raw/coco. The backbone's ImageNet weights come from the Hugging Face hub.
#
# The score is on val2017. With test2017.zip and image_info_test2017.zip unpacked there too,
# `pointflow submit NAME` writes the results file for test-dev.

datasets:
  coco: {format: coco, path: data/raw/coco}

# The sizes, augmentations, losses, rates and schedule are the task's defaults.
experiments:
  single-scale:   # its authors report an AP of 39.4
    dataset: coco
    model: {name: deformable_detr, backbone: resnet50.tv_in1k, levels: 1}
    train: &published {epochs: 50, batch: 32, precision: float32, validation: 0}

  single-scale-dc5:   # 41.5
    dataset: coco
    model: {name: deformable_detr, backbone: resnet50.tv_in1k, levels: 1, dilation: true}
    train: *published

  deformable-detr:   # 44.5
    dataset: coco
    model: {name: deformable_detr, backbone: resnet50.tv_in1k}
    train: *published

  refined:   # 46.2
    dataset: coco
    model: {name: deformable_detr, backbone: resnet50.tv_in1k, refine: true}
    train: *published

  two-stage:   # 46.9
    dataset: coco
    model: {name: deformable_detr, backbone: resnet50.tv_in1k, refine: true, two_stage: true}
    train: *published

followups: {}

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
