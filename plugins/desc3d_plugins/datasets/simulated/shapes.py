"""Complete procedural objects: y is up, the mirror plane is x = 0, and the bounding box has a diagonal of 1."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from desc3d.geometry import Cloud, Points, make_pose, random_rotation
from desc3d.interfaces import Dataset, Scene
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids, about

Kind = Literal["chair", "table", "aircraft", "lamp", "vehicle", "creature", "assembly"]
_MIRROR = make_pose(np.diag([-1.0, 1, 1]))


class Shapes(Dataset):
    """Each scene is one object, sampled evenly over its whole surface."""

    generated = thread_safe = True

    class Config(Dataset.Config):
        shapes: int = Field(100_000, ge=1)
        kinds: tuple[Kind, ...] = Field(get_args(Kind), min_length=1, description="taken in turn")
        points: int = Field(2048, ge=32, le=2**20)
        seed: int = Field(0, ge=0)

    config: Config

    def __len__(self) -> int:
        return self.config.shapes

    def __getitem__(self, index: int) -> Scene:
        index = range(len(self))[index]
        rng = np.random.default_rng([self.config.seed, index])
        maker = _Maker(rng)
        kind = self.config.kinds[index % len(self.config.kinds)]
        getattr(maker, kind)()
        points = maker.solids.sample(self.config.points, rng)
        low, high = points.min(0), points.max(0)
        points = (points - (low + high) / 2 * [0, 1, 1]) / np.linalg.norm(high - low)
        name = f"{kind} {index}"
        return Scene(name, {0: Cloud(points, name)})


class _Maker:
    """Builds one half of an object; each part gets its mirror image."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.draw, self.solids = rng, rng.uniform, Solids()

    def part(self, kind: int, centre: ArrayLike, size: ArrayLike, turn: Points | None = None) -> None:
        on_the_plane = np.asarray(centre)[0] == 0
        for pose in [np.eye(4)] if on_the_plane else [np.eye(4), _MIRROR]:
            self.solids.add(kind, pose, centre, size, turn)

    def rod(self, start: ArrayLike, end: ArrayLike, thickness: float, kind: int = CYLINDER) -> None:
        along = np.subtract(end, start, dtype=np.float64)
        length = float(np.linalg.norm(along))
        turn = about(1, np.arctan2(along[0], along[2])) @ about(0, -np.arcsin(along[1] / length))
        self.part(kind, np.add(start, along / 2), (thickness, thickness, length), turn)

    def slab(self, y: float, width: float, depth: float, thickness: float) -> None:
        self.part(CYLINDER if self.draw() < 0.25 else BOX, (0, y, 0), (width, depth, thickness), about(0, np.pi / 2))

    def legs(self, width: float, depth: float, height: float) -> None:
        thickness, splay, style = self.draw(0.02, 0.07), self.draw(1, 1.25), self.draw()
        if style < 0.2:
            self.rod((0, 0.05, 0), (0, height, 0), 1.5 * thickness)
            for angle in (0, 0.4 * np.pi, 0.8 * np.pi):
                self.rod((0, 0.08, 0), 0.55 * depth * np.array([np.sin(angle), 0, np.cos(angle)]), thickness)
        elif style < 0.35:
            self.part(BOX, (0.45 * width, height / 2, 0), (thickness, height, 0.9 * depth))
        else:
            x, kind = 0.42 * width, int(self.rng.choice([BOX, CYLINDER]))
            for z in (-0.42 * depth, 0.42 * depth):
                self.rod((splay * x, 0, splay * z), (x, height, z), thickness, kind)
            if style > 0.75:
                self.rod((x, height / 3, -0.45 * depth), (x, height / 3, 0.45 * depth), 0.7 * thickness, kind)

    def chair(self) -> None:
        width, depth, seat, back, padding = self.draw([0.4, 0.4, 0.25, 0.3, 0.03], [0.8, 0.6, 0.55, 0.7, 0.14])
        self.slab(seat, width, depth, padding)
        self.legs(width, depth, seat)
        lean, solid = self.draw(0, 0.15), self.draw() < 0.6
        if solid:
            self.part(BOX, (0, seat + back / 2, depth / 2 + lean / 2), (width, back, padding), about(0, lean / back))
        else:
            self.part(BOX, (0, seat + 0.9 * back, depth / 2 + 0.9 * lean), (width, 0.2 * back, 0.03))
            for x in np.linspace(0.46, 0, self.rng.integers(1, 4)) * width:
                self.rod((x, seat, depth / 2), (x, seat + back, depth / 2 + lean), 0.035)
        if self.draw() < 0.45:
            self.rod((width / 2, seat + 0.22, depth / 2), (width / 2, seat + 0.22, -0.45 * depth), 0.05, BOX)
            self.rod((width / 2, seat, -0.4 * depth), (width / 2, seat + 0.22, -0.4 * depth), 0.035)

    def table(self) -> None:
        width, depth, height = self.draw([0.5, 0.45, 0.35], [1.8, 1.0, 0.9])
        self.slab(height, width, depth, self.draw(0.02, 0.12))
        self.legs(width, depth, height)
        if self.draw() < 0.3:
            self.slab(self.draw(0.2, 0.7) * height, 0.85 * width, 0.85 * depth, 0.03)

    def aircraft(self) -> None:
        girth, span, chord, sweep, root = self.draw([0.08, 0.25, 0.1, 0, -0.15], [0.15, 0.6, 0.25, 0.8, 0.1])
        self.part(ELLIPSOID, (0, 0, 0), (girth, girth, 1))
        swept = np.array([[1, 0, 0], [self.draw(0, 0.12), 1, 0], [sweep, 0, 1]])
        for length, breadth, z in ((span, chord, root), (0.35 * span, 0.6 * chord, 0.38)):
            self.part(BOX, swept @ [length / 2, 0, z], (length, 0.012, breadth), swept)
        fin = self.draw(0.1, 0.2)
        self.part(BOX, (0, fin / 2, 0.42), (0.012, fin, 0.1), np.array([[1, 0, 0], [0, 1, 0], [0, 0.5, 1]]))
        for x in np.arange(1, self.rng.integers(1, 4)) * span / 3:
            self.part(CYLINDER, swept @ [x, -0.03, root - chord / 2], (0.045, 0.045, 0.11))

    def lamp(self) -> None:
        base, height, shade, reach = self.draw([0.2, 0.4, 0.15, 0], [0.45, 1.3, 0.5, 0.4])
        self.slab(0, base, base, self.draw(0.02, 0.1))
        self.rod((0, 0, 0), (0, height, 0), self.draw(0.02, 0.08))
        self.rod((0, height, 0), (0, height + 0.1, reach), 0.025)
        self.part(int(self.rng.integers(3)), (0, height + 0.1, reach), (shade, shade, 0.7 * shade), about(0, np.pi / 2))

    def vehicle(self) -> None:
        width, height, cabin, wheel = self.draw([0.35, 0.12, 0.3, 0.13], [0.5, 0.25, 0.7, 0.22])
        self.part(BOX, (0, height / 2, 0), (width, height, 1))
        self.part(
            int(self.rng.choice([BOX, ELLIPSOID])), (0, height, self.draw(-0.15, 0.15)), (0.9 * width, 0.3, cabin)
        )
        for z in (-0.32, 0.32):
            self.part(CYLINDER, (width / 2, 0, z), (wheel, wheel, 0.07), about(1, np.pi / 2))

    def creature(self) -> None:
        body = self.draw([0.2, 0.2, 0.3], [0.45, 0.6, 1.0])
        self.part(ELLIPSOID, (0, 0, 0), body)
        head = body / 2 * [0, 1, -1] + self.draw(0, 0.15, 3) * [0, 1, -1]
        self.rod((0, 0, 0), head, 0.09)
        self.part(ELLIPSOID, head, self.draw(0.12, 0.26, 3))
        for z in (-0.3, 0.3):
            joint = body * [0.25, -0.1, z]
            for _ in range(2):
                end = joint + self.draw([0, -0.35, -0.15], [0.2, -0.1, 0.15])
                self.rod(joint, end, self.draw(0.05, 0.1))
                joint = end

    def assembly(self) -> None:
        centre, size = np.zeros(3), self.draw(0.2, 0.8, 3)
        self.part(int(self.rng.integers(3)), centre, size)
        for _ in range(self.rng.integers(1, 5)):
            centre, size = self.draw(-0.5, 0.5, 3) * size + centre / 2, np.exp(self.draw(-3.2, -0.4, 3))
            self.part(int(self.rng.integers(3)), centre, size, random_rotation(self.rng) if self.draw() < 0.4 else None)
