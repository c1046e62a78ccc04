# An encoder like that of the preset `equivariant`, trained as the paper trains: on the chamfer loss alone, with no labels.
stages:
  - spherical: {bandwidth: 12, shells: 8}
  - s2cnn: {layers: 3, channels: 16, bandwidth: 5, oversampling: 1, code_channels: 1, code_bandwidth: 5, unit: true}
  - flare: {normal_radius: 0.4, rim: 0.7}
  - whitening
  - folding
losses: {chamfer: {weight: 1}}
radius: 0.6
train: {steps: 4000, batch: 32, optimiser: muon, learning_rate: 0.01, weight_decay: 0.1}
