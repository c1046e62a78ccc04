# To ship weights: train this with `desc compose NAME --train`, put the model file beside it, and name it in
# registry.toml as the preset's `weights`.
stages:
  - points: {points: 64}
  - pointnet: {widths: [32, 64]}
  - embedding: {size: 32}
losses: {contrastive: {weight: 1}}
radius: auto
train: {steps: 2000, batch: 64}
