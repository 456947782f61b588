"""Pooling regions of interest over whole pixels."""

import attrs
import numpy as np

from lite_core import InputError, Param, TensorType
from lite_core.sizes import require, require_equal


def _rounded(x: np.ndarray) -> np.ndarray:
    return np.copysign(np.floor(np.abs(x) + np.float32(0.5)), x)


@attrs.frozen(eq=False, repr=False)
class RegionPoolParam(Param):
    """Pool each box of x[N, C, H, W] to `cells`, given the boxes and the image that each lies in.

    `roi_pool` takes maxima. `psroi_pool` averages, and each cell reads its own group of channels.
    """

    ops = ("roi_pool", "psroi_pool")

    cells: tuple[int, int]
    scale: float

    def infer(self, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        require(x.rank == 4 and min(self.cells) > 0, "cannot pool {} to {}", x.shape, self.cells)
        require(boxes.rank == 2 and boxes.dtype.kind == "f", "{} is not a tensor of boxes with 2 axes", boxes)
        require_equal(boxes.shape[1], 4, "{} is not a tensor of boxes, which have 4 numbers", boxes.shape)
        share = self.cells[0] * self.cells[1] if self.op == "psroi_pool" else 1
        require_equal(x.shape[1] % share, 0, "{} channels do not divide among {} cells", x.shape[1], share)
        return x.with_shape([boxes.shape[0], x.shape[1] // share, *self.cells])

    def reference(self, x: np.ndarray, boxes: np.ndarray, images: np.ndarray) -> np.ndarray:
        if images.max(initial=-1) >= len(x):
            raise InputError(f"the boxes belong to {images.max() + 1} images, and there are {len(x)}")
        is_averaged = self.op == "psroi_pool"
        planes = x.reshape(len(x), -1, *(self.cells if is_averaged else (1, 1)), *x.shape[2:])
        planes = np.broadcast_to(planes, (*planes.shape[:2], *self.cells, *x.shape[2:]))
        result = np.zeros((len(boxes), planes.shape[1], *self.cells), x.dtype)
        for pooled, box, image in zip(result, boxes.astype(np.float32), images):
            rows, columns = (self._spans(box[1 - axis :: 2], self.cells[axis], x.shape[2 + axis]) for axis in (0, 1))
            for i, j in np.ndindex(self.cells):
                if (window := planes[image, :, i, j, rows[i], columns[j]]).size:
                    pooled[:, i, j] = window.mean((1, 2)) if is_averaged else window.max((1, 2))
        return result

    def _spans(self, ends: np.ndarray, cells: int, size: int) -> list[slice]:
        """The pixels of each cell along one axis."""
        steps, scale = np.arange(cells + 1, dtype=np.float32), np.float32(self.scale)
        if self.op == "psroi_pool":
            low, high = (_rounded(ends) + np.array([0, 1], np.float32)) * scale
            origin, edges = 0, steps * (max(high - low, np.float32(0.1)) / cells) + low
        else:
            origin, high = _rounded(ends * scale)
            edges = steps * (max(high - origin + 1, np.float32(1)) / cells)
        starts, stops = (
            np.nan_to_num(side + origin).clip(0, size).astype(int) for side in (np.floor(edges), np.ceil(edges))
        )
        return list(map(slice, starts[:-1], stops[1:]))
