"""The kernels of norms, transformers and recurrent networks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import attrs
import numpy as np

from lite_core import ops
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim
from lite_core.toolkit.moments import GroupMomentsParam
from lite_core.toolkit.strided import broadcast_strides, dense_strides
from lite_core.toolkit.views import StridedAttentionParam
from lite_cpu.command_buffer import Record, enum_value
from lite_cpu.commands import CpuCommands
from lite_cpu.device import CpuDevice
from lite_cpu.kernels.base import FLOAT32, CpuKernel
from lite_cpu.layers.byte_weights import pack_byte_weights


class LayerNorm(CpuKernel, op=ops.LayerNormParam.ops, place=FLOAT32):
    """Takes the variance around the mean, so a large mean costs no accuracy."""

    def record(self, commands: CpuCommands, x: View, *views: View) -> None:
        *weights, out = views
        commands.add(
            "normalise",
            x=x,
            out=out,
            outer=math.prod(x.shape[:-1]),
            count=x.shape[-1],
            keeps_mean=self.param.op == "rms_norm",
            epsilon=self.param.epsilon,
            extremes=commands.take_extremes(),
            **dict(zip(("scale", "bias"), weights)),
        )


class GroupMoments(CpuKernel, op=GroupMomentsParam.ops, place=FLOAT32):
    """Reads the image once, a few pixels at a time, and merges their moments in float64."""

    def record(self, commands: CpuCommands, x: View, mean: View, factor: View) -> None:
        batch, *space, channels = x.shape
        sizes = {"batch": batch, "pixels": math.prod(space), "channels": channels, "groups": self.param.groups}
        commands.add("group_moments", x=x, mean=mean, factor=factor, epsilon=self.param.epsilon, **sizes)


def _mask_fields(masks: Sequence[View], scores: Sequence[Dim]) -> Record:
    fields: Record = {}
    for name, mask in zip(("mask", "keep"), masks):
        *strides, fields[f"{name}_key_stride"] = broadcast_strides(mask.shape, scores)
        fields[name] = (mask, *strides)
    return fields


class Attention(CpuKernel, op=("attention", "strided_attention"), place=FLOAT32):
    """Takes a few queries at a time, so their scores never leave the cache."""

    @classmethod
    def precision_of(cls, node: Node, device: CpuDevice) -> str:
        (*_, queries, depth), _, (*_, keys, _) = (view.shape for view in StridedAttentionParam.of(node).views)
        return device.rounding.precision_of_product(node, queries, depth, keys)

    def prepare(self) -> None:
        self.strided = StridedAttentionParam.of(self.node)

    def record(self, commands: CpuCommands, *views: View) -> None:
        *inputs, out = views
        (batch, heads, queries, depth), _, (_, _, keys, value_depth) = (view.shape for view in self.strided.views)
        fields: Record = {
            name: (source.part(view.shape, view.offset), *(view.strides or ())[:3])
            for name, source, view in zip(("query", "key", "value"), inputs, self.strided.views)
        }
        first, second, third, _ = dense_strides(out.shape)
        commands.add(
            "attention",
            **fields,
            **_mask_fields(inputs[3:], (batch, heads, queries, keys)),
            extremes=commands.take_extremes(),
            out=(out, first, third, second) if self.strided.heads_last else (out, first, second, third),
            batch=batch,
            heads=heads,
            queries=queries,
            keys=keys,
            depth=depth,
            value_depth=value_depth,
            nan_to_zero=self.strided.nan_to_zero,
            bfloat16_parts=self.bfloat16_parts(),
            scale=self.strided.scale,
        )


class QuantisedAttention(CpuKernel, op="quantised_attention", place=FLOAT32):
    """Multiplies bytes in both products. The scores never leave the cache."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if any(x.dtype.itemsize > 1 for x in node.inputs[0:9:3]):  # a pass makes signed ones unsigned
            return "takes bytes"
        weights = node.param.of_weights
        return None if weights is None or weights.low <= 0 <= weights.high <= 255 else "takes weights that fit bytes"

    @classmethod
    def precision_of(cls, node: Node, device: CpuDevice) -> str:
        return "int8"

    def record(self, commands: CpuCommands, *views: View) -> None:
        *inputs, out = views
        names, (batch, heads, queries, depth), keys = ("query", "key", "value"), inputs[0].shape, inputs[3].shape[2]
        quantised = "of_products", "of_scores", "of_weights"
        attention = {name: (x, *dense_strides(x.shape)[:3]) for name, x in zip((*names, "out"), (*inputs[0:9:3], out))}
        commands.add(
            "quantised_attention",
            attention={
                **attention,
                **_mask_fields(inputs[9:], (batch, heads, queries, keys)),
                "batch": batch,
                "heads": heads,
                "queries": queries,
                "keys": keys,
                "depth": depth,
                "value_depth": out.shape[3],
                "nan_to_zero": self.param.attention.nan_to_zero,
                "scale": self.param.attention.scale,
                "extremes": commands.take_extremes(),
            },
            **dict(zip(names, zip(inputs[1:9:3], inputs[2:9:3]))),
            **{name: (steps := getattr(self.param, name)) and attrs.astuple(steps) for name in quantised},
            gemm=next(commands.processor.byte_gemms()).index,
        )


