"""Trains UKPGAN on simulated chairs, and draws its saliency and reconstruction on others:

python examples/saliency_picture.py examples/ukpgan/base.yaml chairs.safetensors chairs.png
"""

import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import desc3d
from desc3d.geometry import Patches, Scan, pick_radius
from desc3d.interfaces import Batch

COLUMNS = 5

spec, model_file, picture = sys.argv[1:]
shapes = desc3d.registry.get("dataset", "shapes")
chairs = shapes(shapes.Config(kinds=["chair"]))
if not Path(model_file).exists():
    desc3d.train(spec, model_file, chairs, steps=2500, progress=True)
model = desc3d.compose(model_file)
figure, saliencies = Figure(figsize=(2.4 * (COLUMNS + 1), 4.8), layout="constrained"), []
grid = figure.add_gridspec(2, COLUMNS + 1)


def draw(place, points, title, **style):
    axes = figure.add_subplot(place, projection="3d")
    axes.scatter(points[:, 0], -points[:, 2], points[:, 1], s=4, linewidths=0, **style)
    axes.set(xlim=(-0.4, 0.4), ylim=(-0.4, 0.4), zlim=(-0.4, 0.4), title=title)
    axes.set_box_aspect((1, 1, 1), zoom=1.5)
    axes.set_axis_off()


for column, index in enumerate(range(9, 10 * COLUMNS, 10)):  # training holds out every tenth
    cloud = chairs[index].cloud(0)
    scan = Scan(cloud, pick_radius([cloud]) if model.spec.radius == "auto" else model.spec.radius, model.spec.voxel)
    with torch.no_grad():
        batch = Batch([Patches(scan, scan.to_local(cloud.points).astype(np.float32))], model.device)
        model(batch, ["scores", "decoded", "target"])
    saliencies.append(saliency := batch["scores"][:, 0].sigmoid().numpy())
    draw(grid[0, column], batch["target"][0], f"{np.mean(saliency > 0.5):.0%} salient", c=saliency, cmap="coolwarm")
    draw(grid[1, column], batch["decoded"][0], "rebuilt", color="dimgray")

pooled = np.concatenate(saliencies)
axes = figure.add_subplot(grid[:, -1])
axes.hist(pooled, 20, (0, 1), weights=np.full(len(pooled), 1 / len(pooled)), color="dimgray")
axes.set(title=f"{np.mean(pooled > 0.5):.0%} salient; the prior: 17%", xlabel="saliency", ylabel="share of points")
figure.savefig(picture, dpi=80)
