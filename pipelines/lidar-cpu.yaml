# Airborne lidar segmentation in minutes on a CPU: thin versions of the five segmenters.
#
# Put classified LAS or LAZ tiles, in metres, in data/raw/lidar/train and data/raw/lidar/test.
# The classes below are those of IGN France's LiDAR HD (https://geoservices.ign.fr/lidarhd).

datasets:
  lidar:
    format: scans
    path: data/raw/lidar
    classes:
      other: 1
      ground: 2
      low vegetation: 3
      medium vegetation: 4
      high vegetation: 5
      building: 6
    ignore: [64]

experiments:
  point-transformer:
    <<: &recipe
      dataset: lidar
      sampling: {voxel: 0.3, points: 4096}
      loss: {lovasz: 1}
      train: &train {epochs: 100, batch: 4, lr: 0.005, weight_decay: 0.05}
      evaluate: {every_point: true, votes: 4}
    model: {name: point_transformer, widths: [32, 64, 128, 256], decoder_depths: [1, 0, 0, 0]}

  stratified-transformer:
    <<: *recipe
    model:
      name: stratified_transformer
      widths: [32, 64, 128, 128]
      depths: [0, 2, 2, 2]
      drop_path: 0.1

  # It learns much better with its authors' `groups: [{match: "*.blocks.*", lr_scale: 0.1}]` under
  # `train`. That is left out so that all five have one recipe.
  point-transformer-v3:
    <<: *recipe
    train:
      <<: *train
      groups: [{match: "*.blocks.*", lr_scale: 0.1}]  # as its authors have it
    model:
      name: point_transformer_v3
      widths: [32, 32, 64, 64, 128]
      depths: [1, 1, 1, 2, 1]
      decoder_widths: [32, 32, 64, 64]
      decoder_depths: [1, 1, 1, 1]
      patch: 64
      expansion: 2
      drop_path: 0.1

  pointnet2:
    <<: *recipe
    model:
      name: pointnet2
      widths: [[32, 32], [64, 64], [128, 128], [128, 256]]
      neighbours: 16
      decoder: [[128], [128], [64], [64, 64]]
      input_skip: true
      head: [64]
      dropout: 0.1

  pointnet:
    <<: *recipe
    model:
      name: pointnet
      point_widths: [64, 64]
      global_widths: [256]
      summary_widths: [64]
      decoder: [128]
      head: [64]
      dropout: 0.1

followups: {}

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
