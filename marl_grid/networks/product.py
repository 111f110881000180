"""A dense layer's matrix product as one compiled call.

For small networks torch's calls take longer than their arithmetic, and on AMD's processors its
products take twice as long as they need to.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from marl_grid.core.arrays import Floats
from marl_grid.core.jit import compiled

# Numbers in a vector, and vectors in a tile's row: its sums fill three quarters of the registers.
_TILES = {"AVX512": (16, 4), "AVX2": (8, 2)}
_PROCESSOR = torch.backends.cpu.get_cpu_capability()
AVAILABLE = _PROCESSOR in _TILES
_ROWS, (_LANES, _VECTORS) = 6, _TILES.get(_PROCESSOR, (8, 2))
_HALF = _VECTORS // 2
_DEPTH = 128  # rows of `right` that are taken at once, within the fastest cache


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
    width = _VECTORS * _LANES
    for top in range(0, max(len(right), 1), _DEPTH):
        bottom = min(top + _DEPTH, len(right))
        least = np.float32(floor if bottom == len(right) else -np.inf)
        for row in range(0, len(out), _ROWS):
            for column in range(0, out.shape[1], width):
                place = row, column, top, bottom
                if out.shape[1] - column >= width:
                    _tile(left, right, bias, least, out, place, _VECTORS, False)
                elif out.shape[1] - column > _HALF * _LANES:
                    _tile(left, right, bias, least, out, place, _VECTORS, True)
                else:
                    _tile(left, right, bias, least, out, place, _HALF, True)


@intrinsic(prefer_literal=True)
def _tile(
    typing: Any,
    left: Any,
    right: Any,
    bias: Any,
    floor: Any,
    out: Any,
    corner: Any,
    vectors: Any,
    edge: Any,
) -> Any:
    """Written as LLVM's vector instructions, since numba won't keep so many sums in registers."""

    def emit(context: Any, build: Any, signature: Any, values: Any) -> None:
        kinds, (row, column, top, bottom) = signature.args, cgutils.unpack_tuple(build, values[5])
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

        def load(pointer: Any, mask: Any) -> Any:
            name = f"llvm.masked.load.v{_LANES}f32.p0"
            return call(name, vector, pointer, align, mask, vector(None))

        def so_far(place: Any, c: Any, mask: Any) -> Any:
            begun = build.icmp_signed(">", top, index(0))
            pointer = build.select(begun, at(4, place, c), at(2, c))
            return cgutils.alloca_once_value(build, load(pointer, mask))

        # Past the edges, the last row is done again, and columns are masked.
        last = build.sub(height, index(1))
        rows = [call("llvm.smin.i64", index, build.add(row, index(n)), last) for n in range(_ROWS)]
        starts = [build.add(column, index(n * _LANES)) for n in range(vectors.literal_value)]
        lanes = indices(list(range(_LANES)))
        parts = [(c, build.icmp_signed("<", lanes, spread(build.sub(width, c)))) for c in starts]
        if not edge.literal_value:  # LLVM drops a mask that is all true
            parts = [(c, mask.type(True)) for c, mask in parts]
        sums = [[so_far(place, *part) for part in parts] for place in rows]
        with cgutils.for_range(build, bottom, top) as loop:
            factors = [load(at(1, loop.index, c), mask) for c, mask in parts]
            for place, totals in zip(rows, sums, strict=True):
                value = spread(build.load(at(0, place, loop.index)))
                for factor, total in zip(factors, totals, strict=True):
                    more = call(f"llvm.fma.v{_LANES}f32", vector, value, factor, build.load(total))
                    build.store(more, total)
        least = spread(values[3])
        for place, totals in zip(rows, sums, strict=True):
            for (c, mask), total in zip(parts, map(build.load, totals), strict=True):
                kept = build.select(build.fcmp_ordered("<", total, least), least, total)
                store = f"llvm.masked.store.v{_LANES}f32.p0"
                call(store, ir.VoidType(), kept, at(4, place, c), align, mask)

    return types.void(left, right, bias, floor, out, corner, vectors, edge), emit
