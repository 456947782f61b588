"""Squeeze-and-excite blocks, and the fused upsample-and-concat that applies their channel scales."""

from __future__ import annotations

import functools

from lite_core.backend import View
from lite_core.sizes import Dim, ceil_div, maximum, minimum, static
from lite_core.toolkit.gpu import Part, broadcasting_strides
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FloatKernel
from lite_opencl.kernels.packing import PackedWeight
from lite_opencl.launches import Launch
from lite_opencl.templates import OPENCL, Variant, variant
from lite_opencl.tuning import LARGEST_GROUP, partition_channels

_MOST_PARTIAL_SUMS = 128
_PIXELS_PER_ITEM = 4


def _pixel_splits(pixels: Dim, vectors: int, most: Dim, pixels_per_item: int) -> Dim:
    return maximum(minimum(ceil_div(pixels, LARGEST_GROUP // vectors * pixels_per_item), most), 1)


def count_terms(pixels: Dim, channels: int) -> Dim:
    """How many partial sums `channel_squeeze` writes for each sample: one for each of its work-groups.

    Every work-group of the next kernel reads them all, so there must be few.
    """
    vectors, partitions = partition_channels(channels)
    return partitions * _pixel_splits(pixels, vectors, _MOST_PARTIAL_SUMS // partitions, _PIXELS_PER_ITEM)


class ChannelSqueeze(FloatKernel, op="channel_squeeze"):
    """The global average and first layer of a squeeze-and-excite block, as one partial sum for each work-group."""

    def record(self, commands: OpenCLCommands, x: View, weight: View, out: View) -> None:
        channels = static(weight.shape[0])
        (batch, count, hidden), (vectors, partitions) = out.shape, partition_channels(channels)
        kernel = variant("channel_squeeze", ALIGNED=channels % 4 == 0)
        launch = commands.launch(kernel, (count // partitions, partitions, batch), counts_groups=True)
        launch.set(x=x, weight=weight, out=out, pixels=x.shape[1] * x.shape[2])
        launch.set(channels=channels, hidden=hidden, vectors=vectors)


class UpsampleConcat(FloatKernel, op="blend"):
    """One launch for each part of a concat: it applies channel scales, upsampling and an elementwise chain."""

    def prepare(self) -> None:
        parts = self.param.split(self.node.inputs)
        self.weights = [PackedWeight(own[2], self.device) if part.gate else None for part, own in parts]

    def record(self, commands: OpenCLCommands, *views: View) -> None:
        *inputs, out = views
        batch, height, width, out_channels = out.shape
        start = 0
        for (part, own), weight in zip(self.param.split(inputs), self.weights):
            scale_inputs, images = part.split(own)
            # Packing may record a copy, which has to come before the launch.
            packed = weight.view(commands, scale_inputs[2]) if weight else None
            vectors, partitions = partition_channels(part.channels)
            groups = 2 * commands.tuning.items // LARGEST_GROUP
            pixel_splits = _pixel_splits(height * width, vectors, ceil_div(groups, maximum(batch, 1) * partitions), 1)
            kernel = _kernel_for(part, is_aligned=part.channels % 4 == start % 4 == out_channels % 4 == 0)
            launch = commands.launch(kernel, (pixel_splits, partitions, batch), counts_groups=True)
            launch.set(out=out.part(out.shape, start), height=height, width=width, out_channels=out_channels)
            launch.set(channels=part.channels, vectors=vectors, **{f"in{i}": image for i, image in enumerate(images)})
            launch.set(factors=[factor for pair in part.factors for factor in pair])
            launch.set(strides=[step for image in images for step in broadcasting_strides(image.shape)[:3]])
            if packed is not None:
                partial_sums, b1, _, b2 = scale_inputs
                launch.set(partial_sums=partial_sums, b1=b1, w2=packed, b2=b2, hidden=partial_sums.shape[2])
                launch.set(
                    partial_count=partial_sums.shape[1], partial_stride=broadcasting_strides(partial_sums.shape)[0]
                )
            launch.needs_group(vectors, otherwise=functools.partial(_with_one_vector, launch, part.channels))
            start += part.channels


def _with_one_vector(launch: Launch, channels: int) -> Launch:
    pixel_splits, _, batch = launch.grid
    grid = (pixel_splits, ceil_div(channels, 4), batch)
    return Launch(launch.node, launch.variant, grid, True, launch.group, launch.arguments | {"vectors": 1})


def _kernel_for(part: Part, *, is_aligned: bool) -> Variant:
    chains = {"squeeze": part.gate.squeeze, "excite": part.gate.excite} if part.gate else {}
    functions = "".join(OPENCL.function(name, chain) for name, chain in {**chains, "chain": part.chain}.items())
    has_scale, images = part.gate is not None, len(part.factors)
    operands = ", ".join(f"operands[{i}].x" for i in range(has_scale + images))
    return variant(
        "upsample_concat", functions, HAS_SCALE=has_scale, IMAGES=images, OPERANDS=operands, ALIGNED=is_aligned
    )
