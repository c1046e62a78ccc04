"""How work reaches the hardware: devices, compiled kernels, matrix products and process groups."""

from desc3d.compute.arrays import Array, Resident, Scratch, empty, on_host, zeros
from desc3d.compute.compiling import allocation_free, inlined, kernel
from desc3d.compute.hardware import AUTO, has_bfloat16, kernel_device, pick_device
from desc3d.compute.kernels import launch
from desc3d.compute.process_group import ProcessGroup
from desc3d.compute.products import Operation, argmin, exact_matmul, large_empty, matmul, takes_cpu_path
from desc3d.compute.warps import (
    WARP,
    accumulate,
    count_lanes,
    fill,
    lane,
    lane_count,
    lane_max,
    lane_sum,
    lanes,
    store_min,
    sync_lanes,
)

__all__ = [
    "AUTO",
    "WARP",
    "Array",
    "Operation",
    "ProcessGroup",
    "Resident",
    "Scratch",
    "accumulate",
    "allocation_free",
    "argmin",
    "count_lanes",
    "empty",
    "exact_matmul",
    "fill",
    "has_bfloat16",
    "inlined",
    "kernel",
    "kernel_device",
    "lane",
    "lane_count",
    "lane_max",
    "lane_sum",
    "lanes",
    "large_empty",
    "launch",
    "matmul",
    "on_host",
    "pick_device",
    "store_min",
    "sync_lanes",
    "takes_cpu_path",
    "zeros",
]
