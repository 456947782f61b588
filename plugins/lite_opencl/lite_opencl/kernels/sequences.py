"""Norms, attention and recurrences."""

from __future__ import annotations

import math
from typing import Any

from lite_core import ops
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import maximum
from lite_core.toolkit.strided import dense_strides
from lite_core.toolkit.views import StridedAttentionParam
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FLOAT32, OpenCLKernel, Packed, broadcasting_strides
from lite_opencl.templates import variant
from lite_opencl.tuning import SMALL_GROUP, always_divides, power_of_two

_CELLS = ("gru", "gru_reset_first", "lstm", "tanh", "relu")
_MOST_DIRECTIONS = 31
_LARGEST_ATTENTION_TEAM = 64


class LayerNorm(OpenCLKernel, op=ops.LayerNormParam.ops, place=FLOAT32):
    """A team of items to each row."""

    def record(self, commands: OpenCLCommands, x: View, *views: View) -> None:
        *weights, out = views
        rows, n = math.prod(x.shape[:-1]), x.shape[-1]
        team = commands.tuning.team(rows, n)
        launch = commands.launch(variant("layer_norm"), [rows * team])
        launch.set(x=x, out=out, **dict(zip(("scale", "bias"), weights)), weights=len(weights))
        launch.set(rows=rows, n=n, team=team, centres=self.param.op == "layer_norm", epsilon=self.param.epsilon)


class Attention(OpenCLKernel, op=("attention", "strided_attention"), place=FLOAT32):
    """Scores, softmax and weighted sum in one launch, reading the heads in place."""

    def prepare(self) -> None:
        self.strided = StridedAttentionParam.of(self.node)

    def record(self, commands: OpenCLCommands, *views: View) -> None:
        *inputs, out = views
        layouts: Any = self.strided.views
        (batch, heads, queries, depth), (*_, keys, value_depth) = layouts[0].shape, layouts[2].shape
        if keys == 0:
            commands.fill_with_zeros(out)
            return
        team = power_of_two(maximum(2 * value_depth - 1, 32), _LARGEST_ATTENTION_TEAM)
        is_aligned = all(always_divides(4, depth, layout.offset, *layout.strides[:3]) for layout in layouts[:2])
        kernel = variant("attention", ALIGNED=is_aligned)
        launch = commands.launch(kernel, [batch * heads * queries * team], group=SMALL_GROUP)
        launch.set(batch=batch, heads=heads, queries=queries, keys=keys, depth=depth, value_depth=value_depth)
        launch.set(team=team, scale=self.strided.scale)
        for name, view, layout in zip("qkv", inputs, layouts):
            launch.set(**{name: view.part(view.shape, layout.offset), f"{name}_strides": layout.strides[:3]})
        for mask in inputs[3:]:
            launch.set(masked=True, mask=mask, mask_strides=broadcasting_strides(mask))
        first, second, third, _ = dense_strides(out.shape)
        launch.set(out=out, out_strides=(first, third, second) if self.strided.heads_last else (first, second, third))


class Recurrent(OpenCLKernel, op="recurrent", place=FLOAT32):
    """A work-group takes each sequence and direction through all its steps, in one launch."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if len(node.param.reverse) > _MOST_DIRECTIONS:
            return f"takes up to {_MOST_DIRECTIONS} directions"
        return None if node.inputs[1].type.is_static else "the weight has an open size"

    def prepare(self) -> None:
        self.weight = Packed(self.node.inputs[1], self.device, lambda weight: weight.mT, padded_axes=0)

    def record(self, commands: OpenCLCommands, x: View, weight: View, bias: View, initial: View, *views: View) -> None:
        starts, lengths, *peepholes, y, state = views
        (directions, width, hidden), batch = weight.shape, starts.shape[0]
        commands.fill_with_zeros(y)
        param, packed = self.param, self.weight.view(commands, weight)
        launch = commands.launch(variant("recurrent"), (batch, directions), counts_groups=True)
        launch.set(x=x, weight=packed, bias=bias, initial=initial, starts=starts, lengths=lengths, y=y, state=state)
        launch.set(room=commands.scratch((directions, batch, width + hidden)), fault=commands.fault_flag)
        launch.set(code=commands.fault("a sequence's length is negative or runs past the rows of the input"))
        launch.set(rows=x.shape[0], stride=param.stride, hidden=hidden)
        launch.set(gates=param.gates, cell=_CELLS.index(param.cell))
        launch.set(reverse=sum(bool(reverse) << i for i, reverse in enumerate(param.reverse)))
        if peepholes:
            launch.set(peepholes=peepholes[0], has_peepholes=True)
