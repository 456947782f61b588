"""Launching gemm.cu, which does all matrix products and all convolutions that are not depthwise."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar

import attrs
import numpy as np

from lite_core.backend import View, packed_weight
from lite_core.graph import Value
from lite_core.sizes import Dim, ceil_div, same, static
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_cuda.arguments import Arguments, CompileTime, Divisor, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels import hopper_gemm, tiles
from lite_cuda.kernels.base import ProductKernel, element_type, epilogue_code, window_constants
from lite_cuda.kernels.windows import Windows
from lite_cuda.launches import Variant, per_item, vector_width, widest_vector
from lite_cuda.source import Constants, is_half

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
    windows: Windows | None = None
    """The same windows for TMA, if they are of a channels-last image and not transposed."""


@attrs.frozen(eq=False)
class Shortcut:
    """A 1x1 convolution of another image, whose panels follow the layer's own. Those must be whole."""

    pixels: Windows
    weight: View


_NO_WINDOW = window_constants((1, 1), (1, 1), (1, 1))
_NO_WINDOW |= {"IS_POINTWISE": True, "IS_TRANSPOSED": False, "PATCH_Y": 1, "PATCH_X": 1, "ENDS_IN_MID_PAIR": False}
_NO_IMAGE: Arguments = dict.fromkeys(("height", "width", "y_stride", "x_stride"), CompileTime(0))
_NO_IMAGE |= {"channel_stride": CompileTime(1), "out_width": Divisor(1), "out_height": Divisor(1)}
_NO_IMAGE |= {"pad_y": 0, "pad_x": 0}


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
    shortcut: Shortcut | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it multiplies one dense matrix by another."""
        return same(self.tiling.groups, 1) and not self.left.constants  # only a window needs constants

    @property
    def residual(self) -> int | None:
        """Which of the epilogue's operands is a tensor of floats as large as the result."""
        operands = zip(self.epilogue.operands, self.epilogue.kinds) if self.epilogue else ()
        are_residuals = [kind == "full" and (is_half(x.dtype) or x.dtype == np.float32) for x, kind in operands]
        return are_residuals.index(True) if any(are_residuals) else None


