"""Adds Paddle's `cholesky`, which Lite lacks. It runs on `host`, between the parts that run on the target."""

import attrs
import numpy as np

import lite_core as lite


@attrs.frozen
class CholeskyParam(lite.Param):
    ops = ("cholesky",)
    upper: bool

    def infer(self, x: lite.TensorType) -> lite.TensorType:
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(x, upper=self.upper)


@lite.hookimpl
def lite_converters(format: str) -> dict | None:
    converters = {"cholesky": lambda builder, op: builder.apply(CholeskyParam(op.flag("upper")), op.input())}
    return converters if format == "paddle" else None
