"""Adds the target "toy": a pretend accelerator with memory of its own, and kernels written in Python."""

import numpy as np

import lite_core as lite
from lite_core import ops
from lite_core.backend import Device


class ToyMemory:
    """Stands for a buffer that only the device's driver can touch."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.content = bytearray(nbytes)


class ToyDevice(Device):
    in_host_memory = False  # so Lite copies tensors in and out through the methods below

    def allocate(self, nbytes: int) -> ToyMemory:
        return ToyMemory(nbytes)

    def write(self, memory: ToyMemory, array: np.ndarray) -> None:
        memory.content[: array.nbytes] = array.tobytes()

    def read(self, memory: ToyMemory, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(memory.content, dtype, count=int(np.prod(shape))).reshape(shape).copy()


class Matmul(lite.NumpyKernel, op="matmul", place=lite.Place("toy", "float32")):
    """The one product that the device has. Lite writes `fc` and `attention` in terms of it."""

    def compute(self, param: ops.MatmulParam, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.einsum("...ik,...kj->...ij", x.mT if param.transpose_x else x, y.mT if param.transpose_y else y)


SIMPLE_OPS = [
    *ops.ElementwiseParam.ops,
    *ops.UnaryParam.ops,
    *ops.ReduceParam.ops,
    *("clip", "concat", "conv2d", "expand", "pool2d", "reshape", "slice", "transpose"),
]


class Simple(lite.NumpyKernel, op=SIMPLE_OPS, place=lite.Place("toy")):
    """Without a `compute` of its own, a kernel uses each op's NumPy reference. Replace these one op at a time."""


@lite.hookimpl
def lite_targets() -> list[lite.Target]:
    return [lite.Target("toy", open=lambda options: ToyDevice("toy", "a pretend accelerator"), priority=-200)]


@lite.hookimpl
def lite_kernels(target: lite.Target) -> list[type[lite.Kernel]]:
    return [Matmul, Simple] if target.name == "toy" else []
