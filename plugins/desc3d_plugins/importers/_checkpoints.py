"""Reading the named tensors of a torch checkpoint, without running any code that it names."""

import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from desc3d.errors import InputError

_STORAGES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """As float32."""
    try:
        if zipfile.is_zipfile(path):
            return {name: value.float() for name, value in torch.load(path, "cpu", weights_only=True).items()}
        with path.open("rb") as file:
            return _read_legacy(file)
    except Exception as error:
        raise InputError(f"{path} is truncated, or holds something other than named tensors.") from error


class _Layouts(pickle.Unpickler):
    """Gives each tensor as a plain tuple: (its storage's record, offset, shape, strides). It imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: arguments[:4]
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is no tensor")

    def persistent_load(self, record: Any) -> Any:
        return record


def _read_legacy(file: BinaryIO) -> dict[str, Tensor]:
    """The format before torch 1.6, which torch's own safe loader refuses: five pickles, and then the storages."""
    _magic, _version, _system, layouts, keys = (_Layouts(file).load() for _ in range(5))
    kinds = {key: np.dtype(kind) for (_, kind, key, *_), *_ in layouts.values()}
    content, start, storages = file.read(), 0, {}
    for key in keys:
        count = int.from_bytes(content[start : start + 8], "little")
        storages[key] = np.frombuffer(content, kinds[key], count, start + 8)
        start += 8 + storages[key].nbytes
    tensors = {}
    for name, ((_, _, key, *_), offset, shape, strides) in layouts.items():
        storage = storages[key]
        if math.prod(shape) > len(storage):
            raise ValueError(f"{name} is larger than its storage")
        steps = [storage.itemsize * stride for stride in strides]
        values = np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, steps)
        tensors[name] = torch.tensor(values.astype(np.float32))
    return tensors
