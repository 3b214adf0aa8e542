"""A convolution as a matrix product, with its inner loop written in LLVM vectors.

With channels last, the inputs of one output sample lie side by side in memory, so rows of the
product overlap in place and nothing is unfolded or repacked, as a BLAS would need. Each sum
also runs in one fixed order, so a window scores the same, bit for bit, in any batch.
"""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel

# Six rows of two vector registers: enough independent sums to keep both FMA units busy.
PANEL = 32 if "+avx512f" in codegen.get_host_cpu_features() else 16
_ROWS = 6
_TAIL_ROWS = 2
_ROW_BLOCK = 10 * _ROWS  # rows that stay in cache while the panels go by


def pack(matrix: Floats, bias: Floats) -> Floats:
    """Lay out (depth, outputs) as (panels, 1 + depth, PANEL), the bias first."""
    stacked = np.pad(np.vstack([bias, matrix]), ((0, 0), (0, -len(bias) % PANEL)))
    stacked[np.abs(stacked) < 1e-20] = 0  # dead weights make denormals, which are very slow
    panels = stacked.reshape(len(stacked), -1, PANEL).transpose(1, 0, 2)
    # A load that straddles two cache lines costs double.
    room = np.empty(panels.size + 16, np.float32)
    aligned = room[-room.ctypes.data % 64 // 4 :][: panels.size].reshape(panels.shape)
    aligned[...] = panels
    return aligned


def _tile_of(rows: int) -> Any:
    """An intrinsic that computes `rows` rows of one panel. It takes raw addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sources, targets, column_bytes, panel, depth = args
        scalar, vector = ir.FloatType(), ir.VectorType(ir.FloatType(), PANEL)
        lane = ir.IntType(32)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{PANEL}f32"
        )

        def element(address: Any, kind: Any, index: Any) -> Any:
            return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])

        def addresses(table: Any) -> list[Any]:
            return [builder.load(element(table, table.type, table.type(r))) for r in range(rows)]

        inputs = addresses(sources)
        bias = builder.load(element(panel, vector, depth.type(0)), align=4)
        sums = [cgutils.alloca_once_value(builder, bias) for _ in range(rows)]
        with cgutils.for_range(builder, depth) as loop:
            row = element(panel, vector, builder.add(loop.index, depth.type(1)))
            weights = builder.load(row, align=4)
            for source, total in zip(inputs, sums, strict=True):
                value = builder.load(element(source, scalar, loop.index))
                first = builder.insert_element(vector(ir.Undefined), value, lane(0))
                spread = builder.shuffle_vector(first, first, ir.VectorType(lane, PANEL)(None))
                builder.store(
                    builder.call(multiply_add, [spread, weights, builder.load(total)]), total
                )
        for target, total in zip(addresses(targets), sums, strict=True):
            place = element(builder.add(target, column_bytes), vector, depth.type(0))
            builder.store(builder.load(total), place, align=4)

    def tile(context: Any, sources: Any, targets: Any, column: Any, panel: Any, depth: Any) -> Any:
        return types.void(*[types.intp] * 5), generate

    return intrinsic(tile)


_tile = _tile_of(_ROWS)
_tail_tile = _tile_of(_TAIL_ROWS)


@kernel
def convolve(x: Floats, packed: Floats, stride: int) -> Floats:
    """(batch, time, channels), contiguous and already padded -> (batch, steps, panels * PANEL)."""
    batch, length, channels = x.shape
    panels, depth = packed.shape[0], packed.shape[1] - 1
    steps = (length - depth // channels) // stride + 1
    out = np.empty((batch, steps, panels * PANEL), np.float32)
    rows = batch * steps
    # One spare entry repeats the last row, so that an odd tail needs no special case.
    sources, targets = np.empty(rows + 1, np.intp), np.empty(rows + 1, np.intp)
    for item in range(batch):
        for step in range(steps):
            row = item * steps + step
            sources[row] = x.ctypes.data + 4 * channels * (item * length + step * stride)
            targets[row] = out.ctypes.data + 4 * panels * PANEL * row
    sources[rows], targets[rows] = sources[rows - 1], targets[rows - 1]
    _multiply(sources, targets, packed)
    return out


@kernel
def _multiply(sources: Any, targets: Any, packed: Floats) -> None:
    # Apart from `convolve` so that the tables, being arguments, outlive the use of their addresses.
    rows, depth = len(sources) - 1, packed.shape[1] - 1
    for first in range(0, rows, _ROW_BLOCK):
        last = min(first + _ROW_BLOCK, rows)
        for index in range(len(packed)):
            panel = packed.ctypes.data + index * packed.strides[0]
            row = first
            while row < last:
                source = sources.ctypes.data + row * sources.itemsize
                target = targets.ctypes.data + row * targets.itemsize
                if row + _ROWS <= last + 1:
                    _tile(source, target, 4 * PANEL * index, panel, depth)
                    row += _ROWS
                else:
                    _tail_tile(source, target, 4 * PANEL * index, panel, depth)
                    row += _TAIL_ROWS
