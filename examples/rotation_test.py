"""The paper's rotation test: python examples/rotation_test.py MODEL [MODEL ...]

Rotates a simulated scan about a random axis, and prints how far each model's codes move, relative to the distance
between the codes of different patches. An equivariant code is first rotated back by the true rotation.
"""

import sys

import numpy as np
import torch
from scipy.spatial.transform import Rotation

import desc3d
from desc3d.datasets import open_dataset
from desc3d.geometry import Cloud, Patches, Scan, pick_radius
from desc3d.harmonics import SO3Transform, rotate_spectrum
from desc3d.interfaces import Batch

ANGLES = range(0, 181, 30)


@torch.no_grad()
def codes(model, points, rotation):
    rotated = points @ rotation.T
    radius = pick_radius([Cloud(points)]) if model.spec.radius == "auto" else model.spec.radius
    scan = Scan(rotated, radius, model.spec.voxel)
    batch = Batch([Patches(scan, scan.to_local(rotated[::100]).astype(np.float32))], model.device)
    code, port = model(batch, ["code"])["code"], model.plan.flow.port("code")
    if port.turns:
        spectrum = SO3Transform(port.bandwidth).analyse(code.flatten(0, 1))
        code = rotate_spectrum(spectrum, torch.tensor(rotation).float().expand(len(code), 3, 3), port.bandwidth)
    return code.flatten(1)


scan = open_dataset(None)[19].cloud(0).points
axis = Rotation.from_quat(np.random.default_rng(0).normal(size=4)).apply([0, 0, 1])
print(*(f"{angle:>5}" for angle in ANGLES), " degrees")
for name in sys.argv[1:]:
    model = desc3d.compose(name).eval()
    views = [codes(model, scan, Rotation.from_rotvec(angle * axis, degrees=True).as_matrix()) for angle in ANGLES]
    apart = torch.pdist(views[0]).mean()
    print(*(f"{(view - views[0]).norm(dim=1).mean() / apart:5.2f}" for view in views), "", name)
