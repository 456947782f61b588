"""Layers whose weights stay quantised in memory, and are widened as they are multiplied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import attrs

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.ops import BlockFormat, QuantisedFcParam
from lite_core.sizes import Dim, ceil_div, static
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.gpu import is_pointwise
from lite_core.toolkit.layers import Epilogue
from lite_cuda.arguments import Arguments, CompileTime
from lite_cuda.commands import CudaCommands
from lite_cuda.device import CudaDevice
from lite_cuda.kernels import hopper_gemm, quantised_gemv, quantised_weights, tiles
from lite_cuda.kernels.base import element_type
from lite_cuda.kernels.convolutions import Conv
from lite_cuda.kernels.few_rows import FewRows, FewRowsKernel
from lite_cuda.kernels.gemm import GemmKernel, OperandA, OperandB, Product
from lite_cuda.kernels.quantised_weights import SMALLEST_PIECE, Layout, QuantisedWeights
from lite_cuda.launches import Variant, exceeds, per_item
from lite_cuda.source import Constants

_LEAST_DEPTH = 64
# Past both of these, a tile's widening of its weights costs more than a launch that widens them all. Work is rows times
# weights, for each multiprocessor.
_MOST_WORK, _MOST_ROWS = 1 << 21, 64
_OWN_CHUNKS = 4


def _format(node: Node) -> BlockFormat:
    layer = layer_of(node)[0]
    return layer.format if isinstance(layer, QuantisedFcParam) else BlockFormat()


class _QuantisedLayer(GemmKernel):
    """A layer that it refuses gets float weights."""

    constants = (1, 2, 3)
    bias_position = 4
    fewest_weights: ClassVar[int]
    """A smaller layer saves little memory, and as floats it is open to more fusions, such as squeeze-and-excite's."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        packing, (x, weight, *_) = _format(node), node.inputs
        depth = static(x.shape[-1] if weight.rank == 2 else math.prod(weight.shape[1:]))
        if depth < _LEAST_DEPTH or depth * static(weight.shape[0]) < cls.fewest_weights:
            return "so few weights are quicker as floats"
        if packing.blocks(depth) > 1 and packing.block_size % SMALLEST_PIECE:
            return f"takes blocks of a multiple of {SMALLEST_PIECE} weights"
        if packing.codebook and packing.bits == 8:
            return "takes a codebook for up to 4 bits"
        return super().refuses(node)

    @classmethod
    def precision_of(cls, node: Node, device: CudaDevice) -> str:
        return f"{super().precision_of(node, device)} with {_format(node).bits}-bit weights"

    @classmethod
    def takes_float32_kernel(cls, node: Node, device: CudaDevice) -> Dim:
        layer, inputs, _ = layer_of(node)
        x, weight = inputs[:2]
        if weight.rank > 2 and not (layer.groups == 1 and is_pointwise(layer, weight.shape[2:])):
            return 0
        rows, depth, columns = math.prod(x.shape[:-1]), static(x.shape[-1]), static(weight.shape[0])
        product = FewRows(rows, depth, columns, 1, x.dtype, cls.math_mode(node, device))
        variants = list(quantised_gemv.variants(product, Layout.of(inputs, _format(node), depth), device.chip))
        return variants[-1].when if variants and not variants[-1].constants["USES_MMA"] else 0

    def prepare(self) -> None:
        super().prepare()
        self._weights: QuantisedWeights | None = None

    def kernels_for(self, commands: CudaCommands, product: Product) -> tuple[list[Variant], Constants, Arguments]:
        weights, tiled = self._uploaded(product.right.shape), tiles.variants_for(product.tiling, self.device.chip)
        few_rows = self._gemv_variants(product.left.rows, product.right.shape) if product.is_plain else []
        many_rows, arguments = self._on_widened_weights(commands, product, weights, tiled)
        variants = [*few_rows, *many_rows, *(attrs.evolve(variant, kernel="quantised_gemm") for variant in tiled)]
        return variants, {**weights.constants, "HAS_CONSTANT_WEIGHTS": True}, arguments | weights.arguments

    def _uploaded(self, shape: Sequence[Dim]) -> QuantisedWeights:
        self._weights = self._weights or quantised_weights.upload(self, _format(self.node), [*map(static, shape)])
        return self._weights

    def _gemv_variants(self, rows: Dim, shape: Sequence[Dim], matrices: int = 1) -> list[Variant]:
        (_, columns, _, depth), arithmetic = map(static, shape), self.math_mode(self.node, self.device)
        product = FewRows(rows, depth, columns, matrices, self.node.inputs[0].dtype, arithmetic)
        return list(quantised_gemv.variants(product, self._uploaded(shape).layout, self.device.chip))

    def _on_widened_weights(
        self, commands: CudaCommands, product: Product, weights: QuantisedWeights, tiled: Sequence[Variant]
    ) -> tuple[list[Variant], Arguments]:
        """For a large product on the tensor cores, the float kernels, after a launch that widens the weights once."""
        if product.tiling.arithmetic == "FLOAT32":
            return [], {}
        chip, count = self.device.chip, math.prod(map(static, product.right.shape))
        is_large = exceeds(product.left.rows, max(_MOST_WORK * chip.multiprocessors / count, _MOST_ROWS))
        *larger, smallest = (variant for variant in tiled if variant.constants["TILE_ROWS"] not in (16, 32))
        variants = [*(attrs.evolve(v, when=v.when * is_large) for v in larger), attrs.evolve(smallest, when=is_large)]
        widened = self._widened(commands, product, weights, is_large)
        arguments: Arguments = {"weights": widened}
        large = self.for_hopper(product, weights.packed)
        if large and (large.taps == 1 or large.channels % large.panel == 0):  # its layout is then the same
            variant, own = hopper_gemm.launch(commands, large, widened, is_large)
            variants, arguments = [variant, *variants], arguments | own
        return [attrs.evolve(v, constants={**v.constants, "HAS_CONSTANT_WEIGHTS": False}) for v in variants], arguments

    def _widened(self, commands: CudaCommands, product: Product, weights: QuantisedWeights, when: Dim) -> View:
        """The weights as floats in scratch memory, for the shapes for which `when` is 1."""
        tiling, element = product.tiling, element_type(self.node)
        out = commands.scratch((when * tiling.groups, tiling.panels, tiling.columns, product.panel), element)
        sizes = {"count": tiling.groups * tiling.panels * tiling.columns * tiling.chunks}
        sizes |= {"panels": tiling.panels, "columns": tiling.columns}
        constants = {**weights.constants, "PANEL": product.panel, "Element": element, "OWN_CHUNKS": _OWN_CHUNKS}
        arguments = {**weights.arguments, "out": out, **{name: CompileTime(size) for name, size in sizes.items()}}
        variant = per_item(ceil_div(sizes["count"], _OWN_CHUNKS))
        commands.launch("widen_weights", [variant], constants, arguments, only_if=when)
        return out


