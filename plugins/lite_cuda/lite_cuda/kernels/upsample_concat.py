"""Squeeze-and-excite blocks, and the fused upsample-and-concat that applies their channel scales."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.backend import View
from lite_core.sizes import static
from lite_core.toolkit.gpu import Part, broadcasting_strides
from lite_cuda.arguments import Arguments, CompileTime, Divisor, NullPointer
from lite_cuda.chains import Operand, chain_code
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import FloatKernel
from lite_cuda.kernels.channel_partition import THREADS, ChannelPartition
from lite_cuda.launches import Variant, widest_vector
from lite_cuda.source import CUDA


class ChannelSqueeze(FloatKernel, op="channel_squeeze"):
    """The global average and first layer of a squeeze-and-excite block, as one partial sum for each block."""

    def prepare(self) -> None:
        self._weights = self.constant(self.node.inputs[1].constant)

    def record(self, commands: CudaCommands, x: View, weights: View, out: View) -> None:
        batch, height, width, _ = x.shape
        channels, hidden = map(static, weights.shape)
        partition = ChannelPartition.across(channels)
        pixel_splits = partition.splits_for_mean(height * width)
        arguments: Arguments = {"x": x, "weights": self._weights, "out": out, "pixels": height * width}
        arguments |= {"pixel_splits": Divisor(pixel_splits), "tiles": batch * out.shape[1]}
        variant = Variant(batch * out.shape[1], THREADS, shared_bytes=4 * (THREADS * (partition.vector + 1) + 64))
        commands.launch("channel_squeeze", [variant], {**partition.constants, "HIDDEN": hidden}, arguments)


class UpsampleConcat(FloatKernel, op="blend"):
    """One launch for each part of a concat: it applies channel scales, upsampling and an elementwise chain."""

    def prepare(self) -> None:
        weights = (value for part, own in self.param.split(self.node.inputs) if part.gate for value in own[1:4])
        self._weights = {value: self.constant(value.constant) for value in weights}

    def record(self, commands: CudaCommands, *views: View) -> None:
        *inputs, out = views
        inputs = [self._weights.get(value, view) for value, view in zip(self.node.inputs, inputs)]
        start = 0
        for part, own in self.param.split(inputs):
            self._record_part(commands, part, own, out.part(out.shape, start))
            start += part.channels

    def _record_part(self, commands: CudaCommands, part: Part, inputs: Sequence[View], out: View) -> None:
        batch, height, width, channels = out.shape
        partition = ChannelPartition.across(part.channels, widest_vector([channels, out.start], 8))
        scale_inputs, images = part.split(inputs)
        operands = [
            Operand(view, f"at.template offset<{down}, {across}>(a.strides{i})")
            for i, (view, (down, across)) in enumerate(zip(images, part.factors))
        ]
        code, pointers = chain_code(part.chain, operands, out, takes_value=part.gate is not None)
        squeeze, excite = (part.gate.squeeze, part.gate.excite) if part.gate else (None, None)
        code += CUDA.function("squeeze_activation", squeeze) + CUDA.function("excite_activation", excite)
        partial_sums, hidden_bias, weights, bias = scale_inputs or (NullPointer(),) * 4
        partial_shape = scale_inputs[0].shape if scale_inputs else (1, 0, 0)
        pixel_splits = partition.splits_for_output(batch, height * width, self.device.chip.multiprocessors)
        tiles = batch * pixel_splits * partition.count
        arguments: Arguments = {"out": out, "out_channels": CompileTime(channels), "tiles": tiles, **pointers}
        arguments |= {"pixels": height * width, "width": Divisor(width), "pixel_splits": Divisor(pixel_splits)}
        arguments |= {"partial_sums": partial_sums, "hidden_bias": hidden_bias, "weights": weights, "bias": bias}
        arguments |= {"partial_count": partial_shape[1], "partial_stride": broadcasting_strides(partial_shape)[0]}
        arguments |= {f"strides{i}": broadcasting_strides(view.shape)[:3] for i, view in enumerate(images)}
        hidden = static(partial_shape[2])
        variant = Variant(tiles, THREADS, shared_bytes=4 * (THREADS + hidden + 65))
        constants = {**partition.constants, "HIDDEN": hidden}
        commands.launch("upsample_concat", [variant], constants, arguments, code, is_independent=True)
