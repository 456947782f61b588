"""Layer norm, RMS norm and softmax."""

from __future__ import annotations

import math

from lite_core import ops
from lite_core.backend import View
from lite_core.toolkit.kernels import Softmax
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FloatKernel
from lite_opencl.templates import variant


class LayerNorm(FloatKernel, op=ops.LayerNormParam.ops):
    """A team of work-items shares each row."""

    def record(self, commands: OpenCLCommands, x: View, *views: View) -> None:
        *weights, out = views
        rows, n = math.prod(x.shape[:-1]), x.shape[-1]
        team = commands.tuning.team(rows, n)
        launch = commands.launch(variant("layer_norm"), [rows * team])
        launch.set(x=x, out=out, **dict(zip(("scale", "bias"), weights)), weights=len(weights))
        launch.set(rows=rows, n=n, team=team, subtracts_mean=self.param.op == "layer_norm", epsilon=self.param.epsilon)


class AnySoftmax(FloatKernel, op=Softmax.ops, alias="any", priority=-1):
    """Softmax or log-softmax that also takes float16."""

    record = Softmax.record
