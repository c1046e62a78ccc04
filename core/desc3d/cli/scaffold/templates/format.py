import json
from pathlib import Path

import numpy as np

from desc3d.files import columns_of, from_columns
from desc3d.geometry import Cloud
from desc3d.interfaces import Format, FormatError


class Template(Format):
    """A JSON object with a list for each column. Its suffixes are in `registry.toml`."""

    holds = ("normals", "colour", "numbers")

    def read(self, path: Path) -> Cloud:
        columns = json.loads(path.read_bytes())
        if not isinstance(columns, dict):
            raise FormatError("it holds no object of columns")
        return from_columns({name: np.array(values) for name, values in columns.items()})

    def write(self, path: Path, cloud: Cloud) -> None:
        path.write_text(json.dumps({name: column.tolist() for name, column in columns_of(cloud).items()}))
