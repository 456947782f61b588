"""Pooling and resizing."""

from __future__ import annotations

import math
from typing import Any

import attrs

from lite_core.backend import View
from lite_core.sizes import ceil_div
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FLOAT32, OpenCLKernel
from lite_opencl.templates import variant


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
