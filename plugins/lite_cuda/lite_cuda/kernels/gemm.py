"""Launching gemm.cu, which does all matrix products and all convolutions that are not depthwise."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs
import numpy as np

from lite_core.backend import View, packed_weight
from lite_core.ops import FcParam
from lite_core.sizes import Dim, ceil_div, same, static
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_cuda.arguments import Arguments, CompileTime, Divisor, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels import hopper_gemm, tiles
from lite_cuda.kernels.base import ProductKernel, element_type, epilogue_code, window_constants
from lite_cuda.launches import per_item, vector_width, widest_vector
from lite_cuda.source import Constants


@attrs.frozen(eq=False)
class OperandB:
    """The right operand, as a strided view [group, column, tap, channel]."""

    view: View
    shape: Sequence[Dim]
    strides: Sequence[Dim]
    is_weight: bool = True
    """Whether kernels may be specialised on its shape."""


@attrs.frozen(eq=False)
class OperandA:
    """The left operand. `outer_stride` separates its rows or, for a convolution with a window, its samples."""

    view: View
    rows: Dim
    outer_stride: Dim
    group_stride: Dim
    access_width: int = 8
    constants: Constants = attrs.Factory(dict)
    arguments: Arguments = attrs.Factory(dict)


_NO_WINDOW = window_constants((1, 1), (1, 1), (1, 1))
_NO_WINDOW |= {"IS_POINTWISE": True, "IS_TRANSPOSED": False, "PATCH_Y": 1, "PATCH_X": 1, "ENDS_IN_MID_PAIR": False}
_NO_IMAGE: Arguments = dict.fromkeys(("height", "width", "pad_y", "pad_x", "y_stride", "x_stride"), CompileTime(0))
_NO_IMAGE |= {"channel_stride": CompileTime(1), "out_width": Divisor(1), "out_height": Divisor(1)}


class GemmKernel(LayerKernel, ProductKernel):
    def prepare(self) -> None:
        self._packed: dict[int, View] = {}
        bias = self.layer_inputs[2].constant if len(self.layer_inputs) > 2 else None
        self._bias = None if bias is None else self.constant(bias)

    def record_gemm(
        self,
        commands: CudaCommands,
        left: OperandA,
        right: OperandB,
        bias: Sequence[View],
        out: View,
        epilogue: Epilogue | None,
        *,
        groups_are_channels: bool = True,
    ) -> None:
        groups, columns, taps, channels = right.shape
        constants = self.arithmetic()
        element, depth = element_type(self.node), taps * channels
        chunks = 4 if right.is_weight and isinstance(depth, int) and depth * element.itemsize <= 64 else 8
        panel = chunks * 16 // element.itemsize
        panels = ceil_div(depth, panel)
        weights = self._pack(commands, right, panel, element)
        access_width = widest_vector([channels], min(left.access_width, 16 // element.itemsize))
        constants |= {
            **_NO_WINDOW,
            **left.constants,
            "CHUNKS": chunks,
            "ACCESS_WIDTH": access_width,
            "COPIES_ASYNC": left.view.dtype == element and access_width * element.itemsize >= 4,
            "HAS_BIAS": bool(bias),
            "HAS_CONSTANT_WEIGHTS": weights.region is None,
        }
        sizes = {"columns": columns, "panels": panels, "depth": depth, "channels": channels}
        code, arguments = epilogue_code(epilogue, out, out.shape[-1])
        arguments |= {name: CompileTime(size) if right.is_weight else size for name, size in sizes.items()}
        arguments |= {
            **_NO_IMAGE,
            **left.arguments,
            "x": left.view,
            "weights": weights,
            "bias": self._float_bias(commands, bias[0]) if bias else NullPointer(),
            "rows": left.rows,
            "goes_backwards": int(not commands.went_backwards),
            "groups": CompileTime(groups) if groups_are_channels else groups,
            "outer_stride": left.outer_stride,
            "x_group_stride": left.group_stride,
            "out_group_stride": CompileTime(columns) if groups_are_channels else left.rows * columns,
            "channel_group_stride": CompileTime(columns if groups_are_channels else 0),
        }
        if not right.is_weight:
            arguments["out_channels"] = columns
        vector = widest_vector([columns, out.shape[-1]], vector_width(out))
        arithmetic = self.math_mode(self.node, self.device)
        problem = tiles.Problem(groups, left.rows, columns, panels, chunks, arithmetic, vector)
        chip = self.device.chip
        variants = tiles.variants_for(problem, chip)
        if weights.region is None and same(groups, 1) and not left.constants:  # only a window needs constants
            product = hopper_gemm.DenseProduct(
                left.view,
                weights,
                out,
                left.rows,
                static(depth),
                problem.arithmetic,
                has_residual=epilogue is not None and "full" in epilogue.kinds,
                is_convolution=not isinstance(self.layer, FcParam),
            )
            if hopper_gemm.takes(product, chip):
                variants.insert(0, hopper_gemm.variant(product, chip))
                arguments |= hopper_gemm.tile_arguments(product, chip)
        commands.launch("gemm", variants, constants, arguments, code)

    def _float_bias(self, commands: CudaCommands, bias: View) -> View:
        if self._bias is not None or bias.dtype == np.float32:
            return self._bias or bias
        widened = commands.scratch(bias.shape)
        commands.strided_copy(bias.shape, bias, [1], widened)
        return widened

    def _pack(self, commands: CudaCommands, right: OperandB, panel: int, dtype: np.dtype) -> View:
        """The right operand packed as [group, panel, column, k], and padded with zeros."""
        groups, columns, taps, channels = right.shape
        depth, panels = taps * channels, ceil_div(taps * channels, panel)
        if right.view.weight is None:
            out = commands.scratch((groups, panels, columns, panel), dtype)
            arguments: Arguments = {
                "source": right.view,
                "out": out,
                "count": out.size,
                "depth": depth,
                "strides": right.strides,
            }
            arguments |= {"columns": Divisor(columns), "panels": Divisor(panels), "channels": Divisor(channels)}
            commands.launch("pack", [per_item(out.size)], {"PANEL": panel}, arguments)
            return out
        if panel not in self._packed:
            weight = right.view.weight
            layout = (tuple(map(static, right.shape)), tuple(map(static, right.strides)), panel)
            arrange = functools.partial(_in_panels, *layout)
            if weight.dtype == dtype:
                self._packed[panel] = packed_weight(weight, self.device, layout, arrange)
            else:
                key = self.device, layout, dtype
                self._packed[panel] = weight.prepared(key, lambda: self.constant(arrange(weight.constant), dtype))
        return self._packed[panel]


def _in_panels(shape: Sequence[int], strides: Sequence[int], panel: int, weight: np.ndarray) -> np.ndarray:
    groups, columns, taps, channels = shape
    depth, panels = taps * channels, -(-taps * channels // panel)
    strided = np.lib.stride_tricks.as_strided(weight.ravel(), shape, [step * weight.itemsize for step in strides])
    padded = np.zeros((groups, columns, panels * panel), weight.dtype)
    padded[..., :depth] = strided.reshape(groups, columns, depth)
    return padded.reshape(groups, columns, panels, panel).swapaxes(1, 2)
