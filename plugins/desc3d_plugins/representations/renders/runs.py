"""The rasteriser's innermost step, also spelled in vectors because LLVM will not vectorise so short a loop."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from desc3d.compute import store_min
from desc3d.geometry import Floats

RUN = 8


def draw_run(depths: Floats, start: int, offset: Any, room: Any, depth: Any) -> None:
    """For each i below RUN with (offset + i)^2 <= room, lower `depths[start + i]` to `depth`. For kernels."""
    for i in range(RUN):
        if (offset + np.float32(i)) * (offset + np.float32(i)) <= room:
            store_min(depths, start + i, depth)


@overload(draw_run)
def _on_a_cpu(depths, start, offset, room, depth):  # type: ignore[no-untyped-def]  # numba compares the annotations
    return lambda depths, start, offset, room, depth: _as_vectors(depths, start, offset, room, depth)


def _vector_code(typing: Any, depths: Any, start: Any, offset: Any, room: Any, depth: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, index = ir.VectorType(ir.FloatType(), RUN), ir.IntType(32)
        offsets, rooms, ours = (
            builder.shuffle_vector(
                builder.insert_element(vector(None), scalar, index(0)), vector(None), ir.VectorType(index, RUN)(None)
            )
            for scalar in arguments[2:]
        )
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        across, before = builder.fadd(offsets, vector([float(i) for i in range(RUN)])), builder.load(place, align=4)
        covered = builder.fcmp_ordered("<=", builder.fmul(across, across), rooms)
        nearer = builder.fcmp_ordered("<", ours, before)
        builder.store(builder.select(builder.and_(covered, nearer), ours, before), place, align=4)

    return types.void(depths, types.int64, types.float32, types.float32, types.float32), generate


_as_vectors: Any = intrinsic(_vector_code)
