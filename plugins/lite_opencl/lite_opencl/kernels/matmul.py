"""Products of two matrices that are known only at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lite_core.backend import View
from lite_core.sizes import ceil_div
from lite_core.toolkit.gpu import as_dense_matrices
from lite_core.toolkit.strided import broadcast_strides, collapse
from lite_opencl.commands import OpenCLCommands
from lite_opencl.epilogues import FusedEpilogue
from lite_opencl.kernels.base import OpenCLLayer
from lite_opencl.tuning import SMALL_GROUP

_BATCH_AXES = 3


class Matmul(OpenCLLayer, op=("matmul", "fused_matmul")):
    """Reads both operands through strides, so transposes and broadcasts cost nothing."""

    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, epilogue: FusedEpilogue) -> None:
        *batch, rows, columns = out.shape
        if len(batch) > _BATCH_AXES:
            inputs = [as_dense_matrices(commands, view, batch) for view in inputs]
        x, y = inputs
        steps = [[s * math.prod(v.shape[-2:]) for s in broadcast_strides(v.shape[:-2], batch)] for v in inputs]
        shape, x_steps, y_steps = ((*[1] * _BATCH_AXES, *row)[-_BATCH_AXES:] for row in collapse(batch, *steps))
        x_matrix = (1, x.shape[-1]) if self.layer.transpose_x else (x.shape[-1], 1)
        y_matrix = (1, y.shape[-1]) if self.layer.transpose_y else (y.shape[-1], 1)
        items = math.prod(batch) * ceil_div(rows, 4) * ceil_div(columns, 4)
        launch = commands.launch(epilogue.variant("matmul"), [items], group=SMALL_GROUP)
        launch.set(x=x, y=y, out=out, x_strides=x_steps + x_matrix, y_strides=y_steps + y_matrix, **epilogue.arguments)
        launch.set(batch=shape, rows=rows, columns=columns, depth=x.shape[-2 if self.layer.transpose_x else -1])
