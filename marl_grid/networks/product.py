"""A dense layer's matrix product as one compiled call.

For small networks torch's calls take longer than their arithmetic, and on AMD's processors its
products take twice as long as they need to.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from marl_grid.core.arrays import Floats
from marl_grid.core.jit import compiled

_ROWS, _LANES = 6, 16  # with 4 vectors a row, a tile's sums fill 24 of AVX-512's 32 registers


def product(
    left: Floats, right: Floats, bias: Floats | None = None, floor: float = -np.inf
) -> Floats:
    """`maximum(left @ right + bias, floor)`, in float32."""
    if left.shape[1] != len(right):
        raise ValueError(f"shapes {left.shape} and {right.shape} can't be multiplied")
    out = np.empty((len(left), right.shape[1]), np.float32)
    bias = np.zeros(out.shape[1], np.float32) if bias is None else bias
    _product(left, np.ascontiguousarray(right), bias, floor, out)
    return out


@compiled
def _product(left: Floats, right: Floats, bias: Floats, floor: float, out: Floats) -> None:
    for column in range(0, out.shape[1], 4 * _LANES):
        for row in range(0, len(out), _ROWS):
            if out.shape[1] - column > 2 * _LANES:
                _tile(left, right, bias, np.float32(floor), out, (row, column), 4)
            else:
                _tile(left, right, bias, np.float32(floor), out, (row, column), 2)


@intrinsic(prefer_literal=True)
def _tile(
    typing: Any, left: Any, right: Any, bias: Any, floor: Any, out: Any, corner: Any, vectors: Any
) -> Any:
    """Written as LLVM's vector instructions, since numba won't keep so many sums in registers."""

    def emit(context: Any, build: Any, signature: Any, values: Any) -> None:
        kinds, (row, column) = signature.args, cgutils.unpack_tuple(build, values[5])
        arrays = {n: context.make_array(kinds[n])(context, build, values[n]) for n in (0, 1, 2, 4)}
        index, align = row.type, ir.IntType(32)(4)
        vector, indices = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(index, _LANES)
        height, width = cgutils.unpack_tuple(build, arrays[4].shape)

        def spread(value: Any) -> Any:
            empty, zero = ir.VectorType(value.type, _LANES)(None), ir.IntType(32)(0)
            first = build.insert_element(empty, value, zero)
            return build.shuffle_vector(first, empty, ir.VectorType(zero.type, _LANES)(None))

        def call(name: str, result: Any, *operands: Any) -> Any:
            kind = ir.FunctionType(result, [operand.type for operand in operands])
            return build.call(cgutils.get_or_insert_function(build.module, kind, name), operands)

        def at(n: int, *place: Any) -> Any:
            return cgutils.get_item_pointer(context, build, kinds[n], arrays[n], place)

        def load(n: int, *place: Any) -> list[Any]:
            name = "llvm.masked.load.v16f32.p0"
            return [call(name, vector, at(n, *place, c), align, m, vector(None)) for c, m in parts]

        # Past the edges, the last row is done again, and columns are masked.
        last = build.sub(height, index(1))
        rows = [call("llvm.smin.i64", index, build.add(row, index(n)), last) for n in range(_ROWS)]
        starts = [build.add(column, index(n * _LANES)) for n in range(vectors.literal_value)]
        lanes = indices(list(range(_LANES)))
        parts = [(c, build.icmp_signed("<", lanes, spread(build.sub(width, c)))) for c in starts]
        sums = [[cgutils.alloca_once_value(build, part) for part in load(2)] for _ in rows]
        with cgutils.for_range(build, build.extract_value(arrays[0].shape, 1)) as loop:
            factors = load(1, loop.index)
            for place, totals in zip(rows, sums, strict=True):
                value = spread(build.load(at(0, place, loop.index)))
                for factor, total in zip(factors, totals, strict=True):
                    more = call("llvm.fma.v16f32", vector, value, factor, build.load(total))
                    build.store(more, total)
        least = spread(values[3])
        for place, totals in zip(rows, sums, strict=True):
            for (start, mask), total in zip(parts, map(build.load, totals), strict=True):
                kept = build.select(build.fcmp_ordered("<", total, least), least, total)
                store = "llvm.masked.store.v16f32.p0"
                call(store, ir.VoidType(), kept, at(4, place, start), align, mask)

    return types.void(left, right, bias, floor, out, corner, vectors), emit