class Recurrent(CpuKernel, op="recurrent", place=FLOAT32):
    """Each thread takes a direction and some sequences through all their steps, or a share of each wide step."""

    def prepare(self) -> None:
        weight, commands = self.node.inputs[1], self.at_load()
        self.packed = None
        if weight.is_constant:
            layout = "recurrent", self.param.gates
            self.packed = commands.pack_weight(weight, layout, lambda w: self._pack(commands, commands.borrow(w)))

    def _pack(self, commands: CpuCommands, weight: View) -> View:
        directions, _, hidden = weight.shape
        return commands.packed(weight, directions * self.param.gates, hidden, hidden, transposed=True)

    def record(self, commands: CpuCommands, x: View, weight: View, *views: View) -> None:
        *inputs, out, out_state = views
        commands.add(
            "recurrent",
            x=x,
            weight=self.packed or self._pack(commands, weight),
            **dict(zip(("bias", "state", "starts", "lengths", "peepholes"), inputs)),
            out=out,
            out_state=out_state,
            cell=enum_value("cell", self.param.cell),
            gates=self.param.gates,
            hidden=weight.shape[2],
            batch=out_state.shape[2],
            rows=x.shape[0],
            row_stride=self.param.stride,
            directions=[(is_reversed,) for is_reversed in self.param.reverse],
        )


def _by_vectors_of_units(lanes: int, weight: np.ndarray) -> np.ndarray:
    """weight[directions, hidden, 4 * hidden] as runs, in the order that native/kernels/quantised_lstm.h describes."""
    directions, hidden, _ = weight.shape
    padded = np.pad(weight.reshape(directions, hidden, 4, hidden), [(0, 0), (0, 0), (0, 0), (0, -hidden % lanes)])
    columns = padded.reshape(directions, hidden, 4, -1, lanes).swapaxes(2, 3).reshape(directions, hidden, -1)
    return columns.swapaxes(1, 2)[:, :, None]


class QuantisedLstm(CpuKernel, op="quantised_lstm", place=FLOAT32):
    """Multiplies in integers, with exact sums, and keeps the weights as bytes on every instruction set."""

    constants = (1,)

    def prepare(self) -> None:
        weight, lanes = self.node.inputs[1], self.device.processor.lanes
        self.weight_sums = self.at_load().constant(weight.constant.sum(1, np.int32), np.int32)
        # AMX's tiles would be mostly padding for the usual batch.
        self.gemm = next(self.device.processor.without("amx").byte_gemms())
        as_runs = functools.partial(_by_vectors_of_units, lanes)
        self.packed = pack_byte_weights(weight, self.device, self.gemm, "quantised_lstm", as_runs)

    def record(self, commands: CpuCommands, x: View, weight: View, *views: View) -> None:
        *inputs, out, out_state = views
        commands.add(
            "quantised_lstm",
            x=x,
            gemm=self.gemm.index,
            weight=self.packed.panels,
            summaries=self.packed.summaries,
            weight_sums=self.weight_sums,
            **dict(zip(("scales", "zero_points", "state", "lengths", "peepholes"), inputs)),
            out=out,
            out_state=out_state,
            hidden=weight.shape[1],
            batch=x.shape[1],
            steps=x.shape[0],
            couples_gates=self.param.couples_gates,
            keeps_ended=self.param.keeps_ended,
            clip=self.param.clip,
            directions=[(is_reversed,) for is_reversed in self.param.reverse],
        )


KERNELS = (LayerNorm, GroupMoments, Attention, QuantisedAttention, Recurrent, QuantisedLstm)
