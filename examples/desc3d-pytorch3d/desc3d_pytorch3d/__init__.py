"""PyTorch3D's point renderer and chamfer loss. PyTorch3D itself is imported only when they run."""

from desc3d.registry import Entry, hookimpl


@hookimpl
def desc3d_entries() -> list[Entry]:
    return [
        Entry("p3d-renders", "representation", f"{__name__}.renders:Renders", "Depth images, drawn by PyTorch3D"),
        Entry("p3d-chamfer", "loss", f"{__name__}.chamfer:Chamfer", "The chamfer distance, by PyTorch3D"),
    ]
