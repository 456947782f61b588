"""The ops that this backend makes of gathers and of ops that sample images."""

from __future__ import annotations

import numpy as np

from lite_core import Param, TensorType
from lite_core.ops import GatherParam, GridSampleParam, MatmulParam, RoiAlignParam, TakeAlongAxisParam
from lite_core.records import frozen
from lite_core.sizes import broadcast_shapes
from lite_core.toolkit.images import TO_LAST

TO_FIRST = (0, 3, 1, 2)


def _transposed(x: TensorType, perm: tuple[int, ...]) -> TensorType:
    return x.with_shape(x.shape[axis] for axis in perm)


@frozen(eq=False, repr=False)
class GatherPairParam(Param):
    """Gathers along two neighbouring axes, each by a vector of indices. Inputs: x, and the indices in order."""

    ops = ("gather_pair",)

    rows: GatherParam
    columns: GatherParam

    def infer(self, x: TensorType, rows: TensorType, columns: TensorType) -> TensorType:
        return self.columns.infer(self.rows.infer(x, rows), columns)

    def reference(self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.columns.reference(self.rows.reference(x, rows), columns)


@frozen(eq=False, repr=False)
class GatheredMatmulParam(Param):
    """`take_along_axis` on the last axis of x @ y. Inputs: x, y and the index, whose two leading axes broadcast."""

    ops = ("gathered_matmul",)

    transpose_y: bool

    def infer(self, x: TensorType, y: TensorType, index: TensorType) -> TensorType:
        return x.with_shape((*broadcast_shapes(x.shape[:2], y.shape[:2], index.shape[:2]), *index.shape[2:]))

    def reference(self, x: np.ndarray, y: np.ndarray, index: np.ndarray) -> np.ndarray:
        product = MatmulParam(transpose_y=self.transpose_y).reference(x, y)
        heads = np.broadcast_shapes(product.shape[:2], index.shape[:2])
        return TakeAlongAxisParam(-1).reference(*(np.broadcast_to(a, heads + a.shape[2:]) for a in (product, index)))


@frozen(eq=False, repr=False)
class LaidOutSamplerParam(Param):
    """`grid_sampler` or `roi_align`, whose image or result is channels-last."""

    ops = ("nhwc_grid_sampler", "nhwc_roi_align")

    sampler: GridSampleParam | RoiAlignParam
    reads_planes: bool = True
    writes_planes: bool = True

    @classmethod
    def of(cls, param: Param) -> LaidOutSamplerParam:
        if isinstance(param, GridSampleParam | RoiAlignParam):
            return cls(param, op=f"nhwc_{param.op}")
        assert isinstance(param, cls)
        return param

    def infer(self, x: TensorType, *places: TensorType) -> TensorType:
        y = self.sampler.infer(x if self.reads_planes else _transposed(x, TO_FIRST), *places)
        return y if self.writes_planes else _transposed(y, TO_LAST)

    def reference(self, x: np.ndarray, *places: np.ndarray) -> np.ndarray:
        y = self.sampler.reference(x if self.reads_planes else x.transpose(TO_FIRST), *places)
        return y if self.writes_planes else y.transpose(TO_LAST)
