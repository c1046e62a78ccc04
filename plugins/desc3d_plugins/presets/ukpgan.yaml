# The stages of You, Liu, Ze, Li, Wang and Lu, CVPR 2022, sized for a CPU, with one added loss.
stages:
  - sdv-frame
  - sdv: {side: 8}
  - conv3d: {widths: [12], size: 128, unit: false}
  - saliency: {widths: [128, 128], size: 64}
  - distillation
  - topnet: {points: 1024, widths: [96, 48]}
losses:
  chamfer: {weight: 10}
  wgan: {weight: 0.02, points: 768, exact: 25}
  symmetry: {weight: 0.002}
  corners: {weight: 0.5}
radius: auto
voxel: 0.125
train: {steps: 2500, batch: 3, points: 768, learning_rate: 0.003, validate_every: 500}
