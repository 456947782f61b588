"""Squeeze-and-excite, and the gates, enlargements and concats round it."""

from __future__ import annotations

import functools
from typing import Any

from lite_core.backend import View
from lite_core.sizes import Dim, ceil_div, maximum, minimum
from lite_core.toolkit.gpu import Part, broadcasting_strides
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FLOAT32, OpenCLKernel
from lite_opencl.kernels.packing import Packed
from lite_opencl.launches import Launch
from lite_opencl.templates import OPENCL, Variant, variant
from lite_opencl.tuning import LARGEST_GROUP, lanes_and_slabs

_MOST_TERMS = 128
_PIXELS_PER_ITEM = 4


def _shares(pixels: Dim, lanes: int, most: Dim, pixels_per_item: int) -> Dim:
    return maximum(minimum(ceil_div(pixels, LARGEST_GROUP // lanes * pixels_per_item), most), 1)


def count_terms(pixels: Dim, channels: int) -> Dim:
    """One for each work-group of a squeeze. Every work-group of the blend that follows has to read them all."""
    lanes, slabs = lanes_and_slabs(channels)
    return slabs * _shares(pixels, lanes, _MOST_TERMS // slabs, _PIXELS_PER_ITEM)


class Squeeze(OpenCLKernel, op="channel_squeeze", place=FLOAT32):
    """Sums a share of the pixels, and puts that through the first layer of a squeeze-and-excite block."""

    def record(self, commands: OpenCLCommands, x: View, weight: View, out: View) -> None:
        channels: Any = weight.shape[0]
        (batch, count, hidden), (lanes, slabs) = out.shape, lanes_and_slabs(channels)
        kernel = variant("squeeze", ALIGNED=channels % 4 == 0)
        launch = commands.launch(kernel, (count // slabs, slabs, batch), counts_groups=True)
        launch.set(x=x, weight=weight, out=out, pixels=x.shape[1] * x.shape[2])
        launch.set(channels=channels, hidden=hidden, lanes=lanes)


class Blend(OpenCLKernel, op="blend", place=FLOAT32):
    """One launch for each part finishes its gate, reads its images enlarged and writes into the joined result."""

    def prepare(self) -> None:
        parts = self.param.split(self.node.inputs)
        self.weights = [Packed(own[2], self.device) if part.gate else None for part, own in parts]

    def record(self, commands: OpenCLCommands, *views: View) -> None:
        *inputs, out = views
        batch, height, width, out_channels = out.shape
        start = 0
        for (part, own), weight in zip(self.param.split(inputs), self.weights):
            of_gate, images = part.split(own)
            packed = weight and weight.view(commands, of_gate[2])
            lanes, slabs = lanes_and_slabs(part.channels)
            groups = 2 * commands.tuning.items // LARGEST_GROUP
            shares = _shares(height * width, lanes, ceil_div(groups, maximum(batch, 1) * slabs), 1)
            kernel = _blending(part, is_aligned=part.channels % 4 == start % 4 == out_channels % 4 == 0)
            launch = commands.launch(kernel, (shares, slabs, batch), counts_groups=True)
            launch.set(out=out.part(out.shape, start), height=height, width=width, out_channels=out_channels)
            launch.set(channels=part.channels, lanes=lanes, **{f"in{i}": image for i, image in enumerate(images)})
            launch.set(factors=[factor for pair in part.factors for factor in pair])
            launch.set(strides=[step for image in images for step in broadcasting_strides(image.shape)[:3]])
            if part.gate:
                terms, b1, _, b2 = of_gate
                launch.set(terms=terms, b1=b1, w2=packed, b2=b2, hidden=terms.shape[2])
                launch.set(term_count=terms.shape[1], term_stride=broadcasting_strides(terms.shape)[0])
            launch.needs_group(lanes, otherwise=functools.partial(_with_one_lane, launch, part.channels))
            start += part.channels


def _with_one_lane(blend: Launch, channels: int) -> Launch:
    shares, _, batch = blend.grid
    grid = (shares, ceil_div(channels, 4), batch)
    return Launch(blend.node, blend.variant, grid, True, blend.group, blend.arguments | {"lanes": 1})


def _blending(part: Part, *, is_aligned: bool) -> Variant:
    chains = {"squeeze": part.gate.squeeze, "excite": part.gate.excite} if part.gate else {}
    functions = "".join(OPENCL.function(name, chain) for name, chain in {**chains, "mix_operands": part.chain}.items())
    is_gated, images = part.gate is not None, len(part.factors)
    operands = ", ".join(f"operands[{i}].x" for i in range(is_gated + images))
    return variant("blend", functions, GATED=is_gated, IMAGES=images, OPERANDS=operands, ALIGNED=is_aligned)
