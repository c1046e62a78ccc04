# The preset `multiview-0.1` on a short schedule. Each other spec here changes one thing.
stages:
  - normal: {reach: 0.6}
  - renders: {cameras: 3, side: 20, start: above, up: normal, depth: 1.3, point_radius: 0.12}
  - l2net: {widths: [32, 32, 64, 64], norm: batch}
  - softview
  - embedding: {size: 128}
losses: {contrastive: {precision: 2.5}}
radius: 0.38
voxel: 0.09
precision: bfloat16
train: {steps: 300, batch: 64, crop: 0.5, learning_rate: 0.003, validate_every: 300}
