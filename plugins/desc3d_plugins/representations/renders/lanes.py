"""The rasteriser's innermost step, spelled in vectors because the compiler will not vectorise so short a loop."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 8


def _draw_lanes(typing: Any, depths: Any, start: Any, offset: Any, room: Any, depth: Any) -> Any:
    """For each i below LANES with (offset + i)^2 <= room, lower `depths[start + i]` to `depth`. For kernels."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
        offsets, rooms, ours = (
            builder.shuffle_vector(
                builder.insert_element(vector(None), scalar, index(0)), vector(None), ir.VectorType(index, LANES)(None)
            )
            for scalar in arguments[2:]
        )
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        across, before = builder.fadd(offsets, vector([float(i) for i in range(LANES)])), builder.load(place, align=4)
        covered = builder.fcmp_ordered("<=", builder.fmul(across, across), rooms)
        nearer = builder.fcmp_ordered("<", ours, before)
        builder.store(builder.select(builder.and_(covered, nearer), ours, before), place, align=4)

    return types.void(depths, types.int64, types.float32, types.float32, types.float32), generate


draw_lanes: Any = intrinsic(_draw_lanes)
