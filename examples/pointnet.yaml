# The paper's first ablation: PointNet in place of the spherical CNN. Its code does not turn with the patch.
# The paper's size is points: 1024 and widths: [64, 128, 512].
stages:
  - none
  - points: {points: 128}
  - pointnet: {widths: [32, 64, 128]}
  - folding
losses: {chamfer: {weight: 1}}
