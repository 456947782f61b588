"""Layers on integers: how they pack their weights, and the fields of their records."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from lite_core import TensorType, ops
from lite_core.backend import View
from lite_core.graph import Value
from lite_core.sizes import ceil_div, same, static
from lite_cpu.command_buffer import Record, enum_value
from lite_cpu.commands import CpuCommands, LoadTimeCommands
from lite_cpu.integer_params import IntegerLayerParam, Lookup, Requantise, StepOperands
from lite_cpu.layers.byte_weights import pack_byte_weights
from lite_cpu.layers.kinds import Layer, plain_window, pool_fields, sliding_windows
from lite_cpu.layers.sparse import merge_groups
from lite_cpu.processor import ByteGemm, Processor

_PLANAR_CHANNELS = 4  # NCHW input is interleaved into 32-bit words


class IntegerLayer(Layer[IntegerLayerParam]):
    def prepare(self, weights: Sequence[Value], at_load: LoadTimeCommands) -> None:
        self._steps = [_step_fields(step, at_load) for step in self.param.steps]
        self._packed: Record = {}
        self._integers: Record = {}
        if not isinstance(layer := self.param.layer, ops.QuantisedConvParam | ops.QuantisedFcParam):
            return
        weight, _, zero_point, *_ = weights
        groups = self.param.groups
        zero_points = np.broadcast_to(zero_point.constant.reshape(-1), static(weight.shape[0])).astype(np.int32)
        if isinstance(layer, ops.QuantisedConvParam) and groups > 1 and weight.shape[:2] == (groups, 1):
            self._pack_depthwise(layer, weight.constant[:, 0] - zero_points[:, None, None], at_load)
        else:
            self._pack_for_gemm(weight, zero_points - 128 * (weight.dtype == np.uint8), groups, at_load)

    def fields(self, commands: CpuCommands, x: TensorType, weights: Sequence[View], out: TensorType) -> Record:
        layer, (own, quantisation, steps) = self.param.layer, self.param.split(weights)
        if isinstance(layer, ops.PoolParam | ops.AdaptivePoolParam):
            fields = pool_fields(layer, x.shape, out.shape)
        elif isinstance(layer, ops.QuantisedConvParam):
            fields = sliding_windows(layer, own[0].shape[2:], x.shape, out.shape)
        elif self.param.op == "integer_elementwise" and x.rank == 4:
            fields = {"rows": plain_window(x.shape[1]), "columns": plain_window(x.shape[2])}
        else:
            fields = {"rows": plain_window(math.prod(x.shape[:-1])), "columns": plain_window(1)}
        channels, out_channels = ((1, *shape)[-1] for shape in (x.shape, out.shape))
        scales, bias = (own[1], own[3:]) if self._packed else (own[0] if own else None, own[1:])
        integers = {
            **self._integers,
            "input": tuple(quantisation) or None,
            "channel_scales": scales,
            "image_stride": channels if scales and len(scales.shape) == 4 and not same(scales.shape[0], 1) else 0,
            "requantisations": [known | _operand_fields(operands) for known, operands in zip(self._steps, steps)],
        }
        return {
            "kind": enum_value("layer", "elementwise"),
            **fields,
            **self._packed,
            "channels": _PLANAR_CHANNELS if self.is_planar else channels,
            "out_channels": out_channels,
            "planes": channels if self.is_planar else 0,
            "type": enum_value("type", x.dtype),
            "out_type": enum_value("type", out.dtype),
            "integers": integers,
            "bias": bias[0] if bias else None,
        }

    def _pack_for_gemm(self, weight: Value, zero_points: np.ndarray, groups: int, at_load: LoadTimeCommands) -> None:
        """The zero points are those of the weights as signed bytes."""
        gemm, has_zero_points = next(at_load.processor.byte_gemms()), zero_points.any()
        narrowest = 1 if has_zero_points else gemm.column_granule  # a zero between two groups must mean zero
        merged_groups = merge_groups(np.empty((len(zero_points), 0, 1, 1)), groups, None, narrowest)[1]
        columns_touch = merged_groups == 1 and getattr(self.param.layer, "dilations", (1, 1))[1] == 1
        layout = groups, narrowest, self.is_planar, columns_touch
        packed = pack_byte_weights(weight, at_load.device, gemm, layout, functools.partial(_as_runs, *layout))
        depth = math.prod(map(static, weight.shape[1:]))
        self._packed = {"kind": enum_value("layer", "convolution"), "weight": packed.panels, "groups": merged_groups}
        self._integers = {
            "gemm": gemm.index,
            "summaries": packed.summaries,
            "weight_sums": at_load.constant(packed.column_sums.ravel() - depth * zero_points, np.int32),
        }
        if has_zero_points:
            ones = _as_runs(1, 1, self.is_planar, columns_touch, np.ones((1, *map(static, weight.shape[1:])), np.int8))
            self._integers["ones"] = _packed_column(ones, gemm, at_load)
            self._integers["weight_zero_points"] = at_load.constant(zero_points, np.int32)

    def _pack_depthwise(self, layer: ops.QuantisedConvParam, filters: np.ndarray, at_load: LoadTimeCommands) -> None:
        """`filters` are [channel, row, column], less their zero points. See native/quantised/depthwise.h."""
        (channels, height, width), lanes, stride = filters.shape, at_load.processor.lanes, layer.strides[0]
        per_word = 4 if _multiplies_bytes(at_load.processor) and -128 <= filters.min() <= filters.max() <= 127 else 2
        word_rows = static(ceil_div(height, per_word))
        at_once = 2 if layer.dilations[0] == 1 and height + stride <= word_rows * per_word else 1
        rows = np.zeros((channels + -channels % lanes, at_once, word_rows * per_word, width), f"i{4 // per_word}")
        for row in range(at_once):
            rows[:channels, row, row * stride : row * stride + height] = filters
        words = rows.reshape(-1, lanes, at_once, word_rows, per_word, width).transpose(0, 3, 5, 2, 1, 4)
        self._packed = {
            "kind": enum_value("layer", "depthwise"),
            "weight": at_load.constant(words.ravel(), words.dtype),
        }
        sums = at_load.constant(filters.sum((1, 2)), np.int32)
        self._integers = {"rows_per_word": per_word, "rows_at_once": at_once, "weight_sums": sums}


def _multiplies_bytes(processor: Processor) -> bool:
    return processor.has("avx512_vnni" if processor.instruction_set_name == "avx512" else "avx_vnni")


def _as_runs(groups: int, narrowest: int, is_planar: bool, columns_touch: bool, weight: np.ndarray) -> np.ndarray:
    """A product's or a convolution's weight as [groups, columns, taps, depth]."""
    if weight.ndim == 2:
        return weight[None, :, None]
    weight, groups, _ = merge_groups(weight, groups, None, narrowest)
    if is_planar:
        weight = np.pad(weight, [(0, 0), (0, _PLANAR_CHANNELS - weight.shape[1]), (0, 0), (0, 0)])
    outputs, _, height, width = weight.shape
    return weight.transpose(0, 2, 3, 1).reshape(groups, outputs // groups, height * (1 if columns_touch else width), -1)


def _packed_column(runs: np.ndarray, gemm: ByteGemm, at_load: LoadTimeCommands) -> View:
    column = Value(TensorType(runs.dtype, runs.shape), None, constant=runs)
    return pack_byte_weights(column, at_load.device, gemm, "runs", lambda array: array).panels


def _step_fields(step: Lookup | Requantise, at_load: LoadTimeCommands) -> Record:
    if isinstance(step, Lookup):
        return {"table": at_load.constant(np.frombuffer(step.table, np.uint8), np.uint8)}
    least, greatest = step.quantise.range_of(np.dtype(np.uint8))
    rounding = {"multiplies": step.quantise.multiplies, "ties_away": step.quantise.ties == "away"}
    fields: Record = {"least": least, "greatest": greatest, **rounding}
    if step.activation is None:
        return fields
    if step.activation.op == "hard_swish":
        return fields | {"activation": enum_value("activation", "hard_swish")}
    low, high = (
        (step.activation.low, step.activation.high) if isinstance(step.activation, ops.ClipParam) else (0, math.inf)
    )
    return fields | {"activation": enum_value("activation", "clamp"), "low": min(low, high), "high": high}


def _operand_fields(operands: StepOperands[View]) -> Record:
    fields: Record = {"input": tuple(operands.input) or None, "output": tuple(operands.output) or None}
    if operands.residual:
        fields |= {"residual": operands.residual[0], "of_residual": tuple(operands.residual[1:])}
    return fields
