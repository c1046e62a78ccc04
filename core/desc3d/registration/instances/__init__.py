"""Finding every instance of a model in a scene."""

from desc3d.registration.instances.finding import find

__all__ = ["find"]