class GemmKernel(LayerKernel, ProductKernel):
    bias_position: ClassVar[int] = 2

    def prepare(self) -> None:
        self._packed: dict[Hashable, View] = {}
        biases = [value.constant for value in self.layer_inputs[self.bias_position :][:1] if value.is_constant]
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
        shortcut: Shortcut | None = None,
    ) -> None:
        groups, columns, taps, channels = right.shape
        element, depth = element_type(self.node), taps * channels
        chunks = 4 if right.is_weight and isinstance(depth, int) and depth * element.itemsize <= 64 else 8
        panel = chunks * 16 // element.itemsize
        panels, vector = ceil_div(depth, panel), widest_vector([columns, out.shape[-1]], vector_width(out))
        panels += ceil_div(shortcut.weight.shape[1], panel) if shortcut else 0
        arithmetic = self.math_mode(self.node, self.device)
        tiling = tiles.Problem(groups, left.rows, columns, panels, chunks, arithmetic, vector)
        product = Product(left, right, out, epilogue, tiling, panel, shortcut)
        variants, constants, arguments = self.kernels_for(commands, product)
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
        sets_residual = "" if product.residual is None else f"operands.v{product.residual} = value;"
        code += f"template <class T>\nDEVICE void set_residual(Operands &operands, T value) {{ {sets_residual} }}\n"
        own_constants, own_arguments = _shortcut_description(shortcut, element)
        commands.launch("gemm", variants, constants | own_constants, arguments | own_arguments, code)

    def kernels_for(self, commands: CudaCommands, product: Product) -> tuple[list[Variant], Constants, Arguments]:
        """The launch's variants, with the constants and arguments that describe the weights to them."""
        right, element, chip = product.right, element_type(self.node), self.device.chip
        weights = self._pack(commands, right, product.panel, element, product.shortcut)
        large = self.for_hopper(product, weights) if weights.region is None else None
        variants = tiles.variants_for(
            product.tiling, chip, hopper_gemm.row_threshold(large, chip) if large else math.inf
        )
        arguments: Arguments = {"weights": weights}
        if large:
            by_tap = weights
            if large.taps > 1 and large.channels % large.panel:
                by_tap = self._pack(commands, right, product.panel, element, product.shortcut, pads_taps=True)
            variant, own = hopper_gemm.launch(commands, large, by_tap)
            variants, arguments = [variant, *variants], arguments | own
        return variants, {"HAS_CONSTANT_WEIGHTS": weights.region is None}, arguments

    def for_hopper(self, product: Product, stored: View) -> hopper_gemm.DenseProduct | None:
        """The product as hopper_gemm.cu sees it, if that kernel takes it given enough rows."""
        left, epilogue, residual = product.left, product.epilogue, product.residual
        if not (product.is_plain or (left.windows and same(product.tiling.groups, 1))) or product.tiling.chunks != 8:
            return None
        _, columns, taps, channels = map(static, product.right.shape)
        dense = hopper_gemm.DenseProduct(
            left.view,
            left.windows,
            product.shortcut.pixels if product.shortcut else None,
            stored,
            epilogue.operands[residual] if epilogue and residual is not None else None,
            bool(epilogue and epilogue.operands),
            product.out,
            left.rows,
            taps,
            channels,
            columns,
            element_type(self.node),
            product.tiling.arithmetic,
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

    def _pack(
        self,
        commands: CudaCommands,
        right: OperandB,
        panel: int,
        dtype: np.dtype,
        shortcut: Shortcut | None = None,
        *,
        pads_taps: bool = False,
    ) -> View:
        """The right operand packed as [group, panel, column, k], and padded with zeros, optionally after each tap."""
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
        layout = (tuple(map(static, right.shape)), tuple(map(static, right.strides)), panel, pads_taps)
        if layout in self._packed:
            return self._packed[layout]
        arrange = functools.partial(in_panels, *layout[:3], pads_taps=pads_taps)
        if shortcut and (other := shortcut.weight.weight):
            shape = (1, static(columns), 1, static(other.shape[1]))
            appended = in_panels(shape, (0, shape[3], 0, 1), panel, np.asarray(other.constant))
            packed = self.constant(
                np.concatenate([arrange(np.asarray(right.view.weight.constant)), appended], 1), dtype
            )
        else:
            packed = self.laid_out(right.view.weight, dtype, layout, arrange)
        return self._packed.setdefault(layout, packed)


def _shortcut_description(shortcut: Shortcut | None, element: np.dtype) -> tuple[Constants, Arguments]:
    names = "SHORTCUT_CHANNELS", "SHORTCUT_STRIDE_Y", "SHORTCUT_STRIDE_X"
    if shortcut is None:
        sizes: Arguments = dict.fromkeys(("shortcut_height", "shortcut_width"), CompileTime(0))
        return dict.fromkeys(names, 0), {"shortcut": NullPointer(element), **sizes}
    image, (_, height, width, channels) = shortcut.pixels.image, shortcut.pixels.image.shape
    arguments: Arguments = {"shortcut": image, "shortcut_height": height, "shortcut_width": width}
    arguments |= {"out_height": Divisor(shortcut.pixels.counts[0]), "out_width": Divisor(shortcut.pixels.counts[1])}
    return dict(zip(names, (static(channels), *shortcut.pixels.layer.strides))), arguments


def in_panels(
    shape: Sequence[int], strides: Sequence[int], panel: int, weight: np.ndarray, *, pads_taps: bool = False
) -> np.ndarray:
    """A strided view [group, column, tap, channel] of the weight, as [group, panel, column, k]."""
    groups, columns, taps, channels = shape
    runs, length = (taps, channels) if pads_taps else (1, taps * channels)
    panels = -(-length // panel)
    strided = np.lib.stride_tricks.as_strided(weight.ravel(), shape, [step * weight.itemsize for step in strides])
    padded = np.zeros((groups, columns, runs, panels * panel), weight.dtype)
    padded[..., :length] = strided.reshape(groups, columns, runs, length)
    return padded.reshape(groups, columns, runs * panels, panel).swapaxes(1, 2)
