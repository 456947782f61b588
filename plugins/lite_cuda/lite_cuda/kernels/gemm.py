"""Launching gemm.cu, which does all matrix products and all convolutions that are not depthwise."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar

import attrs
import numpy as np

from lite_core.backend import View, packed_weight
from lite_core.graph import Value
from lite_core.ops import SpatialParam
from lite_core.sizes import Dim, ceil_div, same, static
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_cuda.arguments import Arguments, CompileTime, Divisor, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels import hopper_gemm, tiles
from lite_cuda.kernels.base import ProductKernel, element_type, epilogue_code, window_constants
from lite_cuda.launches import Variant, per_item, vector_width, widest_vector
from lite_cuda.source import Constants

Arrange = Callable[[np.ndarray], np.ndarray]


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


@attrs.frozen(eq=False)
class Product:
    """What the kernels of one launch have in common, whatever form the weights have."""

    left: OperandA
    right: OperandB
    out: View
    epilogue: Epilogue | None
    tiling: tiles.Problem
    panel: int
    """How many elements of the depth a panel has."""

    @property
    def is_plain(self) -> bool:
        """Whether it multiplies one dense matrix by another."""
        return same(self.tiling.groups, 1) and not self.left.constants  # only a window needs constants


class GemmKernel(LayerKernel, ProductKernel):
    bias_position: ClassVar[int] = 2

    def prepare(self) -> None:
        self._packed: dict[int, View] = {}
        biases = [value.constant for value in self.layer_inputs[self.bias_position :] if value.is_constant]
        self._bias = self.constant(biases[0]) if biases else None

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
        element, depth = element_type(self.node), taps * channels
        chunks = 4 if right.is_weight and isinstance(depth, int) and depth * element.itemsize <= 64 else 8
        panel = chunks * 16 // element.itemsize
        panels, vector = ceil_div(depth, panel), widest_vector([columns, out.shape[-1]], vector_width(out))
        arithmetic = self.math_mode(self.node, self.device)
        tiling = tiles.Problem(groups, left.rows, columns, panels, chunks, arithmetic, vector)
        variants, constants, arguments = self.kernels_for(commands, Product(left, right, out, epilogue, tiling, panel))
        access_width = widest_vector([channels], min(left.access_width, 16 // element.itemsize))
        constants |= {
            **self.arithmetic(),
            **_NO_WINDOW,
            **left.constants,
            "CHUNKS": chunks,
            "ACCESS_WIDTH": access_width,
            "COPIES_ASYNC": left.view.dtype == element and access_width * element.itemsize >= 4,
            "HAS_BIAS": bool(bias),
        }
        sizes = {"columns": columns, "panels": panels, "depth": depth, "channels": channels}
        code, pointers = epilogue_code(epilogue, out, out.shape[-1])
        arguments |= {name: CompileTime(size) if right.is_weight else size for name, size in sizes.items()}
        arguments |= {
            **pointers,
            **_NO_IMAGE,
            **left.arguments,
            "x": left.view,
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
        commands.launch("gemm", variants, constants, arguments, code)

    def kernels_for(self, commands: CudaCommands, product: Product) -> tuple[list[Variant], Constants, Arguments]:
        """The launch's variants, with the constants and arguments that describe the weights to them."""
        weights, chip = self._pack(commands, product.right, product.panel, element_type(self.node)), self.device.chip
        variants = tiles.variants_for(product.tiling, chip)
        arguments: Arguments = {"weights": weights}
        if weights.region is None and (large := self.for_hopper(product, weights)):
            variants.insert(0, hopper_gemm.variant(large, chip))
            arguments |= hopper_gemm.tile_arguments(large, chip)
        return variants, {"HAS_CONSTANT_WEIGHTS": weights.region is None}, arguments

    def for_hopper(self, product: Product, stored: View) -> hopper_gemm.DenseProduct | None:
        """The product as hopper_gemm.cu sees it, if that kernel takes it given enough rows."""
        if not product.is_plain:
            return None
        _, columns, taps, channels = map(static, product.right.shape)
        dense = hopper_gemm.DenseProduct(
            product.left.view,
            stored,
            product.out,
            product.left.rows,
            taps * channels,
            columns,
            element_type(self.node),
            product.tiling.arithmetic,
            has_residual=product.epilogue is not None and "full" in product.epilogue.kinds,
            is_convolution=isinstance(self.layer, SpatialParam),
        )
        return dense if hopper_gemm.takes(dense, self.device.chip) else None

    def laid_out(self, weight: Value, dtype: np.dtype, layout: Hashable, arrange: Arrange) -> View:
        """The weight on the device, as `arrange` moves its elements and in the type `dtype`."""
        if weight.dtype == dtype:
            return packed_weight(weight, self.device, layout, arrange)
        return weight.prepared((self.device, layout, dtype), lambda: self.constant(arrange(weight.constant), dtype))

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
            layout = (tuple(map(static, right.shape)), tuple(map(static, right.strides)), panel)
            self._packed[panel] = self.laid_out(right.view.weight, dtype, layout, functools.partial(in_panels, *layout))
        return self._packed[panel]


def in_panels(shape: Sequence[int], strides: Sequence[int], panel: int, weight: np.ndarray) -> np.ndarray:
    """A strided view [group, column, tap, channel] of the weight, as [group, panel, column, k]."""
    groups, columns, taps, channels = shape
    depth, panels = taps * channels, -(-taps * channels // panel)
    strided = np.lib.stride_tricks.as_strided(weight.ravel(), shape, [step * weight.itemsize for step in strides])
    padded = np.zeros((groups, columns, panels * panel), weight.dtype)
    padded[..., :depth] = strided.reshape(groups, columns, depth)
    return padded.reshape(groups, columns, panels, panel).swapaxes(1, 2)
