"""Instances in the CSV of the BOP benchmark (Hodan et al. 2018)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from desc3d.errors import InputError
from desc3d.files import parse_unit
from desc3d.geometry import scale_of
from desc3d.registration.result import Registration

# Where no file states a unit, a support radius below this is in metres, and any other in millimetres.
_METRES = 1.5


@dataclass(frozen=True)
class FindResult:
    """The `instances` that `find` gave for two files, and the `seconds` that it took, or -1."""

    model: str
    scene: str
    instances: Sequence[Registration]
    seconds: float = -1.0


def as_bop(results: Sequence[FindResult]) -> str:
    """Translations are in millimetres. An image's time is that of all its models."""
    models, scenes = bop_ids([own.model for own in results], [own.scene for own in results])
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for own in results:
        seconds = sum(each.seconds for each in results if each.scene == own.scene) if own.seconds >= 0 else -1
        for instance in own.instances:
            rotation = instance.transform[:3, :3] / scale_of(instance.transform)
            translation = instance.transform[:3, 3] * _millimetres(instance)
            pose = (" ".join(f"{value:.9g}" for value in part.ravel()) for part in (rotation, translation))
            cells = *scenes[own.scene], models[own.model], f"{instance.confidence:.6f}", *pose, f"{seconds:.6g}"
            lines.append(",".join(map(str, cells)))
    return "\n".join(lines) + "\n"


def bop_ids(models: Sequence[str], scenes: Sequence[str]) -> tuple[dict[str, int], dict[str, tuple[int, int]]]:
    """From the numbers in their names: a model's first, else 1; and a scene's last two, else those of its folders."""
    objects = {name: next(iter(_numbers(Path(name).stem)), 1) for name in models}
    images = {}
    for name in scenes:
        folders = [int(part) for part in Path(name).parent.parts if part.isdecimal()]
        own = _numbers(Path(name).stem) or [0]
        *_, scene, image = 0, *folders, *own
        images[name] = scene, image
    for ids, form in (objects, "obj_000005.ply"), (images, "000048_000001.ply"):
        counts = Counter(ids.values())
        if alike := [name for name, own in ids.items() if counts[own] > 1]:
            raise InputError(f"BOP's CSV could not tell {alike[0]} from another file. Number them, as in {form}.")
    return objects, images


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def _millimetres(instance: Registration) -> float:
    """In one of the scene's units."""
    if instance.unit:
        return 1000 * (parse_unit(instance.unit) or float(instance.unit.split()[0]))
    return 1000.0 if instance.radius < _METRES else 1.0
