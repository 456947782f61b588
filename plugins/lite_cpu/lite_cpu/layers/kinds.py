"""Each kind of layer: how it packs its weights, and the fields of its record."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from lite_core import Param, TensorType, ops
from lite_core.backend import View
from lite_core.graph import Value, numerics
from lite_core.sizes import Dim, round_up, static
from lite_core.toolkit.images import TO_LAST
from lite_core.toolkit.strided import dense_strides
from lite_cpu.bfloat16 import Bfloat16ConvParam, Bfloat16FcParam
from lite_cpu.command_buffer import Record, enum_value
from lite_cpu.commands import CpuCommands, LoadTimeCommands
from lite_cpu.layers.bfloat16 import weight_fields
from lite_cpu.layers.sparse import merge_groups, spans_of
from lite_cpu.params import SparseConvParam, UpsampleConcatParam

_Param = TypeVar("_Param", bound=Param)
_SMALLEST_NORMAL = np.finfo(np.float32).tiny
_FEWEST_WINOGRAD_CHANNELS = 8
_MOST_TRANSFORMED_WEIGHTS = 128 * 128
"""Input times output channels. Beyond it, Winograd's weight transform is faster to redo than to read from memory."""


def plain_window(size: Dim) -> Record:
    return {"size": size, "out_size": size, "kernel": 1, "stride": 1, "dilation": 1}


def sliding_windows(
    param: ops.ConvParam | ops.DeformConvParam | ops.QuantisedConvParam | ops.PoolParam,
    window: Sequence[Dim],
    x: Sequence[Dim],
    out: Sequence[Dim],
) -> Record:
    names = ("size", "out_size", "kernel", "stride", "dilation", "pad_before")
    axes = zip(x[1:], out[1:], window, param.strides, param.dilations, param.pads_before)
    return {name: dict(zip(names, axis)) for name, axis in zip(("slices", "rows", "columns")[-len(window) :], axes)}


def _is_denormal(array: np.ndarray) -> np.ndarray:
    return (array != 0) & (np.abs(array) < _SMALLEST_NORMAL)


def has_few_digits(weight: Value) -> bool:
    return weight.prepared("has few digits", lambda: numerics.has_few_digits(weight.constant))


def _flushed_bias(weights: Sequence[Value], out_axis: int, at_load: LoadTimeCommands) -> View | None:
    """The bias with its denormals set to zero in channels whose weights have decayed too, or None if it has none.

    Any other denormal in a bias may guard a logarithm, and makes the whole layer keep its denormals.
    """
    if len(weights) < 2 or not all(value.is_constant for value in weights):
        return None
    bias = weights[1].constant
    if np.abs(bias).min(initial=1) >= _SMALLEST_NORMAL or not (channels := np.flatnonzero(_is_denormal(bias))).size:
        return None
    rows = np.moveaxis(weights[0].constant, out_axis, 0)[channels].reshape(len(channels), -1)
    flushed = bias.copy()
    flushed[channels[_is_denormal(rows).any(1)]] = 0
    return at_load.constant(flushed)


class Layer(Generic[_Param]):
    """`weights` are the op's inputs after the image."""

    def __init__(self, param: _Param, weights: Sequence[Value], is_planar: bool, at_load: LoadTimeCommands) -> None:
        self.param = param
        self.is_planar = is_planar
        self.prepare(weights, at_load)

    def prepare(self, weights: Sequence[Value], at_load: LoadTimeCommands) -> None:
        """Pack what is constant."""

    def fields(self, commands: CpuCommands, x: TensorType, weights: Sequence[View], out: TensorType) -> Record:
        """The record, without an epilogue. `x` is the image's channels-last type."""
        raise NotImplementedError


class Linear(Layer[ops.FcParam]):
    """Runs as a pointwise convolution, of an image that is one pixel wide."""

    def prepare(self, weights: Sequence[Value], at_load: LoadTimeCommands) -> None:
        self._bias = _flushed_bias(weights, 1, at_load)
        self._packed = self._pack_constant(weights[0], at_load) if weights[0].is_constant else {}

    def _pack_constant(self, weight: Value, at_load: LoadTimeCommands) -> Record:
        def pack(matrix: np.ndarray) -> View:
            is_transposed = not matrix.flags.c_contiguous
            stored = at_load.borrow(matrix.T if is_transposed else matrix)
            return at_load.packed(stored, 1, *matrix.shape, transposed=is_transposed)

        return {"weight": at_load.pack_weight(weight, "fc", pack)}

    def fields(self, commands: CpuCommands, x: TensorType, weights: Sequence[View], out: TensorType) -> Record:
        depth, columns = weights[0].shape[:2]
        return {
            "kind": enum_value("layer", "convolution"),
            "rows": plain_window(math.prod(x.shape[:-1])),
            "columns": plain_window(1),
            "channels": depth,
            "out_channels": columns,
            "groups": 1,
            **(self._packed or {"weight": commands.packed(weights[0], 1, depth, columns, transposed=False)}),
            "bias": self._bias or (weights[1] if weights[1:] else None),
        }


