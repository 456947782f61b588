"""Pooling, resizing and squeeze-and-excite."""

from __future__ import annotations

import math
from typing import Any

import attrs

from lite_core.backend import View
from lite_core.sizes import ceil_div, maximum, minimum
from lite_core.toolkit.c_printer import OPENCL, chain_function
from lite_core.toolkit.chain import Chain
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FLOAT32, OpenCLKernel, Packed
from lite_opencl.templates import variant
from lite_opencl.tuning import LARGEST_GROUP, power_of_two

_MOST_PARTS = 64
_PIXELS_PER_MEMBER = 8
_WEIGHTS_PER_GROUP = 4096
_MOST_GATE_GROUPS = 8


def _launch_per_pixel(commands: OpenCLCommands, template: str, x: View, out: View, **arguments: Any) -> None:
    batch, out_height, out_width, channels = out.shape
    arguments.update(x=x, out=out, batch=batch, channels=channels, in_height=x.shape[1], in_width=x.shape[2])
    arguments.update(out_height=out_height, out_width=out_width)
    commands.launch(variant(template), [math.prod(out.shape[:3]) * ceil_div(channels, 4)], arguments)


class Pool(OpenCLKernel, op="pool2d", place=FLOAT32):
    """Takes four channels at a time."""

    def record(self, commands: OpenCLCommands, x: View, out: View) -> None:
        param = self.param
        same_names = {
            name: getattr(param, name) for name in ("window", "strides", "dilations", "pads_after", "exclusive")
        }
        _launch_per_pixel(commands, "pool", x, out, pads=param.pads_before, largest=param.kind == "max", **same_names)


class AdaptivePool(OpenCLKernel, op="adaptive_pool2d", place=FLOAT32):
    """Takes four channels at a time."""

    def record(self, commands: OpenCLCommands, x: View, out: View) -> None:
        _launch_per_pixel(commands, "pool", x, out, adaptive=True, largest=self.param.kind == "max")


class Resize(OpenCLKernel, op="resize", place=FLOAT32):
    """Works out each position exactly, in integers."""

    def record(self, commands: OpenCLCommands, x: View, out: View) -> None:
        param = self.param
        down, across = (attrs.asdict(axis, filter=lambda field, _: field.name != "size") for axis in param.axes)
        _launch_per_pixel(
            commands,
            "resize",
            x,
            out,
            down=down,
            across=across,
            taps={"nearest": 1, "linear": 2, "cubic": 4}[param.mode],
            rounds_ratio=param.rounded_ratio and param.mode == "nearest",
            cubic=param.cubic_coefficient,
        )


class ChannelGate(OpenCLKernel, op="channel_gate", place=FLOAT32):
    """Partial sums of each channel in one launch, then both small layers of a squeeze-and-excite block in another."""

    def prepare(self) -> None:
        self.w1, self.w2 = (Packed(weight, self.device, 4) for weight in self.node.inputs[1::2])
        activations = _function("squeeze", self.param.squeeze) + _function("excite", self.param.excite)
        self.layers = variant("channel_gate", activations)

    def record(self, commands: OpenCLCommands, x: View, w1: View, b1: View, w2: View, b2: View, out: View) -> None:
        batch, pixels = x.shape[0], x.shape[1] * x.shape[2]
        channels, hidden, outputs = *w1.shape, w2.shape[1]
        vectors = ceil_div(channels, 4)
        team = power_of_two(LARGEST_GROUP // minimum(vectors, 8), LARGEST_GROUP)
        parts = maximum(minimum(pixels // (team * _PIXELS_PER_MEMBER), _MOST_PARTS), 1)
        sums = commands.scratch((batch, parts, 4 * vectors))
        sizes = dict(pixels=pixels, channels=channels, parts=parts)
        kernel = variant("channel_sums", ALIGNED=channels % 4 == 0)
        commands.launch(kernel, (vectors * team, parts, batch), dict(sizes, x=x, out=sums, team=team))

        groups = minimum(ceil_div(hidden * outputs, _WEIGHTS_PER_GROUP), ceil_div(outputs, 4), _MOST_GATE_GROUPS)
        groups = maximum(groups, 1)
        room = commands.scratch((batch, groups, vectors + ceil_div(hidden, 4) + ceil_div(outputs, 4 * groups), 4))
        weights = dict(w1=self.w1.view(commands, w1), b1=b1, w2=self.w2.view(commands, w2), b2=b2)
        arguments = dict(sizes, **weights, sums=sums, room=room, out=out, hidden=hidden, outputs=outputs)
        commands.launch(self.layers, (groups, batch), arguments, counts_groups=True)


def _function(name: str, chain: Chain | None) -> str:
    return chain_function(name, chain, OPENCL) if chain else f"static inline float {name}(float x) {{ return x; }}\n"
