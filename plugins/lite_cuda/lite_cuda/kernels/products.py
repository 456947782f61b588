"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.ops import FcParam, MatmulParam
from lite_core.sizes import Dim, same, static
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.gpu import as_dense_matrices
from lite_core.toolkit.layers import Epilogue
from lite_cuda.arguments import Arguments, CompileTime, Divisor
from lite_cuda.commands import CudaCommands
from lite_cuda.device import CudaDevice
from lite_cuda.kernels import gemv
from lite_cuda.kernels.base import element_type, epilogue_code
from lite_cuda.kernels.few_rows import FewRows, FewRowsKernel
from lite_cuda.kernels.gemm import GemmKernel, OperandA, OperandB, Product
from lite_cuda.launches import Variant, per_item
from lite_cuda.source import Constants, is_half

if TYPE_CHECKING:
    from lite_core.testing import Case

_FEWEST_WEIGHTS, _LEAST_DEPTH = 1 << 15, 128  # for the matrix-vector kernel
_THIN_DEPTH, _THIN_ROWS, _THIN_COLUMNS = 32, 8, 4


class Linear(FewRowsKernel, op=("fc", "fused_fc")):
    """GEMM with a fused epilogue, on the tensor cores for 16 bits and TF32, or a matrix-vector product."""

    @classmethod
    def check_cases(cls) -> Iterator[Case]:
        """Products that are large enough for Hopper's kernel to take copies of their factors."""
        from lite_core.testing import Case

        rng = np.random.default_rng(8)
        for name, dtype, tolerance in (("large", np.float32, 2e-6), ("large, with an odd depth", np.float16, 2e-3)):
            inputs = [rng.normal(size=shape).astype(dtype) for shape in ((2051, 253), (253, 600), (600,))]
            yield Case(FcParam(), inputs, name=name, tolerance=tolerance, constants=(1, 2))

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        x, weight, *bias = inputs
        left = OperandA(x, math.prod(x.shape[:-1]), weight.shape[0], 0)
        self.record_gemm(commands, left, _as_operand(weight), bias, out, epilogue)

    def kernels_for(self, commands: CudaCommands, product: Product) -> tuple[list[Variant], Constants, Arguments]:
        variants, constants, arguments = super().kernels_for(commands, product)
        return [*self.matrix_vector_variants(product.left.rows), *variants], constants, arguments

    def matrix_vector_variants(self, rows: Dim, matrices: int = 1) -> list[Variant]:
        return self._gemv_variants(self.node, self.device, rows, matrices)

    @classmethod
    def _gemv_variants(cls, node: Node, device: CudaDevice, rows: Dim, matrices: int = 1) -> list[Variant]:
        weight, element = layer_of(node)[1][1], element_type(node)
        if not weight.is_constant or static(weight.type.size) < _FEWEST_WEIGHTS or weight.shape[0] < _LEAST_DEPTH:
            return []
        (depth, columns), arithmetic = map(static, weight.shape), cls.math_mode(node, device)
        return list(gemv.variants(FewRows(rows, depth, columns, matrices, element, arithmetic), device.chip))

    @classmethod
    def takes_float32_kernel(cls, node: Node, device: CudaDevice) -> Dim:
        variants = cls._gemv_variants(node, device, math.prod(node.inputs[0].shape[:-1]))
        return variants[-1].when if variants and not is_half(element_type(node)) else 0

    def matrix_vector_weights(self, commands: CudaCommands, weight: View) -> tuple[Constants, Arguments]:
        element = element_type(self.node)
        packed = self._pack(commands, _as_operand(weight), gemv.PANEL_BYTES // element.itemsize, element)
        return {}, {"weights": packed, "panels": CompileTime(packed.shape[1])}

    def weight_format(self) -> object:
        return element_type(self.node)


def _as_operand(weight: View) -> OperandB:
    depth, columns = weight.shape
    return OperandB(weight, (1, columns, 1, depth), (0, 1, 0, columns))


class Matmul(GemmKernel, op=("matmul", "fused_matmul")):
    """Batched GEMM, whose right operand is packed on each call. Thin, shallow matrices are multiplied in place."""

    @classmethod
    def check_cases(cls) -> Iterator[Case]:
        from lite_core.testing import Case

        rng = np.random.default_rng(10)
        for name, shapes, flags in (
            ("a few rows", ((70, 4, 16), (70, 16, 45)), ()),
            ("one column, transposed", ((3, 5, 9, 40), (5, 1, 9)), (True, True)),
            ("wide matrices", ((3, 40, 33), (3, 33, 50)), ()),
        ):
            yield Case(MatmulParam(*flags), [rng.normal(size=shape).astype(np.float32) for shape in shapes], name=name)

    @classmethod
    def takes_float32_kernel(cls, node: Node, device: CudaDevice) -> Dim:
        return int(_is_thin(node))

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        *batch, rows, columns = out.shape
        groups, depth = math.prod(batch), inputs[0].shape[-2 if self.layer.transpose_x else -1]
        if _is_thin(self.node):
            self._record_thin(commands, inputs, out, epilogue, static(depth))
            return
        x = as_dense_matrices(commands, inputs[0], batch, transposed=self.layer.transpose_x)
        if all(same(size, 1) for size in inputs[1].shape[:-2]):
            y, groups, rows = inputs[1], 1, groups * rows
        else:
            y = as_dense_matrices(commands, inputs[1], batch)
        y = y.part(y.shape)  # never packed at load, since the sizes here may be another operand's open ones
        strides = (depth * columns, depth, 0, 1) if self.layer.transpose_y else (depth * columns, 1, 0, columns)
        right = OperandB(y, (groups, columns, 1, depth), strides, is_weight=False)
        self.record_gemm(
            commands, OperandA(x, rows, depth, rows * depth), right, (), out, epilogue, groups_are_channels=False
        )

    def _record_thin(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None, depth: int
    ) -> None:
        *batch, rows, columns = out.shape
        code, arguments = epilogue_code(epilogue, out, columns)
        arguments |= {"count": out.size, "rows": Divisor(rows), "columns": Divisor(columns), "out_channels": columns}
        arguments["depth"] = CompileTime(depth)
        depth_is_last = not self.layer.transpose_x, self.layer.transpose_y
        for name, operand, lines, is_last in zip("xy", inputs, (rows, columns), depth_is_last):
            is_shared = all(same(size, 1) for size in operand.shape[:-2])
            arguments[name] = operand if is_shared else as_dense_matrices(commands, operand, batch)
            arguments[f"{name}_strides"] = [0 if is_shared else lines * depth, *((depth, 1) if is_last else (1, lines))]
        commands.launch("thin_matmul", [per_item(out.size)], {"VECTOR": 1}, arguments, code)


def _is_thin(node: Node) -> bool:
    """Whether a thread for each element of the result would read little, or what its neighbours read."""
    param, (x, y), _ = layer_of(node)
    rows, depth = x.shape[-2:][:: -1 if param.transpose_x else 1]
    columns = y.shape[-2 if param.transpose_y else -1]

    def is_within(size: Dim, most: int) -> bool:
        return isinstance(size, int) and size <= most

    has_few_rows = is_within(rows, _THIN_ROWS) and (is_within(columns, _THIN_ROWS) or not param.transpose_y)
    return is_within(depth, _THIN_DEPTH) and (has_few_rows or is_within(columns, _THIN_COLUMNS))
