from desc3d.registry import Entry, hookimpl


@hookimpl
def desc3d_entries():
    return [Entry("gicp", "refiner", "desc3d_gicp.refiner:Gicp", "small_gicp's generalised ICP")]
