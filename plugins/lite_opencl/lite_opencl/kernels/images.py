"""Pooling and resizing."""

from __future__ import annotations

import attrs

from lite_core.backend import View
from lite_core.sizes import ceil_div
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FloatKernel
from lite_opencl.launches import Launch
from lite_opencl.templates import variant

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


def _launch_per_pixel(commands: OpenCLCommands, template: str, x: View, out: View) -> Launch:
    batch, height, width, channels = out.shape
    launch = commands.launch(variant(template), [batch * height * width * ceil_div(channels, 4)])
    launch.set(x=x, out=out, batch=batch, channels=channels)
    launch.set(in_height=x.shape[1], in_width=x.shape[2], out_height=height, out_width=width)
    return launch


class Pool(FloatKernel, op="pool2d"):
    """Takes four channels at a time."""

    def record(self, commands: OpenCLCommands, x: View, out: View) -> None:
        param, launch = self.param, _launch_per_pixel(commands, "pool", x, out)
        launch.set(window=param.window, strides=param.strides, dilations=param.dilations, pads=param.pads_before)
        launch.set(pads_after=param.pads_after, exclusive=param.exclusive, largest=param.kind == "max")


class AdaptivePool(FloatKernel, op="adaptive_pool2d"):
    """Takes four channels at a time."""

    def record(self, commands: OpenCLCommands, x: View, out: View) -> None:
        _launch_per_pixel(commands, "pool", x, out).set(adaptive=True, largest=self.param.kind == "max")


class Resize(FloatKernel, op="resize"):
    """Computes each source position exactly, in integers."""

    def record(self, commands: OpenCLCommands, x: View, out: View) -> None:
        param = self.param
        down, across = (attrs.asdict(axis, filter=lambda field, _: field.name != "size") for axis in param.axes)
        launch = _launch_per_pixel(commands, "resize", x, out)
        launch.set(down=down, across=across, taps=_TAPS[param.mode], cubic=param.cubic_coefficient)
        launch.set(rounds_ratio=param.rounded_ratio and param.mode == "nearest")
        launch.set(rounds_position=param.rounded_position and param.mode == "nearest")