class QuantisedLinear(_QuantisedLayer, FewRowsKernel, op=("quantised_fc", "fused_quantised_fc")):
    """A matrix-vector product for few rows, and otherwise a GEMM that widens the weights as it loads them."""

    fewest_weights = 1 << 16

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        x, weight, _, _, *bias = inputs
        left = OperandA(x, math.prod(x.shape[:-1]), x.shape[-1], 0)
        self.record_gemm(commands, left, OperandB(weight, self._shape, (0, x.shape[-1], 0, 1)), bias, out, epilogue)

    def matrix_vector_variants(self, rows: Dim, matrices: int = 1) -> list[Variant]:
        return self._gemv_variants(rows, self._shape, matrices)

    def matrix_vector_weights(self, commands: CudaCommands, weight: View) -> tuple[Constants, Arguments]:
        weights = self._uploaded(self._shape)
        return weights.constants, weights.arguments

    def weight_format(self) -> object:
        weights = self._uploaded(self._shape)
        return _format(self.node), weights.constants, weights.packed.shape, element_type(self.node)

    @property
    def _shape(self) -> tuple[Dim, ...]:
        return 1, self.layer_inputs[1].shape[0], 1, self.layer_inputs[0].shape[-1]


class QuantisedConv(_QuantisedLayer, Conv, op=("quantised_conv2d", "fused_quantised_conv2d")):
    """Implicit GEMM that widens the weights as it loads them."""

    fewest_weights = 1 << 18

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if (reason := super().refuses(node)) is None and static(node.inputs[1].shape[1]) <= 4:
            return "the depthwise and first-layer kernels take float weights"
        return reason

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        super().record_layer(commands, [*inputs[:2], *inputs[4:]], out, epilogue)
