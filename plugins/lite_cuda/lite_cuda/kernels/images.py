"""Pooling and resizing."""

from __future__ import annotations

from lite_core.backend import View
from lite_core.sizes import ceil_div, minimum
from lite_cuda.arguments import Arguments, Divisor
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import FloatKernel, window_constants
from lite_cuda.launches import per_item, vector_width, widest_vector
from lite_cuda.source import Constants

_BUSY_THREADS = 2048  # of one multiprocessor
_MOST_SAMPLES = 4


def _per_pixel(
    commands: CudaCommands, name: str, x: View, out: View, constants: Constants, arguments: Arguments, span: int = 1
) -> None:
    """A thread takes `span` x `span` pixels. With a span, it does so in several samples if there is much work."""
    batch, channels, (height, width) = out.shape[0], out.shape[3], (ceil_div(size, span) for size in out.shape[1:3])
    vector = widest_vector([channels], vector_width(x, out))
    count = batch * (per_sample := height * width * (channels // vector))
    samples = minimum(count // (_BUSY_THREADS * commands.units) + 1, _MOST_SAMPLES) if span > 1 else 1
    count = ceil_div(batch, samples) * per_sample
    arguments |= {"batch": batch, "samples": samples}
    arguments |= {"x": x, "out": out, "count": count, "height": x.shape[1], "width": x.shape[2]}
    arguments |= {"vectors": Divisor(channels // vector), "out_height": Divisor(height), "out_width": Divisor(width)}
    commands.launch(name, [per_item(count, 128)], {"VECTOR": vector, **constants}, arguments)


class Pool(FloatKernel, op="pool2d"):
    """The maximum or average of sliding windows."""

    def record(self, commands: CudaCommands, x: View, out: View) -> None:
        param = self.param
        constants = window_constants(param.window, param.strides, param.dilations)
        constants |= {"IS_MAXIMUM": param.kind == "max", "IS_EXCLUSIVE": bool(param.exclusive)}
        arguments: Arguments = {"pad_y": param.pads_before[0], "pad_x": param.pads_before[1]}
        arguments |= {
            "padded_height": x.shape[1] + param.pads_after[0],
            "padded_width": x.shape[2] + param.pads_after[1],
        }
        _per_pixel(commands, "pool", x, out, constants, arguments)


class AdaptivePool(FloatKernel, op="adaptive_pool2d"):
    """The maximum or average of each bin of a grid over the image."""

    def record(self, commands: CudaCommands, x: View, out: View) -> None:
        _per_pixel(commands, "adaptive_pool", x, out, {"IS_MAXIMUM": self.param.kind == "max"}, {})


class Resize(FloatKernel, op="resize"):
    """Nearest, linear and cubic resampling."""

    def record(self, commands: CudaCommands, x: View, out: View) -> None:
        param = self.param
        taps = {"nearest": 1, "linear": 2, "cubic": 4}[param.mode]
        arguments = {f"rule_{name}": (a.step, a.start, a.denominator, a.shift) for name, a in zip("yx", param.axes)}
        constants: Constants = {"TAPS": taps, "ROUNDS_RATIO": taps == 1 and bool(param.rounded_ratio)}
        constants["ROUNDS_POSITION"] = taps == 1 and bool(param.rounded_position)
        # With single channels, finding the taps would cost far more than reading them.
        constants["SPAN"] = span = 4 if taps <= 2 and widest_vector([x.shape[3]], 2) == 1 else 1
        others: Arguments = {"whole_height": out.shape[1], "whole_width": out.shape[2]}
        others["cubic_coefficient"] = param.cubic_coefficient
        _per_pixel(commands, "resize", x, out, constants, {**arguments, **others}, span)
