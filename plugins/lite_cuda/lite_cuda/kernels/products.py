"""Convolutions and matrix products, all through gemm.cu."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim, ceil_div, same
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_core.toolkit.planar import PlanarConvParam
from lite_core.toolkit.strided import broadcast_strides, dense_strides
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels import tiles
from lite_cuda.kernels.base import FloatKernel, ending, window_constants
from lite_cuda.launches import lanes_of, per_item, widest_vector
from lite_cuda.source import Absent, Divisor, Fixed


@attrs.frozen(eq=False)
class _Right:
    """The right factor, as a strided view [group, column, tap, channel]."""

    view: View
    shape: Sequence[Dim]
    strides: Sequence[Dim]
    is_weight: bool = True
    """Whether kernels may be specialised on its shape."""


@attrs.frozen(eq=False)
class _Left:
    """The left factor. Without a window, a row is `outer_stride` from the next; with one, a sample is."""

    view: View
    rows: Dim
    outer_stride: Dim
    group_stride: Dim
    granule: int = 8
    constants: dict[str, Any] = attrs.Factory(dict)
    arguments: dict[str, Any] = attrs.Factory(dict)


_NO_WINDOW = {"IS_POINTWISE": True, "IS_TRANSPOSED": False, "PATCH_Y": 1, "PATCH_X": 1}
_NO_WINDOW |= window_constants((1, 1), (1, 1), (1, 1))
_NO_IMAGE: dict[str, Any] = dict.fromkeys(("height", "width", "pad_y", "pad_x", "y_stride", "x_stride"), Fixed(0))
_NO_IMAGE |= {"channel_stride": Fixed(1), "out_width": Divisor(1), "out_height": Divisor(1)}


class _Product(LayerKernel, FloatKernel):
    def prepare(self) -> None:
        self._packed: dict[int, View] = {}
        bias = self.layer_inputs[2].constant if len(self.layer_inputs) > 2 else None
        self._bias = None if bias is None else self.constant(bias)

    def multiply(
        self,
        commands: CudaCommands,
        left: _Left,
        right: _Right,
        bias: Sequence[View],
        out: View,
        epilogue: Epilogue | None,
        *,
        groups_are_channels: bool = True,
    ) -> None:
        groups, columns, taps, channels = right.shape
        constants = self.arithmetic()
        factor, depth = constants["Factor"], taps * channels
        chunks = 4 if right.is_weight and isinstance(depth, int) and depth * factor.itemsize <= 64 else 8
        panel = chunks * 16 // factor.itemsize
        panels = ceil_div(depth, panel)
        weights = self._pack(commands, right, panel, factor)
        granule = widest_vector([channels], min(left.granule, 16 // factor.itemsize))
        constants |= {
            **_NO_WINDOW,
            **left.constants,
            "CHUNKS": chunks,
            "GRANULE": granule,
            "COPIES_ASYNC": left.view.dtype == factor and granule * factor.itemsize >= 4,
            "HAS_BIAS": bool(bias),
            "HAS_CONSTANT_WEIGHTS": weights.region is None,
        }
        sizes = {"columns": columns, "panels": panels, "depth": depth, "channels": channels}
        code, arguments = ending(epilogue, out, out.shape[-1])
        arguments |= {name: Fixed(size) if right.is_weight else size for name, size in sizes.items()}
        arguments |= {
            **_NO_IMAGE,
            **left.arguments,
            "x": left.view,
            "weights": weights,
            "bias": self._float_bias(commands, bias[0]) if bias else Absent(),
            "rows": left.rows,
            "goes_backwards": int(not commands.goes_backwards),
            "groups": Fixed(groups) if groups_are_channels else groups,
            "outer_stride": left.outer_stride,
            "x_group_stride": left.group_stride,
            "out_group_stride": Fixed(columns) if groups_are_channels else left.rows * columns,
            "channel_group_stride": Fixed(columns if groups_are_channels else 0),
        }
        if not right.is_weight:
            arguments["out_channels"] = columns
        vector = widest_vector([columns, out.shape[-1]], lanes_of(out))
        problem = tiles.Problem(groups, left.rows, columns, panels, chunks, constants["ARITHMETIC"].text, vector)
        commands.launch("gemm", tiles.variants_for(problem, self.device.chip), constants, arguments, code)

    def _float_bias(self, commands: CudaCommands, bias: View) -> View:
        if self._bias is not None or bias.dtype == np.float32:
            return self._bias or bias
        widened = commands.scratch(bias.shape)
        commands.strided_copy(bias.shape, bias, [1], widened)
        return widened

    def _pack(self, commands: CudaCommands, right: _Right, panel: int, dtype: np.dtype) -> View:
        """The right factor as [group, panel, column, k], padded with zeros."""
        groups, columns, taps, channels = right.shape
        depth, panels = taps * channels, ceil_div(taps * channels, panel)
        if right.view.constant is None:
            out = commands.scratch((groups, panels, columns, panel), dtype)
            arguments = {"source": right.view, "out": out, "count": out.size, "depth": depth, "strides": right.strides}
            arguments |= {"columns": Divisor(columns), "panels": Divisor(panels), "channels": Divisor(channels)}
            commands.launch("pack", [per_item(out.size)], {"PANEL": panel}, arguments)
            return out
        if panel not in self._packed:
            source: Any = np.ascontiguousarray(right.view.constant)
            sizes: Any = (groups, columns, panels * panel, depth)
            strided = np.lib.stride_tricks.as_strided(source, right.shape, np.multiply(right.strides, source.itemsize))  # type: ignore[arg-type]
            padded = np.zeros(sizes[:3], dtype)
            padded[..., :depth] = strided.reshape(*sizes[:2], sizes[3])
            self._packed[panel] = self.constant(padded.reshape(*sizes[:2], -1, panel).swapaxes(1, 2), dtype)
        return self._packed[panel]


class _Convolution(_Product):
    @classmethod
    def refuses(cls, node: Node) -> str | None:
        is_open = not all(isinstance(size, int) for size in layer_of(node)[1][1].shape)
        return "the shape of the weights is open" if is_open else super().refuses(node)

    def windows(self, x: View, channels: Dim, out: View, *, is_planar: bool = False) -> _Left:
        layer, window, is_transposed = self.layer, self.layer_inputs[1].shape[2:], self.layer.op != "conv2d"
        height, width = x.shape[2:] if is_planar else x.shape[1:3]
        constants = window_constants(window, layer.strides, layer.dilations)
        constants |= {"IS_POINTWISE": False, "IS_TRANSPOSED": is_transposed}
        arguments = {
            "height": height,
            "width": width,
            "pad_y": layer.pads_before[0],
            "pad_x": layer.pads_before[1],
            "y_stride": width if is_planar else width * channels,
            "x_stride": Fixed(1 if is_planar else channels),
            "channel_stride": height * width if is_planar else Fixed(1),
            "out_height": Divisor(out.shape[1]),
            "out_width": Divisor(out.shape[2]),
        }
        rows, group_stride = math.prod(out.shape[:3]), channels // layer.groups
        return _Left(x, rows, height * width * channels, group_stride, 1 if is_planar else 8, constants, arguments)

    def pixels(self, x: View, channels: Dim) -> _Left:
        return _Left(x, math.prod(x.shape[:3]), channels, channels // self.layer.groups)

    @property
    def is_padded(self) -> bool:
        return not all(same(pad, 0) for pad in (*self.layer.pads_before, *self.layer.pads_after))


class Conv(_Convolution, op=("conv2d", "fused_conv2d"), priority=-1):
    """Implicit GEMM with a fused epilogue, on the tensor cores for float16 and TF32."""

    def prepare(self) -> None:
        super().prepare()
        weight = self.layer_inputs[1].constant
        self._padded_weight = None
        if isinstance(self.layer, PlanarConvParam) and weight is not None and math.prod(weight.shape[2:]) > 9:
            self._padded_weight = self.constant(np.pad(weight, [(0, 0), (0, 4 - weight.shape[1]), (0, 0), (0, 0)]))

    def record_layer(self, commands: Any, inputs: Sequence[View], out: View, epilogue: Epilogue | None) -> None:
        x, weight, *bias = inputs
        is_planar = isinstance(self.layer, PlanarConvParam)
        if self._padded_weight is not None:
            x, weight, is_planar = self._interleave(commands, x), self._padded_weight, False
        outputs, channels, *window = weight.shape
        groups, taps = self.layer.groups, math.prod(window)
        strides = (outputs // groups * channels * taps, channels * taps, 1, taps)
        right = _Right(weight, (groups, outputs // groups, taps, channels), strides)
        if (taps, *self.layer.strides) == (1, 1, 1) and not (is_planar or self.is_padded):
            left = self.pixels(x, channels * groups)
        else:
            left = self.windows(x, channels * groups, out, is_planar=is_planar)
        self.multiply(commands, left, right, bias, out, epilogue)

    def _interleave(self, commands: CudaCommands, x: View) -> View:
        """A large window reads each pixel so often that it pays to make the pixel one access first."""
        batch, _, height, width = x.shape
        out, count = commands.scratch((batch, height, width, 4), self.arithmetic()["Factor"]), batch * height * width
        arguments = {"x": x, "out": out, "count": count, "pixels": Divisor(height * width)}
        commands.launch("interleave", [per_item(count)], {"PLANES": self.layer_inputs[1].shape[1]}, arguments)
        return out


class ConvTranspose(_Convolution, op=("conv2d_transpose", "fused_conv2d_transpose")):
    """Implicit GEMM. Where windows do not overlap, each input pixel is a row that gives a whole patch."""

    def prepare(self) -> None:
        super().prepare()
        layer, weight = self.layer, self.layer_inputs[1]
        is_tiling = (layer.strides, layer.dilations, layer.groups) == (weight.shape[2:], (1, 1), 1) and not self.is_padded
        self._patches = None
        if is_tiling and weight.constant is not None:
            self._patches = self.constant(weight.constant.transpose(2, 3, 1, 0))

    def record_layer(self, commands: Any, inputs: Sequence[View], out: View, epilogue: Epilogue | None) -> None:
        x, weight, *bias = inputs
        channels, outputs, *window = weight.shape
        groups, taps = self.layer.groups, math.prod(window)
        if self._patches is None:
            strides = (channels // groups * outputs * taps, taps, 1, outputs * taps)
            right = _Right(weight, (groups, outputs, taps, channels // groups), strides)
            left = self.windows(x, channels, out)
        else:
            right = _Right(self._patches, (1, taps * outputs, 1, channels), (0, channels, 0, 1))
            patch = {"PATCH_Y": window[0], "PATCH_X": window[1]}
            left = attrs.evolve(self.pixels(x, channels), constants=patch, arguments={"out_width": Divisor(x.shape[2])})
        self.multiply(commands, left, right, bias, out, epilogue)


class Linear(_Product, op=("fc", "fused_fc")):
    """GEMM with a fused epilogue, on the tensor cores for float16 and TF32."""

    def record_layer(self, commands: Any, inputs: Sequence[View], out: View, epilogue: Epilogue | None) -> None:
        x, weight, *bias = inputs
        depth, columns = weight.shape
        left = _Left(x, math.prod(x.shape[:-1]), depth, 0)
        self.multiply(commands, left, _Right(weight, (1, columns, 1, depth), (0, 1, 0, columns)), bias, out, epilogue)


class Matmul(_Product, op=("matmul", "fused_matmul")):
    """Batched GEMM. The right factor is packed on each call."""

    def record_layer(self, commands: Any, inputs: Sequence[View], out: View, epilogue: Epilogue | None) -> None:
        *batch, rows, columns = out.shape
        groups, depth = math.prod(batch), inputs[0].shape[-2 if self.layer.transpose_x else -1]
        x = _in_rows(commands, inputs[0], batch, transposed=self.layer.transpose_x)
        if all(same(size, 1) for size in inputs[1].shape[:-2]):
            y, groups, rows = inputs[1], 1, groups * rows
        else:
            y = _in_rows(commands, inputs[1], batch, transposed=False)
        y = y.part(y.shape)  # packed on the device, since the sizes here may be another operand's open ones
        strides = (depth * columns, depth, 0, 1) if self.layer.transpose_y else (depth * columns, 1, 0, columns)
        right = _Right(y, (groups, columns, 1, depth), strides, is_weight=False)
        self.multiply(commands, _Left(x, rows, depth, rows * depth), right, (), out, epilogue, groups_are_channels=False)


def _in_rows(commands: CudaCommands, x: View, batch: Sequence[Dim], *, transposed: bool) -> View:
    """The matrices, dense and one for each place in the batch."""
    shape = [*batch, *x.shape[-2:]]
    strides = list(broadcast_strides(x.shape, shape))
    if not transposed and all(same(n, 1) or same(a, b) for n, a, b in zip(shape, strides, dense_strides(shape))):
        return x
    if transposed:
        shape[-2:], strides[-2:] = shape[:-3:-1], strides[:-3:-1]
    dense = commands.scratch(shape, x.dtype)
    commands.strided_copy(shape, x, strides, dense)
    return dense