def _paired(commands: CpuCommands, x: View, count: int, depth: int, columns: int) -> View:
    """Matrices x[count, columns, depth] as panels whose rows are interleaved in twos."""
    width = round_up(columns, commands.processor.lanes)
    out, shape = commands.zeros((count, depth, width)), (count, columns, depth // 2, 2)
    commands.strided_copy(shape, x, dense_strides(shape), out, (depth * width, 2, 2 * width, 1))
    return out


def _with_channels(weight: np.ndarray, multiple: int) -> np.ndarray:
    """The weight with its input channels padded with zeros to a multiple of this number."""
    spare = -weight.shape[1] % multiple
    return np.pad(weight, [(0, 0), (0, spare), (0, 0), (0, 0)]) if spare else weight


def _stacked(weight: np.ndarray) -> np.ndarray:
    """A 3-D filter as the 2-D one that reads the slices under it as further channels."""
    return weight if weight.ndim == 4 else weight.swapaxes(1, 2).reshape(len(weight), -1, *weight.shape[3:])


def _winograd_weights(at_load: LoadTimeCommands, packed: View, inputs: int, outputs: int) -> np.ndarray:
    transformed = at_load.scratch([packed.size * 4])
    at_load.add("winograd_weights", packed=packed, out=transformed, channels=inputs, out_channels=outputs)
    return transformed.memory.view(np.float32)


class Convolution(Layer[ops.ConvParam]):
    def prepare(self, weights: Sequence[Value], at_load: LoadTimeCommands) -> None:
        # Only `_pack_constant` reads the elements, so that the model cache need not keep the original.
        weight = np.broadcast_to(np.int8(0), weights[0].type.shape) if weights[0].is_constant else None
        self._groups = self.param.groups
        spans = spans_of(self.param, weights[0].shape)
        self._is_depthwise = self._groups > 1 and weights[0].shape[:2] == (self._groups, 1) and spans is None
        # A filter of small whole numbers has exact sums, which Winograd's algorithm would round.
        self._may_be_exact = weight is not None and has_few_digits(weights[0])
        self._bias = _flushed_bias(weights, 0, at_load)
        self._packed: Record = {}
        self._channel_multiple = 1  # NCHW input is padded with zero channels, to fill a pair
        if weight is not None and not self._is_depthwise:
            weight, self._groups, spans = merge_groups(_stacked(weight), self._groups, spans, at_load.processor.lanes)
        self._spans = None if spans is None else at_load.constant(spans, np.int32)
        if weight is None:
            return
        halves = self._has_half_panels(at_load, weight.shape)
        layout = (self.param.groups, self.is_planar, self._is_depthwise, halves)
        self._channel_multiple = 2 if self.is_planar and len(weight) <= at_load.processor.most_paired_columns else 1
        floats = at_load.pack_weight(weights[0], layout, functools.partial(self._pack_constant, at_load))
        outputs, inputs, *window = weight.shape
        self._packed = self._weight_fields(
            at_load, floats, (outputs, round_up(inputs, self._channel_multiple), *window)
        )
        if self._packed["allows_winograd"] and inputs * outputs <= _MOST_TRANSFORMED_WEIGHTS:
            transform = functools.partial(_winograd_weights, at_load, floats, inputs, outputs)
            transformed = weights[0].prepared((at_load.device, "winograd"), transform)
            self._packed["transformed_weight"] = at_load.borrow(transformed)

    def fields(self, commands: CpuCommands, x: TensorType, weights: Sequence[View], out: TensorType) -> Record:
        window = weights[0].shape[2 : x.rank]  # a bfloat16 weight has a further axis, for its parts
        slices = 1 if self._is_depthwise else math.prod(window[:-2])
        return {
            "kind": enum_value("layer", "depthwise" if self._is_depthwise else "convolution"),
            **sliding_windows(self.param, window, x.shape, out.shape),
            "channels": round_up(x.shape[-1], self._channel_multiple) * slices,
            "slice_channels": weights[0].shape[1],
            "out_channels": out.shape[-1],
            "groups": self._groups,
            "planes": x.shape[3] if self.is_planar else 0,
            **(self._packed or self._weight_fields(commands, self._pack(commands, weights[0]), weights[0].shape)),
            "spans": self._spans,
            "bias": self._bias or (weights[1] if weights[1:] else None),
        }

    def _allows_winograd(self, shape: Sequence[Dim]) -> bool:
        is_plain = (*shape[2:], *self.param.strides[-2:], self.param.groups) == (3, 3, 1, 1, 1)
        if self._spans is not None and self.param.dilations != (1, 1):
            return False  # the padding between its phases would make every tile look unbalanced
        return is_plain and not (self.is_planar or self._may_be_exact) and min(shape[:2]) >= _FEWEST_WINOGRAD_CHANNELS

    def _pack_constant(self, at_load: LoadTimeCommands, weight: np.ndarray) -> View:
        if not self._is_depthwise:
            weight = merge_groups(_stacked(weight), self.param.groups, None, at_load.processor.lanes)[0]
        return self._pack(at_load, at_load.borrow(_with_channels(weight, self._channel_multiple)))

    def _pack(self, commands: CpuCommands, weight: View) -> View:
        outputs, inputs, *window = map(static, weight.shape)
        taps, lanes = math.prod(window), commands.processor.lanes
        if self._is_depthwise:
            padded = commands.zeros((round_up(outputs, lanes) // lanes, lanes, taps))
            commands.strided_copy([weight.size], weight, [1], padded)
            return commands.transposed(padded, (0, 2, 1))
        pack = (
            _paired
            if self._is_paired(commands, weight.shape)
            else functools.partial(CpuCommands.packed, transposed=True)
        )
        count = outputs // (2 * lanes) if self._has_half_panels(commands, weight.shape) else self._groups
        if taps > 1:
            weight = commands.transposed(weight, TO_LAST)
        return pack(commands, weight, count, taps * inputs, outputs // count)

    def _has_half_panels(self, commands: CpuCommands, shape: Sequence[Dim]) -> bool:
        """On a small image, Winograd's time goes to wide weights. Narrower panels let more threads share them."""
        outputs, inputs = map(static, shape[:2])
        has_wide_panels = commands.processor.lanes == 16 and outputs % 64 == 0
        is_dense = self.param.dilations == (1, 1) and self._spans is None
        is_wide = inputs * outputs > _MOST_TRANSFORMED_WEIGHTS
        return has_wide_panels and is_dense and is_wide and self._allows_winograd(shape)

    def _is_paired(self, commands: CpuCommands, shape: Sequence[Dim]) -> bool:
        is_narrow = shape[0] // self._groups <= commands.processor.most_paired_columns
        return is_narrow and shape[1] % 2 == 0 and not self._is_depthwise

    def _weight_fields(self, commands: CpuCommands, packed: View, shape: Sequence[Dim]) -> Record:
        return {
            "weight": packed,
            "is_paired": self._is_paired(commands, shape),
            "has_half_panels": self._has_half_panels(commands, shape),
            "allows_winograd": self._allows_winograd(shape),
        }


class Bfloat16Linear(Linear):
    param: Bfloat16FcParam

    def prepare(self, weights: Sequence[Value], at_load: LoadTimeCommands) -> None:
        self._bias, self._packed = None, weight_fields(weights[0], 1, self.param.padded_channels, at_load.device)


class Bfloat16Convolution(Convolution):
    param: Bfloat16ConvParam

    def prepare(self, weights: Sequence[Value], at_load: LoadTimeCommands) -> None:
        self._groups, self._is_depthwise, self._channel_multiple = self.param.groups, False, 1
        self._bias = self._spans = None
        self._packed = weight_fields(weights[0], self._groups, self.param.padded_channels, at_load.device)


def pool_fields(param: ops.PoolParam | ops.AdaptivePoolParam, x: Sequence[Dim], out: Sequence[Dim]) -> Record:
    if isinstance(param, ops.AdaptivePoolParam):
        axes = zip(("rows", "columns"), x[1:], out[1:])
        windows = {name: {**plain_window(size), "out_size": cells, "kernel": 0} for name, size, cells in axes}
    else:
        windows = sliding_windows(param, param.window, x, out)
        if not param.exclusive:
            for window, before, after in zip(windows.values(), param.pads_before, param.pads_after):
                window.update(counted_before=before, counted_after=after)
    kind = enum_value("layer", "max_pool" if param.kind == "max" else "average_pool")
    return {"kind": kind, **windows, "channels": x[3], "out_channels": x[3]}


class Pool(Layer[ops.PoolParam | ops.AdaptivePoolParam]):
    def fields(self, commands: CpuCommands, x: TensorType, weights: Sequence[View], out: TensorType) -> Record:
        return pool_fields(self.param, x.shape, out.shape)


class UpsampleConcat(Layer[UpsampleConcatParam]):
    """It is always first in a fusion and reads its inputs itself, so here `weights` are all of them."""

    def fields(self, commands: CpuCommands, x: TensorType, weights: Sequence[View], out: TensorType) -> Record:
        return {
            "kind": enum_value("layer", "upsample_concat"),
            "rows": plain_window(out.shape[1]),
            "columns": plain_window(out.shape[2]),
            "out_channels": out.shape[3],
            "concat_inputs": [
                (image, scale, image.shape[3], *factors) for image, scale, factors in self.param.parts(weights)
            ],
        }


KINDS: dict[type, type[Layer[Any]]] = {
    ops.FcParam: Linear,
    ops.ConvParam: Convolution,
    SparseConvParam: Convolution,
    Bfloat16FcParam: Bfloat16Linear,
    Bfloat16ConvParam: Bfloat16Convolution,
    ops.PoolParam: Pool,
    ops.AdaptivePoolParam: Pool,
    UpsampleConcatParam: UpsampleConcat,
}
