"""What a third party's kernel costs a model: `python -m benchmarks.plugins TARGET [--threads N] [--models FOLDER]`.

The first table replaces the channel scales of det's backbone, which are launches of their own on a GPU. The second
replaces every hard swish, which Lite fuses into the layer before it. Each is timed in turns with Lite's own kernels.
"""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import lite_core as lite
from benchmarks import cpu_models
from benchmarks.gpu_timing import on_device
from benchmarks.turns import Row, print_table
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import ceil_div, same, static
from lite_core.toolkit.elementwise import ExpressionKernel, SnippetKernel
from lite_core.toolkit.native import Scalar

FOLDER = Path(__file__).parent / "native"
SOURCES = {"cpu": FOLDER / "kernels.c", "cuda": FOLDER / "kernels.cu", "opencl": FOLDER / "kernels.cl"}
THREADS = 128
FLOATS_WORTH_A_THREAD = 16384


class ScaleChannels(lite.Kernel, op="elementwise_mul"):
    layout = "NHWC"

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        x, scale = node.inputs
        if (
            x.rank != 4
            or scale.is_constant
            or scale.rank != 4
            or not (same(scale.shape[1], 1) and same(scale.shape[2], 1))
        ):
            return "takes an image, and a scale for each channel"
        return None if static(x.shape[3]) >= 128 else "takes 128 channels or more"

    def prepare(self) -> None:
        self.function = self.device.function(SOURCES[self.device.target], "scale_channels")

    def record(self, commands, x: View, scale: View, out: View) -> None:
        batch, height, width, channels = x.shape
        if self.device.target == "cpu":
            grain = ceil_div(FLOATS_WORTH_A_THREAD, channels)
            commands.call(
                self.function, x, scale, out, height * width, channels, count=batch * height * width, grain=grain
            )
        else:
            image = height * width * (channels // 4)
            sizes = Scalar(image, "int32"), Scalar(channels // 4, "int32")
            commands.call(self.function, x, scale, out, *sizes, grid=(ceil_div(image, THREADS), batch), block=THREADS)


class RecordedHardSwish(lite.Kernel, op="hard_swish"):
    layout = "any"

    def prepare(self) -> None:
        self.function = self.device.function(SOURCES[self.device.target], "hard_swish")

    def record(self, commands, x: View, out: View) -> None:
        if self.device.target == "cpu":
            commands.call(self.function, x, out, count=x.size, grain=FLOATS_WORTH_A_THREAD)
        else:
            count = x.size // 4
            commands.call(self.function, x, out, Scalar(count, "int32"), grid=ceil_div(count, THREADS), block=THREADS)


class SnippetHardSwish(SnippetKernel, op="hard_swish"):
    layout = "any"
    snippet = "x * fmin(fmax(x + 3, 0.0f), 6.0f) * (1.0f / 6)"


class ExpressionHardSwish(ExpressionKernel, op="hard_swish"):
    layout = "any"
    expression = "x * clip(x + 3, 0, 6) * (1 / 6)"


def load_with(kernel: type | None, path: Path, context: lite.Context) -> lite.Predictor:
    place = lite.Place(context.target, "float32", kernel.layout) if kernel else None
    kernels = [type(kernel.__name__, (kernel,), {}, place=place, alias="theirs", priority=10)] if kernel else []

    class Plugin:
        @lite.hookimpl
        def lite_kernels(self, target: lite.Target) -> list[type]:
            return kernels if target.name == context.target else []

    lite.plugins.register(Plugin(), "third_party")
    try:
        return lite.load(path, target=context, strict=True)
    finally:
        lite.plugins.unregister("third_party")


def compare(
    path: Path,
    shapes: Sequence[tuple[int, ...]],
    kernels: Sequence[type],
    context: lite.Context,
    seconds: float,
    clock: Callable[[], float],
) -> list[Row]:
    """For each kernel, its best time beside Lite's own. Calls go through `shapes` in turn."""
    feeds = [cpu_models.inputs("det", shape) for shape in shapes]
    predictors = [load_with(kernel, path, context) for kernel in (None, *kernels)]
    answers = [predictor.run(**feeds[0])[0] for predictor in predictors]
    calls = [[on_device(predictor, inputs) for inputs in feeds] for predictor in predictors]

    def timed(own_calls: Sequence) -> float:
        started = clock()
        for call in own_calls:
            call()
            context.device.synchronize()
        return (clock() - started) / len(own_calls)

    for own_calls in calls:
        timed(own_calls)
    context.device.finish_compiling()
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < 5 or time.perf_counter() < end:
        rounds.append([min(timed(own_calls) for _ in range(2)) for own_calls in calls])
    best = np.min(rounds, 0)
    return [
        {
            "model": path.stem,
            "shapes": len(shapes),
            "kernel": kernel.__name__,
            "recorded calls": sum(placed.plugin == "third_party" for placed in predictors[i].placement),
            "Lite's ms": f"{1e3 * best[0]:.3f}",
            "theirs ms": f"{1e3 * best[i]:.3f}",
            "ratio": f"{best[i] / best[0]:.3f}",
            "difference": f"{np.abs(answers[i] - answers[0]).max():.0e}",
        }
        for i, kernel in enumerate(kernels, 1)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=SOURCES)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--models", type=Path, help="a folder with det.onnx, cls.onnx and rec.onnx")
    parser.add_argument("--seconds", type=float, default=3, help="for each model")
    options = parser.parse_args()
    context = lite.Context(options.target, threads=options.threads)
    paths = {
        name: options.models / f"{name}.onnx" if options.models else cpu_models.onnx_file(name)
        for name in cpu_models.OCR
    }
    print(context.device.name)

    # One thread's own time leaves out whatever else the machine is doing.
    clock = time.thread_time if (options.target, options.threads) == ("cpu", 1) else time.perf_counter
    rows = functools.partial(compare, context=context, seconds=options.seconds, clock=clock)

    one, changing = [cpu_models.SHAPES["det"]], cpu_models.unseen_shapes("det")[:4]
    print_table(
        "An unfused op", rows(paths["det"], one, [ScaleChannels]) + rows(paths["det"], changing, [ScaleChannels])
    )
    kernels = [RecordedHardSwish, SnippetHardSwish, ExpressionHardSwish]
    for name, path in paths.items():
        print_table(f"Hard swish in {name}", rows(path, [cpu_models.SHAPES[name]], kernels))


if __name__ == "__main__":
    main()
