"""Replaces softmax with kernels in C, CUDA and OpenCL, and hard swish with a snippet that is fused into layers."""

import math
from pathlib import Path

import lite_core as lite
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import ceil_div
from lite_core.toolkit.elementwise import SnippetKernel

FOLDER = Path(__file__).parent
THREADS = 64  # as in the two GPU kernels


class NativeSoftmax(lite.Kernel, op="softmax", alias="native", priority=10):
    """Softmax over the last axis."""

    file: str

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return None if node.param.axis in (-1, node.output.rank - 1) else "takes only the last axis"

    def prepare(self) -> None:
        self.function = self.device.function(FOLDER / self.file, "softmax")


class CpuSoftmax(NativeSoftmax, place=lite.Place("cpu", "float32")):
    """The threads share the rows."""

    file = "softmax.c"

    def record(self, commands, x: View, out: View) -> None:
        rows, length = math.prod(x.shape[:-1]), x.shape[-1]
        commands.call(self.function, x, out, length, count=rows, grain=ceil_div(1024, length))


class CudaSoftmax(NativeSoftmax, place=lite.Place("cuda", "float32")):
    """One block of threads for each row."""

    file = "softmax.cu"

    def record(self, commands, x: View, out: View) -> None:
        rows, length = math.prod(x.shape[:-1]), x.shape[-1]
        commands.call(self.function, x, out, length, grid=rows, block=THREADS)


class OpenCLSoftmax(CudaSoftmax, place=lite.Place("opencl", "float32")):
    """One work-group for each row."""

    file = "softmax.cl"


class HardSwish(SnippetKernel, op="hard_swish", alias="native", priority=10):
    """The same text is C, CUDA C++ and OpenCL C."""

    snippet = "x * fmin(fmax(x + 3, 0.0f), 6.0f) * (1.0f / 6)"


class CpuHardSwish(HardSwish, place=lite.Place("cpu", "float32")): ...


class CudaHardSwish(HardSwish, place=lite.Place("cuda", "float32")): ...


class OpenCLHardSwish(HardSwish, place=lite.Place("opencl", "float32")): ...


KERNELS = [CpuSoftmax, CudaSoftmax, OpenCLSoftmax, CpuHardSwish, CudaHardSwish, OpenCLHardSwish]


@lite.hookimpl
def lite_kernels(target: lite.Target) -> list[type[lite.Kernel]]:
    return [kernel for kernel in KERNELS if kernel.place.target == target.name]
