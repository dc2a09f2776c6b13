# VoteNet, and MTC-RCNN with the rows of its paper's ablations, on SUN RGB-D. This is work for GPUs.
# Each row is trained five times and each model scored five times. `seeds: 1` throughout costs a
# fifth, and `dvc repro evaluate@NAME` runs one row.

datasets:
  sunrgbd: {format: sunrgbd, path: data/raw/OFFICIAL_SUNRGBD, boxes: v1}

experiments:
  votenet:
    dataset: sunrgbd
    model: votenet
    train:
      epochs: 180
      batch: 8
      optimiser: adam
      lr: 0.001
      weight_decay: 0
      clip: null
      schedule: {name: step, milestones: [80, 120, 160]}
      norm_momentum: {start: 0.5, schedule: {name: step, every: 20, factor: 0.5, floor: 0.002}}
      validation: 0
    seeds: 5
    evaluate: &five-times {repeats: 5}

  # The first stage alone, on the cascade's schedule. The paper gives only its length.
  3d: &row
    dataset: sunrgbd
    model: {name: mtc_rcnn, cascade: 3d}
    train: &long
      epochs: 240
      batch: 8
      lr: 0.001
      weight_decay: 0.01
      clip: 10
      schedule: {name: step, milestones: [160, 210]}
      validation: 0
    seeds: 5
    evaluate: *five-times

  3d-3d:
    <<: *row
    model: {name: mtc_rcnn, cascade: 3d-3d, rounds: 1}

  3d-2d-3d: &with-images
    <<: *row
    model: &fused {name: mtc_rcnn, cascade: 3d-2d-3d, rounds: 1}
    train:
      <<: *long
      groups: [{match: "*.resnet.*", lr_scale: 0.1}]

  2d-3d-2d-3d:
    <<: *with-images
    model: {name: mtc_rcnn, cascade: 2d-3d-2d-3d, rounds: 1}

  # What the refiner reads of the image, and whether the image network sees the proposals.
  raw-features:
    <<: *with-images
    model: {<<: *fused, fuse: features}

  main-head:
    <<: *with-images
    model: {<<: *fused, train_head: main, test_head: main}

  no-proposal-map:
    <<: *with-images
    model: {<<: *fused, map: false}

# These rows differ only at test time, so they take their parents' weights as they are.
followups:
  auxiliary-head: &untouched
    from: 3d-2d-3d
    dataset: sunrgbd
    model: {test_head: auxiliary}
    train: {epochs: 0, validation: 0}
    seeds: 5
    evaluate: *five-times

  recursive:
    <<: *untouched
    from: 2d-3d-2d-3d
    model: {rounds: 2}
