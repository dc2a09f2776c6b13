# Zero-shot classification after Cheraghian et al. (BMVC 2019): PointNet on 30 classes of ModelNet40,
# tested on ModelNet10, McGill and SHREC2015. No code for the paper was found, so the projection's
# widths and rates are a best reading. For a recipe that has been measured, see zero-shot-cpu.
#
# Download, under each one's own terms:
#   data/raw/ModelNet40   ModelNet40.zip, from https://modelnet.cs.princeton.edu
#   data/raw/McGill       the archives of PLY files, from https://www.cim.mcgill.ca/~shape/benchMark
#   data/raw/SHREC2015    the non-rigid track's meshes and toolkit, from
#                         https://www.icst.pku.edu.cn/zlian/representa/3d15
#   data/raw/vectors      the word2vec and GloVe files named below
# Remove the datasets and follow-ups that you do not want.

datasets:
  modelnet40: {format: modelnet, path: data/raw/ModelNet40, points: 1024}
  mcgill: {format: mcgill, path: data/raw/McGill, points: 1024}
  shrec2015: {format: shrec2015, path: data/raw/SHREC2015, points: 1024}

experiments:
  backbone:
    dataset: modelnet40
    task: classification
    leave_out: modelnet10
    model: {name: pointnet}
    train: {epochs: 250, batch: 32, lr: 0.001}
    augment: {rotate: true, jitter: 0.01}

followups:
  modelnet10-word2vec: &zero-shot
    from: backbone
    task: zero_shot
    dataset: modelnet40
    unseen: modelnet10
    vectors: data/raw/vectors/GoogleNews-vectors-negative300.bin
    features: {layer: head, normalise: none}
    projection: {widths: [512], last_relu: true}
    loss: {skewness: [0, 0.07, 0.7]}
    train: {epochs: 10, batch: 64, lr: 0.001, weight_decay: 0.0001, schedule: {name: constant}}
    seeds: 5

  modelnet10-glove:
    <<: *zero-shot
    vectors: data/raw/vectors/glove.6B.300d.txt

  mcgill-word2vec:
    <<: *zero-shot
    dataset: mcgill
    unseen: mcgill

  shrec2015-word2vec:
    <<: *zero-shot
    dataset: shrec2015
    unseen: shrec2015

runtime: {workers: auto, address: null, storage: null, tracking_uri: null}
