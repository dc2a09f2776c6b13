# The demo: small versions of each model, on generated furniture, in minutes on a CPU.
# Every key that is left out has a default. plan/ shows them all after `dvc repro`.

generated:
  furniture: {format: modelnet, train: 80, test: 35}   # meshes of each class
  rooms: {format: s3dis, train: 20, test: 4}
  frames: {format: sunrgbd, train: 400, test: 80, width: 96}
  photos: {format: coco, train: 1000, test: 150, width: 64}

datasets:
  furniture: {format: modelnet, path: data/raw/furniture, points: 256}
  rooms: {format: s3dis, path: data/raw/rooms}
  frames: {format: sunrgbd, path: data/raw/frames, classes: [bed, table, chair, desk, bookshelf]}
  photos: {format: coco, path: data/raw/photos}

experiments:
  pointnet:
    dataset: furniture
    task: classification
    model:
      name: pointnet
      point_widths: [32, 32]
      global_widths: [64, 128]
      transform_widths: [32, 64]
      transform_head: [32]
      head: [64]
    train: {epochs: 12, batch: 32, lr: 0.003}
    seeds: [0, 1]

  pointnet2:
    dataset: furniture
    task: classification
    model:
      name: pointnet2
      levels:
        - {centres: 64, scales: [{radius: 0.3, neighbours: 16, widths: [32, 32]}]}
        - {centres: 16, scales: [{radius: 0.6, neighbours: 16, widths: [64, 64]}]}
      global_widths: [128]
      head: [64]
      dropout: 0.3
    train: {epochs: 12, batch: 32, lr: 0.003}
    workers: 2   # on Ray

  point-transformer:
    dataset: furniture
    task: classification
    model: {name: point_transformer, widths: [16, 32, 64], head: [64], dropout: 0.3}
    train: {epochs: 12, batch: 32, lr: 0.003}

  # Never sees a chair, a sofa or a table.
  six-classes:
    dataset: furniture
    leave_out: &unseen [chair, sofa, table]
    model:
      name: pointnet2
      levels:
        - {centres: 64, scales: [{radius: 0.3, neighbours: 16, widths: [32, 32]}]}
        - {centres: 16, scales: [{radius: 0.6, neighbours: 16, widths: [64, 64]}]}
      global_widths: [128]
      head: [64]
      dropout: 0.3
    train: {epochs: 12, batch: 32, lr: 0.003}

  rooms-pointnet:
    dataset: rooms
    model: {name: pointnet, point_widths: [32, 64], summary_widths: [32], decoder: [64], head: [32]}
    sampling: &crops {voxel: 0.12, points: 1024, inputs: [colour, offset, column]}
    augment: &indoors {slope: 0}
    train: &briefly {epochs: 12, lr: 0.01, validation: 0.05}

  rooms-pointnet2:
    dataset: rooms
    model:
      name: pointnet2
      widths: [[32, 32], [64], [64]]
      neighbours: 16
      decoder: [[64], [64], [32]]
      input_skip: true
      head: [32]
      dropout: 0
    sampling: *crops
    augment: *indoors
    train: *briefly

  rooms-point-transformer:
    dataset: rooms
    model: {name: point_transformer, widths: [32, 32, 64], decoder_depths: [0, 0, 0]}
    sampling: *crops
    augment: *indoors
    train: *briefly

  rooms-stratified-transformer:
    dataset: rooms
    model: {name: stratified_transformer, widths: [32, 32, 64], depths: [0, 2, 2], drop_path: 0}
    sampling: *crops
    augment: *indoors
    train: *briefly

  rooms-point-transformer-v3:
    dataset: rooms
    model:
      name: point_transformer_v3
      widths: [16, 32, 32]
      depths: [0, 1, 1]
      decoder_widths: [16, 32]
      decoder_depths: [0, 1]
      curves: [z, z_trans]
      patch: 32
      expansion: 2
      drop_path: 0
    sampling: *crops
    augment: *indoors
    train: {<<: *briefly, epochs: 8}

  votenet:
    dataset: frames
    model: &votenet
      name: votenet
      levels:
        - {centres: 256, radius: 0.3, neighbours: 16, widths: [32, 32]}
        - {centres: 64, radius: 0.6, neighbours: 16, widths: [64]}
        - {centres: 16, radius: 1.2, neighbours: 16, widths: [64]}
      decoder: [[64], [64]]
      clusters: {centres: 32, widths: [64]}
      head: [64]
    sampling: &sparsely {points: 1024, image_side: 64}
    train: &detecting {epochs: 10, lr: 0.01, validation: 0.05}

  # Tables and desks differ only in colour, which VoteNet does not see.
  mtc-rcnn:
    dataset: frames
    model:
      <<: *votenet
      name: mtc_rcnn
      cascade: 3d-2d-3d
      image: {backbone: test_resnet, pretrained: false, width: 32, dilations: [2]}
      map: {proposals: 8, points: 128}
      refiner: {proposals: 16, points: 64, widths: [32, 64], trunk: [64]}
    sampling: *sparsely
    train: *detecting

  deformable-detr:
    dataset: photos
    model:
      name: deformable_detr
      backbone: test_resnet   # timm's smallest ResNet
      pretrained: false
      levels: 3
      width: 32
      feedforward: 64
      heads: 2
      encoder_layers: 1
      decoder_layers: 2
      queries: 12
      dropout: 0
    resize: {short: 48}
    augment: {crop: 0, sizes: [48]}
    train: {epochs: 10, batch: 16, lr: 0.004, schedule: {warmup: 0.05}, validation: 0.05}

followups:
  # Teaches the trained PointNet to recognise furniture at any heading.
  pointnet-turned:
    from: pointnet
    dataset: furniture
    train: {epochs: 12, batch: 32, lr: 0.003}
    augment: {rotate: true}
    evaluate: {votes: 4}

  # Recognises those three all the same, from their attributes.
  zero-shot:
    from: six-classes
    task: zero_shot
    dataset: furniture
    unseen: *unseen
    vectors: data/raw/furniture/attributes.vec
    train: {batch: 32, lr: 0.01}

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
