"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lite_core.backend import View
from lite_core.sizes import same
from lite_core.toolkit.gpu import as_dense_matrices
from lite_core.toolkit.layers import Epilogue
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.gemm import GemmKernel, OperandA, OperandB


class Linear(GemmKernel, op=("fc", "fused_fc")):
    """GEMM with a fused epilogue, on the tensor cores for 16 bits and TF32."""

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        x, weight, *bias = inputs
        depth, columns = weight.shape
        left = OperandA(x, math.prod(x.shape[:-1]), depth, 0)
        self.record_gemm(
            commands, left, OperandB(weight, (1, columns, 1, depth), (0, 1, 0, columns)), bias, out, epilogue
        )


class Matmul(GemmKernel, op=("matmul", "fused_matmul")):
    """Batched GEMM. The right operand is packed on each call."""

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        *batch, rows, columns = out.shape
        groups, depth = math.prod(batch), inputs[0].shape[-2 if self.layer.transpose_x else -1]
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
