"""How work reaches the hardware: devices, compiled kernels, matrix products and process groups."""

from desc3d.compute.arrays import Array, Scratch, empty, on_host, zeros
from desc3d.compute.compiling import kernel
from desc3d.compute.hardware import AUTO, has_bfloat16, kernel_device, pick_device
from desc3d.compute.kernels import launch
from desc3d.compute.process_group import ProcessGroup
from desc3d.compute.products import Operation, argmin, large_empty, matmul

__all__ = [
    "AUTO",
    "Array",
    "Operation",
    "ProcessGroup",
    "Scratch",
    "argmin",
    "empty",
    "has_bfloat16",
    "kernel",
    "kernel_device",
    "large_empty",
    "launch",
    "matmul",
    "on_host",
    "pick_device",
    "zeros",
]
