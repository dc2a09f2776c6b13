# S3DIS segmentation, with each paper's recipe. These need several GPUs, and days.
#
# Ask for Stanford3dDataset_v1.2_Aligned_Version.zip at http://buildingparser.stanford.edu/dataset.html
# (research use only), and unpack it in data/raw/S3DIS.
#
# All 204 rooms outside Area 5 train, and the last epoch is the one that is scored. For the pooled
# 6-fold score, add `cross_validate: true` and `seeds: 6` to an experiment.

datasets:
  s3dis: {format: s3dis, path: data/raw/S3DIS, test_area: 5}
  s3dis-normals: {format: s3dis, path: data/raw/S3DIS, test_area: 5, features: [colour, normal]}

experiments:
  # The variant behind the authors' released score. `attention: plain` is their other recipe.
  # They turn only half of the rooms, and also drop points, tilt, crop to 60% and merge rooms in
  # pairs. They vote over five scalings and a flip, where this takes four turns. The normals here
  # are estimated from the points, and face upwards.
  point-transformer-v3:
    dataset: s3dis-normals
    model: {name: point_transformer_v3, attention: relative}
    sampling: {voxel: 0.02, points: 204800, passes: 30, budget: 620000, inputs: [colour, normal]}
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
    dataset: s3dis
    model: {name: stratified_transformer, form: s3dis}
    sampling: {voxel: 0.04, points: 80000, passes: 30, budget: 140000, inputs: [colour, xyz]}
    augment: {flip: false, scale: [0.8, 1.2], slope: 0, jitter: 0.005, colour_drop: 0.2}
    loss: {class_weights: equal}
    train:
      epochs: 100
      batch: 8
      lr: 0.006
      weight_decay: 0.01
      groups: [{match: "*.blocks.*", lr_scale: 0.1}]
      schedule: {name: step, milestones: [60, 80], factor: 0.1}
      sync_norm: true
      validation: 0
    # The authors' code takes its three turns for radians, and its two shifts cancel out.
    evaluate: {every_point: true, votes: [0, 0, 90, 180, 270, 0, 0]}

  point-transformer:
    dataset: s3dis
    model: {name: point_transformer}
    sampling: {voxel: 0.04, points: 80000, passes: 30, inputs: [xyz, colour]}
    augment:
      rotate: false
      flip: false
      scale: [0.9, 1.1]
      slope: 0
      contrast: 0.2
      colour_shift: 0.05
      colour_noise: 0.005
      hue: 0.5
      saturation: 0.2
    loss: {class_weights: equal}
    train:
      epochs: 100
      batch: 16
      optimiser: sgd
      lr: 0.5
      weight_decay: 0.0001
      schedule: {name: step, milestones: [60, 80], factor: 0.1}
      validation: 0
    evaluate: {every_point: true, average: logits}

  # The authors train on a fixed set of columns, and score only sampled points. Here columns are
  # drawn afresh, 82 from each room in an epoch (our choice), and every point is scored.
  pointnet:
    dataset: s3dis
    model: {name: pointnet}
    sampling: {column: 1, points: 4096, passes: 82, inputs: [column, colour, scan_position]}
    augment: {rotate: false, flip: false, scale: [1, 1], slope: 0}
    loss: {class_weights: equal}
    train:
      epochs: 50
      batch: 24
      optimiser: adam
      lr: 0.001
      weight_decay: 0
      # The original halves both every 300,000 columns.
      schedule: {name: step, every: 17.93, factor: 0.5, floor: 0.01}
      norm_momentum: {start: 0.5, schedule: {name: step, every: 17.93, factor: 0.5, floor: 0.02}}
      validation: 0

  # The paper has no S3DIS result. This is the recipe of yanx27/Pointnet_Pointnet2_pytorch.
  pointnet2:
    dataset: s3dis
    model:
      name: pointnet2
      levels:
        - {centres: 1024, scales: [{radius: 0.1, neighbours: 32, widths: [32, 32, 64]}]}
        - {centres: 256, scales: [{radius: 0.2, neighbours: 32, widths: [64, 64, 128]}]}
        - {centres: 64, scales: [{radius: 0.4, neighbours: 32, widths: [128, 128, 256]}]}
        - {centres: 16, scales: [{radius: 0.8, neighbours: 32, widths: [256, 256, 512]}]}
    sampling: {voxel: 0.04, column: 1, points: 4096, inputs: [column, colour, scan_position]}
    augment: {flip: false, scale: [1, 1], slope: 0}
    loss: {class_weights: cube_root}
    train:
      epochs: 32
      batch: 16
      optimiser: adam
      lr: 0.001
      weight_decay: 0.0001
      schedule: {name: step, every: 10, factor: 0.7}
      validation: 0

followups: {}

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
