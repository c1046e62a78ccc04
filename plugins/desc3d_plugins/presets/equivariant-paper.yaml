# Spezialetti, Salti and Di Stefano, ICCV 2019, at the paper's sizes.
stages:
  - spherical: {bandwidth: 24, shells: 4, rule: density}
  - s2cnn: {layers: 3, channels: 40, bandwidth: 24, code_channels: 1, code_bandwidth: 4}
  - flare: {output: grid}
  - folding: {points: 1024, widths: [514, 257, 128]}
losses: {chamfer: {weight: 1}}
radius: 0.3
train:
  # The paper trains for 14 epochs of a size that it does not give. By this step the rate is under 1e-5.
  steps: 56000
  batch: 32
  learning_rate: 0.001
  schedule: steps
  decay: 0.7
  decay_every: 4000
  validate_every: 1000
