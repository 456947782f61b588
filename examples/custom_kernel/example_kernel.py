"""Replaces the `cpu` target's softmax with one that sums in float64."""

import numpy as np

import lite_core as lite
from lite_core.graph import Node
from lite_core.ops import SoftmaxParam


class PreciseSoftmax(lite.NumpyKernel, op="softmax", place=lite.Place("cpu", "float32"), alias="precise", priority=10):
    """Softmax over the last axis, in float64."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return None if node.param.axis in (-1, node.output.rank - 1) else "takes only the last axis"

    def compute(self, param: SoftmaxParam, x: np.ndarray) -> np.ndarray:
        weights = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True)


@lite.hookimpl
def lite_kernels(target: lite.Target) -> list[type[lite.Kernel]]:
    return [PreciseSoftmax] if target.name == "cpu" else []
