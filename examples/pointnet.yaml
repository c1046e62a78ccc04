# The paper's first ablation: PointNet in place of the spherical CNN. Its code is not equivariant.
# The paper's size is points: 1024 and widths: [64, 128, 512].
stages:
  - none
  - points: {points: 128}
  - pointnet: {widths: [32, 64, 128]}
  - folding
losses: {chamfer: {weight: 1}}
