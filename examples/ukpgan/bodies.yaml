# For shapes that deform: the paper's losses, with an encoder that needs only a normal. SDV's frame flips too easily.
stages:
  - axis
  - cylinder: {reaches: [0.55, 1.1], azimuths: 8, rings: 4, heights: 6}
  - circular: {width: 24, dilations: [1], size: 32}
  - maxmean
  - saliency: {widths: [128, 64], size: 32}
  - distillation
  - topnet: {points: 1024, widths: [128, 64]}
losses:
  chamfer: {weight: 10}
  wgan: {weight: 0.02, points: 1024}
radius: 0.26
voxel: 0.1
train: {steps: 800, batch: 2, points: 1024, learning_rate: 0.002, validate_every: 400}
