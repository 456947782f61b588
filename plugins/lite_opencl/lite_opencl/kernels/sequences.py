"""Norms, attention and recurrences."""

from __future__ import annotations

import math

from lite_core import ops
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import equal, maximum, select
from lite_core.toolkit.strided import dense_strides
from lite_core.toolkit.views import StridedAttentionParam
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FLOAT32, OpenCLKernel, Packed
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
        arguments = dict(zip(("scale", "bias"), weights), x=x, out=out)
        settings = dict(weights=len(weights), centres=self.param.op == "layer_norm", epsilon=self.param.epsilon)
        commands.launch(variant("layer_norm"), [rows * team], dict(arguments, rows=rows, n=n, team=team, **settings))


class Attention(OpenCLKernel, op=("attention", "strided_attention"), place=FLOAT32):
    """Scores, softmax and weighted sum in one launch, reading the heads in place."""

    def prepare(self) -> None:
        self.strided = StridedAttentionParam.of(self.node)

    def record(self, commands: OpenCLCommands, *views: View) -> None:
        *inputs, out = views
        layouts = self.strided.views
        (batch, heads, queries, depth), (*_, keys, value_depth) = layouts[0].shape, layouts[2].shape
        if keys == 0:
            commands.fill_with_zeros(out)
            return
        team = power_of_two(maximum(2 * value_depth - 1, 32), _LARGEST_ATTENTION_TEAM)
        arguments = dict(batch=batch, heads=heads, queries=queries, keys=keys, depth=depth, value_depth=value_depth)
        arguments.update(team=team, scale=self.strided.scale, masked=len(inputs) > 3, out=out)
        for name, view, layout in zip("qkv", inputs, layouts):
            arguments |= {name: view.part(view.shape, layout.offset), f"{name}_strides": layout.strides[:3]}
        for mask in inputs[3:]:
            steps = [select(equal(size, 1), 0, step) for size, step in zip(mask.shape, dense_strides(mask.shape))]
            arguments.update(mask=mask, mask_strides=steps)
        first, second, third, _ = dense_strides(out.shape)
        arguments["out_strides"] = (first, third, second) if self.strided.heads_last else (first, second, third)
        is_aligned = all(always_divides(4, depth, layout.offset, *layout.strides[:3]) for layout in layouts[:2])
        commands.launch(
            variant("attention", ALIGNED=is_aligned), [batch * heads * queries * team], arguments, group=SMALL_GROUP
        )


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
        arguments = dict(
            x=x,
            weight=self.weight.view(commands, weight),
            bias=bias,
            initial=initial,
            starts=starts,
            lengths=lengths,
            peepholes=peepholes[0] if peepholes else None,
            has_peepholes=bool(peepholes),
            room=commands.scratch((directions, batch, width + hidden)),
            y=y,
            state=state,
            fault=commands.fault_flag,
            code=commands.fault("a sequence's length is negative or runs past the rows of the input"),
            rows=x.shape[0],
            stride=self.param.stride,
            hidden=hidden,
            gates=self.param.gates,
            cell=_CELLS.index(self.param.cell),
            reverse=sum(bool(reverse) << i for i, reverse in enumerate(self.param.reverse)),
        )
        commands.launch(variant("recurrent"), (batch, directions), arguments, counts_groups=True)
