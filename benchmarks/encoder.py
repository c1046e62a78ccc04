"""The paper-sized encoder against the s2cnn library, in float32 on one thread: python benchmarks/encoder.py

The library is timed in the same run if `import s2cnn` works. Otherwise its times are a stated baseline, scaled
by this machine's matrix-product speed.
"""

from importlib.util import find_spec

import torch
from torch import nn

import desc3d
from timing import baseline_factor, finish, report, seconds

BATCH = 4
# Seconds a patch, forward and forward with backward.
BASELINE = 2.7, 7.9


def library_encoder():
    import s2cnn

    near, around = s2cnn.s2_near_identity_grid(), s2cnn.so3_near_identity_grid()
    layers = [s2cnn.S2Convolution(4, 40, 24, 24, near)]
    for channels, bandwidth in (40, 24), (40, 24), (1, 4):
        layers += [nn.BatchNorm3d(40), nn.ReLU(), s2cnn.SO3Convolution(40, channels, 24, bandwidth, around)]
    return nn.Sequential(*layers)


def per_patch(encoder, repeats):
    signal = torch.rand(BATCH, 4, 48, 48)
    with torch.no_grad():
        forward = seconds(lambda: encoder.eval()(signal), repeats)
    both = seconds(lambda: encoder.train()(signal).square().sum().backward(), repeats, warm_up=repeats > 1)
    return forward / BATCH, both / BATCH


torch.set_num_threads(1)
ours = per_patch(desc3d.compose("equivariant-paper").stages["s2cnn_0"], repeats=5)
if find_spec("s2cnn"):
    peer, theirs = "s2cnn", per_patch(library_encoder(), repeats=1)
else:
    factor = baseline_factor()
    peer, theirs = "s2cnn's stated baseline", [time * factor for time in BASELINE]
steps = {"forward": (ours[0], theirs[0]), "forward and backward": (ours[1], theirs[1])}
steps["backward alone"] = ours[1] - ours[0], theirs[1] - theirs[0]
for step, (own, other) in steps.items():
    report(f"{step}, ours", own, "s a patch")
    report(f"{step}, {peer}", other, "s a patch")
    report(f"{step}, speed-up", other / own, "x", at_least=20)
finish()
