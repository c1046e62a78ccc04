# The stages of Li, Zhu, Fu, Tan and Tai, CVPR 2020, sized for a CPU, with a contrastive loss for the triplet.
# Cameras stand on both sides of the surface, so that the sensor's side need not be known.
stages:
  - axis
  - renders: {cameras: 2, both_sides: true, side: 20, start: above, up: normal, depth: 1.3, point_radius: 0.12}
  - l2net: {widths: [32, 32, 64, 64], norm: batch}
  - softview
  - embedding: {size: 128}
losses: {contrastive: {precision: 2.5}}
radius: 0.42
voxel: 0.09
precision: bfloat16
train: {steps: 4500, batch: 64, crop: 0.5, optimiser: muon, learning_rate: 0.0015, weight_decay: 0.05, validate_every: 500, seed: 2}
