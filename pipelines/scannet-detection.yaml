# VoteNet on ScanNet's 18 classes of object, with its official recipe. This is work for a GPU.

datasets:
  scannet: {format: scannet_boxes, path: data/raw/scannet}

experiments:
  votenet:
    dataset: scannet
    model: votenet
    sampling: {points: 40000}
    augment: {mirror: xy, rotate: 5, scale: [1, 1]}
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
    evaluate: {repeats: 5}
