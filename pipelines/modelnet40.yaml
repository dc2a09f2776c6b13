# ModelNet40 classification, with each paper's recipe. These need a GPU to finish in hours.
#
# Download ModelNet40.zip from https://modelnet.cs.princeton.edu (academic use only), and unpack it
# to data/raw/ModelNet40. `path` may instead name an unpacked modelnet40_ply_hdf5_2048, the release
# behind PointNet's published scores, or modelnet40_normal_resampled.
#
# The papers have no validation split, so the last epoch is the one that is scored.

datasets:
  modelnet40: {format: modelnet, path: data/raw/ModelNet40, points: 1024}
  modelnet40-normals: {format: modelnet, path: data/raw/ModelNet40, points: 1024, normals: true}
  modelnet40-dense: {format: modelnet, path: data/raw/ModelNet40, points: 8192, normals: true}

experiments:
  pointnet:
    dataset: modelnet40
    task: classification
    model: {name: pointnet}
    train:
      epochs: 250
      batch: 32
      optimiser: adam
      lr: 0.001
      weight_decay: 0
      # The original steps down every 200,000 samples, which is 20.32 epochs.
      schedule: {name: step, every: 20.32, factor: 0.7, floor: 0.01}
      norm_momentum: {start: 0.5, schedule: {name: step, every: 20.32, factor: 0.5, floor: 0.02}}
      validation: 0
    augment: {rotate: true, scale: [1, 1], shift: 0, jitter: 0.01}

  pointnet2-ssg:
    dataset: modelnet40
    task: classification
    model: {name: pointnet2, grouping: ssg}
    train:
      epochs: 251
      batch: 16
      optimiser: adam
      lr: 0.001
      weight_decay: 0
      schedule: {name: step, every: 20.32, factor: 0.7, floor: 0.01}
      norm_momentum: {start: 0.5, schedule: {name: step, every: 20.32, factor: 0.5, floor: 0.02}}
      validation: 0
    augment: {rotate: true, tilt: 0.06, scale: [0.8, 1.25], shift: 0.1, jitter: 0.01}
    evaluate: {votes: 12}

  pointnet2-msg:
    dataset: modelnet40
    task: classification
    model: {name: pointnet2, grouping: msg}
    train:
      epochs: 251
      batch: 16
      optimiser: adam
      lr: 0.001
      weight_decay: 0
      schedule: {name: step, every: 20.32, factor: 0.7, floor: 0.01}
      norm_momentum: {start: 0.5, schedule: {name: step, every: 20.32, factor: 0.5, floor: 0.02}}
      validation: 0
    augment: {rotate: true, tilt: 0.06, scale: [0.8, 1.25], shift: 0.1, jitter: 0.01}
    evaluate: {votes: 12}

  # The authors released no classifier. Its normals, optimiser and schedule are as commonly quoted
  # from the paper, and not checked against it. The batch and the augmentation are our choice.
  point-transformer:
    dataset: modelnet40-normals
    task: classification
    model: {name: point_transformer}
    train:
      epochs: 200
      batch: 32
      optimiser: sgd
      lr: 0.05
      momentum: 0.9
      weight_decay: 0.0001
      schedule: {name: step, milestones: [120, 160], factor: 0.1}
      validation: 0
    augment: {scale: [0.8, 1.25], shift: 0.1}

  # Pointcept's recipe, without the Lovász term of its loss.
  point-transformer-v3:
    dataset: modelnet40-dense
    task: classification
    model: {name: point_transformer_v3}
    train:
      epochs: 300
      batch: 32
      lr: 0.001
      weight_decay: 0.01
      groups: [{match: "*.blocks.*", lr_scale: 0.1}]
      schedule: {warmup: 0.05, floor: 0.0001}
      norm_momentum: {start: 0.01}
      validation: 0
    augment: {scale: [0.7, 1.5], stretch: true, shift: 0.2}
    evaluate: {votes: 10}

followups: {}

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
