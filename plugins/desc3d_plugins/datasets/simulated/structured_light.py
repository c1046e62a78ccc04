"""A depth camera close to objects that are about one unit wide, with the faults that matter at that scale."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates, maximum_filter, minimum_filter, minimum_filter1d, zoom

from desc3d.geometry import Indices, Points, move
from desc3d_plugins.datasets.simulated.depth_camera import Waves
from desc3d_plugins.datasets.simulated.solids import Solids


@dataclass(frozen=True)
class StructuredLight:
    """`pixel` is a pixel's width at the objects. `rough` is about 0 for an industrial scanner, and 1 for a Kinect."""

    pixel: float
    rough: float

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "StructuredLight":
        return cls(rng.uniform(0.016, 0.034), rng.uniform(0.05, 1.4))

    def frame(self, solids: Solids, camera: Points, width: float, rng: np.random.Generator) -> tuple[Points, Indices]:
        """(N, 3) points in the camera's frame, of a view of this `width` about the origin, and the solid of each."""
        distance, rough = float(np.linalg.norm(camera[:3, 3])), self.rough
        step, pixels = self.pixel / distance, 0.03 / self.pixel
        rays = np.arange(-width / 2 / distance, width / 2 / distance, step)
        depth, solid = solids.cast(camera, rays, rays)

        def blotches(size: float) -> Points:
            coarse = rng.standard_normal((int(len(rays) / (size * pixels)) + 2,) * 2)
            return np.asarray(1.4 * zoom(coarse, len(rays) / len(coarse), order=1))

        # Silhouettes are ragged, edges are rounded off, and noise comes in blotches and steps.
        ragged = np.indices(depth.shape) + 0.5 * rough * pixels * np.array([blotches(2.5), blotches(2.5)])
        depth, solid = (map_coordinates(each, ragged, order=0, mode="nearest") for each in (depth, solid))
        depth = np.minimum(depth, 4 * distance)
        # Objects come out thinner than they are, or fatter.
        bleeding = rng.choice([maximum_filter, maximum_filter, minimum_filter])
        bled = bleeding(depth, 1 + int(rng.uniform(0, 2.4) * min(rough, 1) * pixels))
        depth = np.where(abs(bled - depth) > 0.25, bled, depth)
        smooth = gaussian_filter(depth, rng.uniform(0.5, 1.7) * rough * pixels)
        depth = np.where(abs(smooth - depth) < rng.uniform(0.06, 0.25) * rough, smooth, depth)
        gradient = np.array(np.gradient(gaussian_filter(depth, 0.5), step)) / depth
        slope = np.hypot(*gradient)
        shadowed = depth > minimum_filter1d(depth, 1 + 2 * int(rng.uniform(0, 3) * pixels), origin=0) + 0.5
        dark = (rng.random(len(solids.kinds)) < 0.25)[solid] & (blotches(6) > rng.uniform(0.3, 1.5))
        # A shiny face returns nothing at most angles.
        facing = np.moveaxis(rng.normal(size=(len(solids.kinds), 2))[solid], 2, 0)
        glancing = (facing * gradient).sum(0) / np.hypot(1, slope) + 0.25 * blotches(6) > 0.45
        dark |= (rng.random(len(solids.kinds)) < 0.3 * min(rough, 1))[solid] & glancing
        kept = (depth < 3 * distance) & (slope < rng.uniform(3, 12)) & ~shadowed & ~dark
        noise = blotches(3) + 0.8 * blotches(9) + rng.uniform(0.2, 1) * rng.standard_normal(depth.shape)
        depth = depth + (0.0005 + 0.005 * rough) * (depth / distance) ** 2 * noise
        level = (1e-5 + rng.uniform(0, 0.02) * rough) / distance**2  # of the inverse depth
        depth = 1 / (np.round(1 / depth / level) * level)
        points = np.stack(np.broadcast_arrays(rays, rays[:, None], 1.0), -1)[kept] * depth[kept, None]
        soft = np.array(solids.softness)[solid[kept]]
        points[soft > 0] += 0.022 * soft[soft > 0, None] * Waves(rng, 0.3, 2, 12)(move(points[soft > 0], camera))
        return points, solid[kept]
