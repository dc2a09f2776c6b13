# What each step of MTC-RCNN's cascade adds, on generated frames, in minutes on a CPU.
# Tables and desks there differ only in colour, so only the rows with a 2D step can tell them apart.

generated:
  frames: {format: sunrgbd, train: 1000, test: 200, width: 96, seed: 2}

datasets:
  frames: {format: sunrgbd, path: data/raw/frames, classes: [bed, table, chair, desk, bookshelf]}

experiments:
  3d: &row
    dataset: frames
    model: &small
      name: mtc_rcnn
      cascade: 3d
      levels:
        - {centres: 256, radius: 0.3, neighbours: 16, widths: [32, 32]}
        - {centres: 64, radius: 0.6, neighbours: 16, widths: [64]}
        - {centres: 16, radius: 1.2, neighbours: 16, widths: [64]}
      decoder: [[64], [64]]
      clusters: {centres: 32, widths: [64]}
      head: [64]
      image: {backbone: test_resnet, pretrained: false, width: 32, dilations: [2]}
      map: {proposals: 8, points: 128}
      refiner: {proposals: 16, points: 64, widths: [32, 64], trunk: [64]}
    sampling: {points: 1024, image_side: 64}
    train: {epochs: 8, lr: 0.01, validation: 0.05}
    seeds: 3

  3d-3d:
    <<: *row
    model: {<<: *small, cascade: 3d-3d}

  3d-2d-3d:
    <<: *row
    model: {<<: *small, cascade: 3d-2d-3d}

  2d-3d-2d-3d:
    <<: *row
    model: {<<: *small, cascade: 2d-3d-2d-3d}
