"""Procedural rooms, in metres, with z up. A piece of furniture stands at its pose, with its back to -y."""

from itertools import product

import numpy as np

from desc3d.geometry import Points, make_pose, random_rotation
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids, about


def at(x: float, y: float, z: float = 0.0, heading: float = 0.0) -> Points:
    return make_pose(about(2, heading), np.array([x, y, z]))


class Room:
    """`solids` fills a room of `size`, whose floor is centred on the origin. `sights` are worth a look."""

    def __init__(self, rng: np.random.Generator, larger: float = 1.0) -> None:
        self.rng = rng
        self.draw = rng.uniform
        self.solids = Solids()
        self.add = self.solids.add
        self.size = self.draw([3, 3, 2.4], [6.5, 6.5, 3.1]) * [larger, larger, larger**0.3]
        self.sights: list[Points] = []
        width, depth, height = self.size
        for z in (-0.05, height + 0.05):
            self.add(BOX, np.eye(4), (0, 0, z), (width, depth, 0.1))
        for side in range(4):
            length, across = (width, depth) if side % 2 == 0 else (depth, width)
            self._wall(at(0, 0, 0, side * np.pi / 2) @ at(0, -across / 2), length)
        for _ in range(round(rng.integers(1, 5) * larger**2)):
            x, y = self.draw(-0.3, 0.3, 2) * self.size[:2]
            piece = (self._table, self._table, self._chair, self._sofa, self._heap, self._lamp)[rng.integers(6)]
            pose = at(x, y, 0, self.draw(0, 2 * np.pi))
            piece(pose)
            self.sights.append(pose[:3, 3])

    def _wall(self, pose: Points, length: float) -> None:
        height = self.size[2]
        self.add(BOX, pose, (0, -0.05, height / 2), (length, 0.1, height))
        for _ in range(self.rng.integers(1, 5)):  # pictures, doors, radiators, beams and hanging cupboards
            size = self.draw(0.2, 1.3), 2 * float(self.rng.choice([0.02, 0.04, 0.1, 0.33])), self.draw(0.1, 1.2)
            self.add(BOX, pose, (self.draw(-0.5, 0.5) * length, 0, self.draw(0.4, 2.3)), size)
        pieces = (
            *(self._table, self._cabinet, self._shelves) * 2,
            *(
                self._sofa,
                self._bed,
                self._chair,
                self._heap,
                self._lamp,
                self._curtain,
                self._pillar,
                self._stairs,
            ),
        )
        x = -length / 2 + self.draw(0.2, 0.9)
        while x < length / 2:
            place = pose @ at(x, self.draw(0, 0.12), 0, self.rng.normal(0, 0.05))
            pieces[self.rng.integers(len(pieces))](place)
            self.sights.append((place @ [0, 0.4, 0, 1])[:3])
            x += self.draw(0.8, 2)

    def _clutter(self, pose: Points, width: float, depth: float, count: int, tallest: float = 0.45) -> None:
        """Things that stand or lie on a surface, which is centred on `pose`."""
        for _ in range(count):
            size = np.minimum(np.exp(self.draw(np.log(0.05), np.log(0.45), 3)), [1, 1, tallest])
            x, y = self.draw(-0.45, 0.45, 2) * [width, depth]
            kind = int(self.rng.choice([BOX, BOX, ELLIPSOID, CYLINDER]))
            turn = random_rotation(self.rng) if self.draw() < 0.2 else about(2, self.draw(0, np.pi))
            self.add(
                kind,
                pose,
                (x, y, size[2] / 2),
                size,
                turn,
                soft=float(kind == ELLIPSOID or self.draw() < 0.2),
            )

    def _legs(self, pose: Points, width: float, depth: float, height: float) -> None:
        thickness, style = self.draw(0.025, 0.07), self.draw()
        if style < 0.2:
            self.add(CYLINDER, pose, (0, 0, height / 2), (0.08, 0.08, height))
            self.add(CYLINDER, pose, (0, 0, 0.04), (0.5, 0.5, 0.05))
        elif style < 0.4:
            for x in (-0.48, 0.48):
                self.add(BOX, pose, (x * width, 0, height / 2), (thickness, depth, height))
        else:
            for x, y in product((-0.44, 0.44), repeat=2):
                self.add(BOX, pose, (x * width, y * depth, height / 2), (thickness, thickness, height))

    def _table(self, pose: Points) -> None:
        width, depth, height = self.draw([0.5, 0.45, 0.45], [1.9, 1.0, 0.95])
        pose = pose @ at(0, depth / 2)
        top = CYLINDER if self.draw() < 0.2 else BOX
        self.add(top, pose, (0, 0, height), (width, depth, self.draw(0.025, 0.08)))
        self._legs(pose, width, depth, height)
        self._clutter(pose @ at(0, 0, height), width, depth, int(self.rng.integers(8)))
        if self.draw() < 0.3:  # a screen
            screen = pose @ at(self.draw(-0.3, 0.3) * width, -0.2 * depth, height, self.rng.normal(0, 0.3))
            self.add(BOX, screen, (0, 0, 0.3), self.draw([0.35, 0.03, 0.25], [0.8, 0.08, 0.45]))
            self.add(BOX, screen, (0, -0.04, 0.1), (0.08, 0.05, 0.2))
        for _ in range(self.rng.integers(3)):
            self._chair(pose @ at(self.draw(-0.5, 0.5) * width, depth / 2 + 0.45, 0, self.rng.normal(np.pi, 0.5)))

    def _chair(self, pose: Points) -> None:
        width, height, back, padding = self.draw([0.38, 0.4, 0.25, 0.03], [0.6, 0.52, 0.6, 0.12])
        pose, soft = pose @ at(0, width / 2), self.draw(0, 0.6)
        self.add(int(self.rng.choice([BOX, CYLINDER])), pose, (0, 0, height), (width, width, padding), soft=soft)
        self._legs(pose, width, width, height)
        centre = (0, -width / 2, height + back / 2 + self.draw(0, 0.15))
        kind = int(self.rng.choice([BOX, BOX, ELLIPSOID]))
        self.add(kind, pose, centre, (width, padding, back), about(0, self.draw(0, 0.3)), soft)
        if self.draw() < 0.4:
            for x in (-0.5, 0.5):
                self.add(BOX, pose, (x * width, 0, height + 0.2), (0.05, 0.8 * width, 0.04))

    def _cabinet(self, pose: Points) -> None:
        width, depth, height = self.draw([0.4, 0.35, 0.45], [1.8, 0.65, self.rng.choice([1.0, 1.0, 2.1])])
        pose = pose @ at(0, depth / 2)
        self.add(BOX, pose, (0, 0, height / 2 + 0.04), (width, depth, height - 0.08))
        self.add(BOX, pose, (0, 0, height), (width + 0.04, depth + self.draw(0, 0.1), 0.04))
        for _ in range(self.rng.integers(5)):  # handles and drawers
            centre = self.draw(-0.3, 0.3) * width, depth / 2, self.draw(0.2, 0.9) * height
            self.add(BOX, pose, centre, self.draw([0.05, 0.02, 0.02], [0.4, 0.09, 0.2]))
        self._clutter(pose @ at(0, 0, height), width, depth, int(self.rng.integers(7)))

    def _shelves(self, pose: Points) -> None:
        width, depth, height, gap = self.draw([0.6, 0.25, 0.9, 0.28], [1.6, 0.45, 2.1, 0.5])
        pose = pose @ at(0, depth / 2)
        for x in (-0.5, 0.5):
            self.add(BOX, pose, (x * width, 0, height / 2), (0.03, depth, height))
        for z in np.arange(height, 0, -gap):
            self.add(BOX, pose, (0, 0, z), (width, depth, 0.03))
            self._clutter(pose @ at(0, 0, z), width, depth / 2, int(self.rng.integers(5)), 0.85 * gap)

    def _sofa(self, pose: Points) -> None:
        width, depth, seat, back, arm = self.draw([0.7, 0.7, 0.35, 0.7, 0.1], [2.2, 1.0, 0.5, 1.0, 0.28])
        pose, soft = pose @ at(0, depth / 2), self.draw(0.3, 1)
        self.add(BOX, pose, (0, 0, seat / 2), (width, depth, seat), soft=soft)
        self.add(BOX, pose, (0, 0.12 - depth / 2, back / 2), (width, 0.25, back), about(0, 0.15), soft)
        kind = int(self.rng.choice([BOX, CYLINDER]))
        for x in (-0.5, 0.5):
            self.add(kind, pose, (x * width, 0, seat), (arm, 0.45, depth), about(0, np.pi / 2), soft)
        self._cushions(pose @ at(0, -0.15 * depth, seat + 0.12), width)

    def _bed(self, pose: Points) -> None:
        width, height = self.draw([0.9, 0.4], [1.9, 0.7])
        self.add(BOX, pose, (0, 1, height / 2), (width, 2, height), soft=self.draw(0.5, 1.3))
        self.add(BOX, pose, (0, 0.03, 0.55), (width + 0.1, 0.07, self.draw(0.8, 1.5)))
        self._cushions(pose @ at(0, 0.3, height + 0.08), width)

    def _cushions(self, pose: Points, width: float) -> None:
        for _ in range(self.rng.integers(5)):
            turn = about(2, self.rng.normal(0, 0.3)) @ about(0, -self.draw(0, 1.3))
            size = self.draw([0.4, 0.35, 0.14], [0.75, 0.55, 0.25])
            self.add(ELLIPSOID, pose, (self.draw(-0.4, 0.4) * width, 0, 0), size, turn, soft=1.0)

    def _heap(self, pose: Points) -> None:
        """Boxes, bins, bags and plants."""
        for _ in range(self.rng.integers(2, 7)):
            size, kind = self.draw(0.15, 0.65, 3), int(self.rng.integers(3))
            centre = (
                self.rng.normal(0, 0.25),
                self.draw(0.15, 0.6),
                size[2] / 2 + self.rng.choice([0, 0, 0.35]),
            )
            self.add(kind, pose, centre, size, about(2, self.draw(0, np.pi)), soft=2.0 * (kind == ELLIPSOID))

    def _lamp(self, pose: Points) -> None:
        height, shade = self.draw([0.9, 0.2], [1.8, 0.5])
        self.add(CYLINDER, pose, (0, 0.3, height / 2), (0.05, 0.05, height))
        self.add(int(self.rng.choice([CYLINDER, ELLIPSOID])), pose, (0, 0.3, height), (shade, shade, 0.3))

    def _curtain(self, pose: Points) -> None:
        fold, bottom = self.draw([0.09, 0.05], [0.2, 1.0])
        for x in np.cumsum(self.draw(0.6, 1.2, self.rng.integers(4, 14))) * fold:
            size = fold, self.draw(0.08, 0.2), 2.4 - bottom
            self.add(CYLINDER, pose, (x - 0.6, 0.05, 1.2 + bottom / 2), size, soft=0.7)

    def _pillar(self, pose: Points) -> None:
        size = *self.draw([0.15, 0.2], [0.9, 1.6]), self.size[2]
        self.add(BOX if self.draw() < 0.8 else CYLINDER, pose, (0, 0.1, self.size[2] / 2), size)

    def _stairs(self, pose: Points) -> None:
        rise, run, width = self.draw([0.16, 0.24, 0.7], [0.21, 0.3, 1.1])
        for step in range(1, self.rng.integers(3, 9)):
            self.add(BOX, pose, (step * run - 0.8, width / 2, step * rise / 2), (run, width, step * rise))
