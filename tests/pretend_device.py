"""A torch device that computes on the CPU, but like a GPU refuses to mix its tensors with the CPU's or with NumPy.

Importing this registers it for the rest of the process.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
DEVICE, aten = torch.device("pretend:0"), torch.ops.aten
_COPIES = (aten.copy_.default, aten._to_copy.default)
_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = cls._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        options = options or {}
        # A GPU takes numbers from the CPU, and indices into a tensor of its own.
        indexed = operation in _INDEXING and isinstance(arguments[0], cls)
        checked = () if operation in _COPIES else arguments[2:] if indexed else (arguments, options)
        if any(isinstance(each, torch.Tensor) and each.is_cpu and each.dim() for each in tree_leaves(checked)):
            raise RuntimeError(f"{operation} is given tensors on two devices")
        held, settings = tree_map(_on_cpu, (arguments, options))
        result = operation(*held, **settings)
        if options.get("device", DEVICE).type == "cpu" or (operation in _COPIES and arguments[0].is_cpu):
            return result
        wrapped = tree_map(lambda each: cls(each) if isinstance(each, torch.Tensor) else each, result)
        return return_and_correct_aliasing(operation, arguments, options, wrapped)


def _on_cpu(given):
    if isinstance(given, torch.device):
        return torch.device("cpu")
    return given.held if isinstance(given, Elsewhere) else given


def _make(operation):
    return lambda *arguments, **options: Elsewhere(operation(*arguments, **options | {"device": "cpu"}))


def _copy(source, destination, non_blocking=False):
    _on_cpu(destination).copy_(_on_cpu(source))
    return destination


_library = torch.library.Library("aten", "IMPL")
# The other factories are built on these.
for operation in aten.empty.memory_format, aten.empty_strided.default, aten.arange.default, aten.eye.default:
    _library.impl(operation, _make(operation), "PrivateUse1")
_library.impl("_copy_from", _copy, "PrivateUse1")
