# ScanNet v2 segmentation, with each paper's recipe. These need several GPUs, and days.
#
# Sign the terms of use at https://github.com/ScanNet/ScanNet, which gives you a download script. Put
# `scans` (and `scans_test`, for the benchmark) in data/raw/ScanNet, with the label map and the
# repository's three split lists. docs/datasets.md names the files that are needed.
#
# The score is on the official validation scans. `pointflow submit NAME` writes the benchmark's files.

datasets:
  scannet: {format: scannet, path: data/raw/ScanNet}
  scannet-normals: {format: scannet, path: data/raw/ScanNet, features: [colour, normal]}

experiments:
  # The authors turn only half of the scans, and also drop points, tilt, distort and merge scans in
  # pairs. They vote over three scalings of each turn, and a flip.
  point-transformer-v3:
    dataset: scannet-normals
    model: {name: point_transformer_v3}
    sampling: {voxel: 0.02, points: 102400, passes: 8, budget: 310000, inputs: [colour, normal]}
    augment:
      scale: [0.9, 1.1]
      slope: 0
      jitter: 0.005
      contrast: 0.2
      colour_shift: 0.05
      colour_noise: 0.05
    loss: {class_weights: equal, lovasz: 1}
    train:
      epochs: 100
      batch: 12
      lr: 0.006
      weight_decay: 0.05
      groups: [{match: "*.blocks.*", lr_scale: 0.1}]
      schedule: {warmup: 0.05, floor: 0.0001}
      norm_momentum: {start: 0.01}
      validation: 0
    evaluate: {every_point: true, votes: 4}

  stratified-transformer:
    dataset: scannet
    model: {name: stratified_transformer, form: scannet}
    sampling:
      voxel: 0.02
      points: 120000
      passes: 6
      budget: 250000
      inputs: [colour, xyz]
      signed_colour: true
    augment: {flip: false, scale: [0.8, 1.2], slope: 0, colour_drop: 0.2}
    loss: {class_weights: equal}
    train:
      epochs: 100
      batch: 8
      lr: 0.006
      weight_decay: 0.05
      groups: [{match: "*.blocks.*", lr_scale: 0.1}]
      # The warm-up is 3,000 of 90,100 steps.
      schedule: {name: step, warmup: 0.0333, milestones: [60, 80], factor: 0.1}
      sync_norm: true
      validation: 0
    evaluate: {every_point: true, votes: [0, 0, 90, 180, 270]}

  # The paper used ScanNet v1, with a class for unlabelled points, and scored voxels.
  pointnet2:
    dataset: scannet
    model:
      name: pointnet2
      levels:
        - {centres: 1024, scales: [{radius: 0.1, neighbours: 32, widths: [32, 32, 64]}]}
        - {centres: 256, scales: [{radius: 0.2, neighbours: 32, widths: [64, 64, 128]}]}
        - {centres: 64, scales: [{radius: 0.4, neighbours: 32, widths: [128, 128, 256]}]}
        - {centres: 16, scales: [{radius: 0.8, neighbours: 32, widths: [256, 256, 512]}]}
    sampling: {voxel: 0.04, column: 1.5, points: 8192, passes: 1, inputs: []}
    augment: {flip: false, scale: [1, 1], slope: 0}
    loss: {class_weights: log}
    train:
      epochs: 201
      batch: 32
      optimiser: adam
      lr: 0.001
      weight_decay: 0
      # The original steps down every 200,000 columns.
      schedule: {name: step, every: 166.5, factor: 0.7, floor: 0.01}
      norm_momentum: {start: 0.5, schedule: {name: step, every: 166.5, factor: 0.5, floor: 0.02}}
      validation: 0

followups: {}

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
