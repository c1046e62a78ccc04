# A compact UKPGAN for one category, with the paper's losses alone. The ablations change one thing each.
stages:
  - sdv-frame
  - sdv: {side: 8}
  - conv3d: {widths: [8], size: 128, unit: false}
  - saliency: {widths: [128, 64], size: 32}
  - distillation
  - topnet: {points: 1024, widths: [128, 64]}
losses:
  chamfer: {weight: 10}
  wgan: {weight: 0.02, points: 1024}
  symmetry: {weight: 0.002}
radius: 0.26
voxel: 0.17
train: {steps: 1200, batch: 2, points: 1024, learning_rate: 0.002, validate_every: 400}
