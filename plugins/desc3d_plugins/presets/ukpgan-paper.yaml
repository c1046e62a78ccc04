# You, Liu, Ze, Li, Wang and Lu, CVPR 2022, at the paper's sizes.
stages:
  - sdv-frame
  - sdv: {side: 16}
  - conv3d: {widths: [32, 32, 64, 64, 128, 128], halve_at: 3, size: 128, dropout: 0.3, unit: false}
  - saliency: {widths: [512, 256], size: 128, steady: false}
  - distillation: {standardise: false}
  - topnet: {points: 2048, root: [256, 64], widths: [264, 132, 66, 33]}
losses:
  chamfer: {weight: 10}
  wgan: {critic: vector, rate: 1, widths: [512, 256, 128, 64]}
  symmetry: {weight: 0.1}
# The ball around a grid of half-width 0.15.
radius: 0.2598076211353316
voxel: 0
train:
  # Ten epochs of a category of 800 shapes.
  steps: 8000
  batch: 1
  learning_rate: 0.0001
  weight_decay: 0.0001
  clip: 0.3
  schedule: steps
  decay: 1
  validate_every: 400
