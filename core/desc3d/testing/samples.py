"""A small dataset for checks."""

from desc3d.interfaces import Dataset, Scene
from desc3d.pipelines.samples import landscape


class Landscapes(Dataset):
    generated = True

    def __len__(self) -> int:
        return 10

    def __getitem__(self, index: int) -> Scene:
        return Scene(f"sample {index}", {0: landscape(index)})
