# ModelNet40 classification in minutes on a CPU: a thin PointNet++, chosen on validation data.
#
# Download ModelNet40.zip from https://modelnet.cs.princeton.edu (academic use only), and unpack it
# to data/raw/ModelNet40.

datasets:
  modelnet40: {format: modelnet, path: data/raw/ModelNet40, points: 1024}

experiments:
  pointnet2-thin:
    dataset: modelnet40
    task: classification
    model:
      name: pointnet2
      levels:
        - {centres: 256, scales: [{radius: 0.15, neighbours: 16, widths: [32, 64]}]}
        - {centres: 96, scales: [{radius: 0.3, neighbours: 16, widths: [128]}]}
        - {centres: 32, scales: [{radius: 0.6, neighbours: 16, widths: [256]}]}
      global_widths: [512]
      head: [256]
      dropout: 0.3
    train: {epochs: 60, batch: 32, lr: 0.003, weight_decay: 0.05}
    augment: {scale: [0.8, 1.25], stretch: true, shift: 0.1}
    loss: {label_smoothing: 0.2}
    evaluate: {votes: 8}

followups: {}

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
