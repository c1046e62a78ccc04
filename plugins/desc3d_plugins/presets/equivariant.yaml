# The stages of Spezialetti, Salti and Di Stefano, ICCV 2019, sized for a CPU, with two added losses.
stages:
  - spherical: {bandwidth: 12, shells: 8}
  - s2cnn: {layers: 3, channels: 16, bandwidth: 5, oversampling: 1, code_channels: 2, code_bandwidth: 5, unit: true}
  - flare
  - folding: {points: 64, widths: [48, 48]}
losses:
  chamfer: {weight: 1}
  contrastive: {weight: 1, precision: 2.5}
  peak: {weight: 0.3}
radius: 0.5
train: {steps: 8000, batch: 96, learning_rate: 0.02, validate_every: 500}
