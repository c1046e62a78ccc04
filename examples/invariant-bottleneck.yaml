# The paper's second ablation: the maximum over rotations leaves no pose in the code, so the decoder cannot
# rebuild an unrotated patch.
stages:
  - none
  - spherical
  - s2cnn: {code_channels: null}
  - max
  - embedding: {size: 512, unit: false}
  - folding
losses: {chamfer: {weight: 1}}
