"""Convolutions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lite_core import ops
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim, ceil_div, same
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.strided import broadcast_strides, collapse, dense_strides
from lite_opencl import tiles
from lite_opencl.commands import OpenCLCommands
from lite_opencl.epilogues import Finish
from lite_opencl.kernels.base import FLOAT32, OpenCLLayer, Packed

_COLUMN_MULTIPLE = 8
_BATCH_AXES = 3


class _WeightedLayer(OpenCLLayer):
    @classmethod
    def refuses(cls, node: Node) -> str | None:
        weight = layer_of(node)[1][1]
        return super().refuses(node) if weight.type.is_static else "the weight has an open size"

    def _bias(self, inputs: Sequence[View], out: View) -> View:
        return inputs[2] if inputs[2:] else View.of_constant(np.zeros(out.shape[-1], np.float32), self.device)  # type: ignore[arg-type]

    def _multiply(
        self, commands: OpenCLCommands, finish: Finish, phases: int = 1, pointwise: bool = False, **arguments: Any
    ) -> None:
        rows, columns, depth = arguments["rows"], arguments["columns"], arguments["depth"]
        copies, is_transposed = arguments["groups"] * phases, isinstance(self.layer, ops.ConvTransposeParam)
        terms, is_common = depth * math.prod(arguments["window"]), depth % 4 == 0 and not is_transposed
        for choice in tiles.choose_tiles(commands.tuning, rows * copies, columns, terms, is_common=is_common):
            tile = choice.tile
            kernel = finish.variant(
                "convolution",
                ROWS=tile.rows,
                VECTORS=tile.vectors,
                UNROLL=tile.unroll,
                SPLIT=tile.splits,
                POINTWISE=pointwise,
                TRANSPOSED=is_transposed,
                ALIGNED_IN=depth % 4 == 0,
                ALIGNED_OUT=columns % 4 == 0,
            )
            lanes, blocks = tile.lanes(columns)
            grid = (ceil_div(rows, tile.rows) * lanes * choice.team, blocks, copies)
            everything = {**arguments, **finish.arguments, "lanes": lanes, "team": choice.team}
            commands.launch(kernel, grid, everything, group=tile.group, when=choice.when)


def geometry(param: Any, window: Sequence[Dim], x: View, out: View) -> dict[str, Any]:
    """The arguments that every kernel with a sliding window takes."""
    sizes = dict(zip(("in_height", "in_width", "out_height", "out_width"), (*x.shape[1:3], *out.shape[1:3])))
    return dict(
        sizes, x=x, out=out, window=window, strides=param.strides, dilations=param.dilations, pads=param.pads_before
    )


class Linear(_WeightedLayer, op=("fc", "fused_fc"), place=FLOAT32):
    """A register-tiled product with packed weights."""

    def prepare(self) -> None:
        self.weight = Packed(self.layer_inputs[1], self.device, _COLUMN_MULTIPLE)

    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, finish: Finish) -> None:
        depth, columns = inputs[1].shape
        buffers = dict(x=inputs[0], weight=self.weight.view(commands, inputs[1]), bias=self._bias(inputs, out), out=out)
        sizes = dict(rows=math.prod(out.shape[:-1]), columns=columns, depth=depth, groups=1)
        self._multiply(commands, finish, 1, True, **buffers, **sizes, window=(1, 1), strides=(1, 1))


class Convolution(_WeightedLayer, op=("conv2d", "fused_conv2d"), place=FLOAT32, priority=-1):
    """A register-tiled product that reads its windows in place."""

    def prepare(self) -> None:
        def arrange(weight: np.ndarray) -> np.ndarray:
            groups = self.layer.groups
            return weight.reshape(groups, len(weight) // groups, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)

        self.weight = Packed(self.layer_inputs[1], self.device, _COLUMN_MULTIPLE, arrange)

    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, finish: Finish) -> None:
        param, (channels, depth, *window) = self.layer, inputs[1].shape
        is_padded = not all(same(pad, 0) for pad in (*param.pads_before, *param.pads_after))
        self._multiply(
            commands,
            finish,
            pointwise=(*window, *param.strides) == (1, 1, 1, 1) and not is_padded,
            weight=self.weight.view(commands, inputs[1]),
            bias=self._bias(inputs, out),
            rows=math.prod(out.shape[:-1]),
            columns=channels // param.groups,
            depth=depth,
            groups=param.groups,
            **geometry(param, window, inputs[0], out),
        )


class TransposedConvolution(_WeightedLayer, op=("conv2d_transpose", "fused_conv2d_transpose"), place=FLOAT32):
    """One convolution for each phase of the stride, all in one launch."""

    def prepare(self) -> None:
        def arrange(weight: np.ndarray) -> np.ndarray:
            groups = self.layer.groups
            return weight.reshape(groups, len(weight) // groups, *weight.shape[1:]).transpose(0, 3, 4, 1, 2)

        self.weight = Packed(self.layer_inputs[1], self.device, _COLUMN_MULTIPLE, arrange)

    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, finish: Finish) -> None:
        param, (channels, columns, *window) = self.layer, inputs[1].shape
        self._multiply(
            commands,
            finish,
            phases=math.prod(param.strides),
            weight=self.weight.view(commands, inputs[1]),
            bias=self._bias(inputs, out),
            rows=out.shape[0] * math.prod(map(ceil_div, out.shape[1:3], param.strides)),
            columns=columns,
            depth=channels // param.groups,
            groups=param.groups,
            **geometry(param, window, inputs[0], out),
        )


class Depthwise(_WeightedLayer, op=("conv2d", "fused_conv2d"), place=FLOAT32, alias="depthwise"):
    """Reuses each pixel that it loads along a line of results."""

    PIXELS = 4
    GROUP = 128

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        param, (_, weight, *_), _ = layer_of(node)
        return super().refuses(node) if weight.shape[:2] == (param.groups, 1) else "takes one channel per group"

    def prepare(self) -> None:
        self.weight = Packed(self.layer_inputs[1], self.device, 4, lambda weight: weight[:, 0].transpose(1, 2, 0))

    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, finish: Finish) -> None:
        param, (channels, _, *window) = self.layer, inputs[1].shape
        is_aligned = channels % 4 == 0
        is_common = window in ([3, 3], [5, 5], [7, 7]) and param.dilations == (1, 1) and param.strides[1] <= 2
        is_unrolled = is_common and is_aligned and not commands.tuning.is_cpu
        kernel = finish.variant(
            "depthwise",
            PIXELS=self.PIXELS,
            WINDOW=window[0] * is_unrolled,  # type: ignore[arg-type]
            STRIDE=param.strides[1] * is_unrolled,
            ALIGNED=is_aligned,
        )
        batch, height, width, _ = out.shape
        arguments = dict(weight=self.weight.view(commands, inputs[1]), bias=self._bias(inputs, out))
        arguments |= geometry(param, window, inputs[0], out) | finish.arguments | dict(batch=batch, channels=channels)
        items = batch * height * ceil_div(width, self.PIXELS) * ceil_div(channels, 4)
        commands.launch(kernel, [items], arguments, group=self.GROUP)


class Matmul(OpenCLLayer, op=("matmul", "fused_matmul"), place=FLOAT32):
    """Reads both operands through strides, so transposes and broadcasts cost nothing."""

    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, finish: Finish) -> None:
        *batch, rows, columns = out.shape
        if len(batch) > _BATCH_AXES:
            inputs = [self._spread(commands, view, batch) for view in inputs]
        x, y = inputs
        steps = [[s * math.prod(v.shape[-2:]) for s in broadcast_strides(v.shape[:-2], batch)] for v in inputs]
        shape, *steps = ((*[1] * _BATCH_AXES, *row)[-_BATCH_AXES:] for row in collapse(batch, *steps))  # type: ignore[assignment]
        arguments = dict(x=x, y=y, out=out, batch=shape, rows=rows, columns=columns, **finish.arguments)
        arguments["depth"] = x.shape[-2 if self.layer.transpose_x else -1]
        for name, view, outer, flips in zip("xy", inputs, steps, (self.layer.transpose_x, self.layer.transpose_y)):
            arguments[f"{name}_strides"] = (*outer, *((1, view.shape[-1]) if flips else (view.shape[-1], 1)))
        items = math.prod(batch) * ceil_div(rows, 4) * ceil_div(columns, 4)
        commands.launch(finish.variant("matmul"), [items], arguments, group=128)

    @staticmethod
    def _spread(commands: OpenCLCommands, view: View, batch: Sequence[Dim]) -> View:
        """The operand with a matrix for each of the batch, whose axes can then be taken as one."""
        shape = (*batch, *view.shape[-2:])
        strides = broadcast_strides(view.shape, shape)
        if collapse(shape, strides) == collapse(shape, dense_strides(shape)):
            return view
        spread = commands.scratch(shape)
        commands.strided_copy(shape, view, strides, spread)
        return spread
