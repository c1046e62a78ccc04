# The encoder and radius of the preset `equivariant`, trained as the paper trains: on the chamfer loss alone.
stages:
  - spherical: {bandwidth: 12, shells: 8}
  - s2cnn: {layers: 3, channels: 16, bandwidth: 5, oversampling: 1, code_channels: 2, code_bandwidth: 5}
  - flare
  - folding
losses: {chamfer: {weight: 1}}
radius: 0.5
train: {steps: 5000, batch: 32}
