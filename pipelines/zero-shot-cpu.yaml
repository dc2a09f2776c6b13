# Zero-shot classification of ModelNet10 on a CPU, with and without the skewness loss. The recipe was
# chosen on held-out seen classes.
#
# Download ModelNet40.zip from https://modelnet.cs.princeton.edu (academic use only), and unpack it
# to data/raw/ModelNet40. The class vectors are those of Cheraghian et al.: from commit 15f7f4d of
# https://github.com/ali-chr/Transductive_ZSL_3D_Point_Cloud, copy ModelNet40_w2v.mat,
# ModelNet40_glove.mat and modelnet40_class_names.txt to data/raw/vectors.

datasets:
  modelnet40: {format: modelnet, path: data/raw/ModelNet40, points: 1024}

experiments:
  backbone:
    dataset: modelnet40
    task: classification
    leave_out: modelnet10
    model:
      name: pointnet2
      levels:
        - {centres: 256, scales: [{radius: 0.15, neighbours: 16, widths: [32, 64]}]}
        - {centres: 96, scales: [{radius: 0.3, neighbours: 16, widths: [128]}]}
        - {centres: 32, scales: [{radius: 0.6, neighbours: 16, widths: [256]}]}
      global_widths: [512]
      head: [256]
      dropout: 0.3
    train: {epochs: 10, batch: 32, lr: 0.003, weight_decay: 0.05}
    augment: {scale: [0.8, 1.25], stretch: true, shift: 0.1}
    loss: {label_smoothing: 0.2}
    seeds: 5

followups:
  word2vec: &zero-shot
    from: backbone
    task: zero_shot
    dataset: modelnet40
    unseen: modelnet10
    vectors:
      path: data/raw/vectors/ModelNet40_w2v.mat
      names: data/raw/vectors/modelnet40_class_names.txt
    loss: {skewness: 0}
    seeds: 5

  word2vec-skewness:
    <<: *zero-shot
    loss: &skewness {skewness: [0.003, 0.03]}

  glove: &glove
    <<: *zero-shot
    vectors:
      path: data/raw/vectors/ModelNet40_glove.mat
      names: data/raw/vectors/modelnet40_class_names.txt

  glove-skewness:
    <<: *glove
    loss: *skewness

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
