# Li, Zhu, Fu, Tan and Tai, CVPR 2020, at the paper's sizes.
stages:
  - normal
  - renders: {cameras: 8, side: 64}
  - l2net: {widths: [32, 32, 64, 64, 128, 128]}
  - softview
  - embedding: {size: 32}
losses: {triplet: {margin: 1, near_negatives: true}}
radius: 0.3
train:
  # The paper's 16 epochs visit each fragment pair once. These steps assume 15,000 pairs.
  steps: 240000
  batch: 24
  sources: 1
  learning_rate: 0.001
  schedule: steps
  decay: 0.1
  decay_every: 60000
  validate_every: 2000
