"""Procedural streets, woods and towns, in metres, with z up. A street runs along x."""

import numpy as np

from desc3d.geometry import Points, random_rotation
from desc3d_plugins.datasets.simulated.depth_camera import Waves
from desc3d_plugins.datasets.simulated.rooms import at
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, ELLIPSOID, Solids, about

STREET_LENGTH = 150
_WORLD = np.eye(4)


class Outdoors:
    """Flat ground, to which `street`, `wood`, `forest` or `town` adds its solids."""

    def __init__(self, rng: np.random.Generator, ground: bool = True) -> None:
        self.rng, self.draw, self.solids = rng, rng.uniform, Solids()
        self.add = self.solids.add
        if ground:
            self.add(BOX, _WORLD, (0, 0, -0.5), (400, 400, 1), soft=self.draw(0, 1.5))

    def street(self) -> Solids:
        half_width, green = self.draw(4, 10), self.draw(0.1, 1)
        for heading in 0, np.pi:
            kerb = at(0, 0, 0, heading) @ at(0, half_width)
            self.add(BOX, kerb, (0, 1.5, 0), (STREET_LENGTH, 3, self.draw(0.1, 0.4)))
            for x in self._along(9, 28):
                self._house(kerb @ at(x, self.draw(2, 10), 0, self.rng.normal(0, 0.15)))
            for x in self._along(5, self.draw(7, 30)):
                self._car(kerb @ at(x, self.draw(-1.3, 1), 0, self.rng.normal(0, 0.05) + (self.draw() < 0.15) * 1.5))
            for x in self._along(3, 10 / green):
                self._tree(kerb @ at(x, self.draw(0.5, 16)))
            for x in self._along(3, 16):
                piece = (self._post, self._fence, self._fence, self._bush)[self.rng.integers(4)]
                piece(kerb @ at(x, self.draw(0.5, 4)))
        return self.solids

    def wood(self) -> Solids:
        """Trees and bushes, with a few things built among them."""
        pieces = (
            *(self._tree,) * 5,
            *(self._bush,) * 3,
            self._rock,
            self._rock,
            self._post,
            self._fence,
            self._shelter,
        )
        for _ in range(self.rng.integers(25, 70)):
            x, y = self.rng.normal(0, 11, 2)
            pieces[self.rng.integers(len(pieces))](at(x, y, 0, self.draw(0, 2 * np.pi)))
        return self.solids

    def forest(self, side: float) -> Solids:
        """A square of this side about the origin: stands of conifers or broadleaves, with clearings."""
        gap, tallest, conifers, porous = self.draw([2.5, 10, -0.3, 0.5], [7, 30, 1.5, 12])
        stands, cover = Waves(self.rng, 15, 120), self.draw(-0.2, 2)
        places = np.c_[self.draw(-side / 2, side / 2, (int((side / gap) ** 2), 2)), np.zeros(int((side / gap) ** 2))]
        for (x, y, _), (density, age, _) in zip(places, stands(places), strict=True):
            if density < cover:
                height = tallest * np.clip(0.7 + 0.2 * age + self.rng.normal(0, 0.17), 0.1, 1.2)
                self._crown(x, y, height, gap * self.draw(0.6, 1.5), self.draw() < conifers, porous)
        return self.solids

    def town(self, side: float) -> Solids:
        """A square of this side about the origin, of parallel streets."""
        block = self.draw(45, 80)
        for y in np.arange(-side / 2, side / 2, block):
            for x in np.arange(-side / 2, side / 2, STREET_LENGTH) + STREET_LENGTH / 2:
                self.solids.include(Outdoors(self.rng, ground=False).street(), at(x, y, 0, self.rng.normal(0, 0.1)))
        return self.solids

    def _crown(self, x: float, y: float, height: float, width: float, conifer: bool, porous: float) -> None:
        """As it looks from the air: a cone of three tiers, or two lobes."""
        tiers = ((0.28, 1.1), (0.52, 0.75), (0.75, 0.4)) if conifer else ((0.5, 1.2), (0.75, 0.8))
        for level, share in tiers:
            centre = *self.rng.normal((x, y), 0.03 * width if conifer else 0.2 * width), level * height
            self.add(ELLIPSOID, _WORLD, centre, (share * width, share * width, 0.55 * height), porous=porous)

    def _along(self, least: float, most: float) -> Points:
        positions = np.cumsum(self.draw(least, most, int(STREET_LENGTH / least))) - STREET_LENGTH / 2
        return np.asarray(positions[positions < STREET_LENGTH / 2])

    def _house(self, pose: Points) -> None:
        width, depth, height = self.draw([7, 7, 3], [22, 14, 14])
        self.add(BOX, pose, (0, depth / 2, height / 2), (width, depth, height))
        if self.draw() < 0.6:
            self.add(BOX, pose, (0, depth / 2, height), (width + 0.5, 0.72 * depth, 0.72 * depth), about(0, np.pi / 4))
        for _ in range(self.rng.integers(1, 6)):  # porches, balconies, bays and garages
            centre = self.draw(-0.55, 0.55) * width, 0.2, self.draw(0, 0.7) * height
            self.add(BOX, pose, centre, self.draw([0.8, 0.6, 0.8], [5, 4, 4]))

    def _car(self, pose: Points) -> None:
        length, width, height = self.draw([3.6, 1.6, 1.35], [5.2, 2, 2.1])
        self.add(BOX, pose, (0, 0, 0.55), (length, width, 0.65), soft=1.5)
        cabin = self.draw(0.55, 0.9) * length, 2 * (height - 0.7), 0.9 * width
        self.add(CYLINDER, pose, (self.draw(-0.4, 0.4), 0, 0.7), cabin, about(0, np.pi / 2), soft=1.5)
        for x in -0.3, 0.3:
            self.add(CYLINDER, pose, (x * length, 0, 0.3), (0.62, 0.62, width), about(0, np.pi / 2))

    def _tree(self, pose: Points) -> None:
        height, trunk, crown, porous = self.draw([3, 0.12, 1.5, 0.15], [11, 0.6, 6, 1.5])
        lean = about(0, self.rng.normal(0, 0.07))
        self.add(CYLINDER, pose, (0, 0, height / 3), (trunk, trunk, height), lean, soft=1.0)
        for _ in range(self.rng.integers(3, 8)):
            turn, length = (
                about(2, self.draw(0, 2 * np.pi)) @ about(0, self.draw(0.3, 1.4)),
                self.draw(0.3, 0.9) * crown,
            )
            fork, along = lean @ [0, 0, self.draw(0.35, 0.8) * height], turn[:, 2] * length
            self.add(CYLINDER, pose, fork + along / 2, (0.4 * trunk, 0.4 * trunk, length), turn, soft=1.0)
            self.add(ELLIPSOID, pose, fork + along, self.draw(0.3, 0.8, 3) * crown, turn, soft=4.0, porous=porous)

    def _bush(self, pose: Points) -> None:
        for _ in range(self.rng.integers(1, 5)):
            size = self.draw(0.7, 3, 3)
            self.add(
                ELLIPSOID,
                pose,
                (*self.rng.normal(0, 0.8, 2), 0.3 * size[2]),
                size,
                soft=4.0,
                porous=self.draw(0.05, 0.3),
            )

    def _rock(self, pose: Points) -> None:
        kind = int(self.rng.choice([BOX, ELLIPSOID]))
        self.add(kind, pose, (0, 0, 0), self.draw(0.4, 2.5, 3), random_rotation(self.rng), soft=3.0)

    def _post(self, pose: Points) -> None:
        height, thickness = self.draw([1, 0.07], [7, 0.3])
        self.add(CYLINDER, pose, (0, 0, height / 2), (thickness, thickness, height))
        self.add(BOX, pose, (0, 0, height), self.draw([0.05, 0.2, 0.1], [0.4, 1.2, 0.9]))

    def _fence(self, pose: Points) -> None:
        """Or a wall, or a hedge."""
        size, leafy = self.draw([2, 0.15, 0.5], [14, 1, 2.4]), float(self.draw() < 0.5)
        turn = about(2, (self.draw() < 0.3) * np.pi / 2)
        self.add(BOX, pose, turn @ [size[0] / 2, 0, size[2] / 2], size, turn, soft=3 * leafy, porous=0.15 * leafy)

    def _shelter(self, pose: Points) -> None:
        """Or, if it is low, a bench."""
        width, depth, height = self.draw([1.5, 0.6, 0.45], [2.2, 1.6, 0.9]) * self.rng.choice([1, 3.5])
        self.add(BOX, pose, (0, 0, height), (width, depth, 0.08 * height), about(0, self.rng.normal(0, 0.15)))
        for x, y in (-0.45, -0.45), (-0.45, 0.45), (0.45, -0.45), (0.45, 0.45):
            self.add(BOX, pose, (x * width, y * depth, height / 2), (0.08 * height, 0.08 * height, height))
