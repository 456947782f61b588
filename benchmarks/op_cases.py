"""The single ops that `benchmarks.ops` times, in ONNX's text format, at sizes that models use."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.cpu_engines import Feeds

Shape = tuple[int, ...]
_rng = np.random.default_rng(0)


class Case(NamedTuple):
    source: str
    """The last node's results are the outputs."""
    feeds: Feeds
    weights: Feeds | None = None


def _data(shape: Shape, dtype: str = "float32") -> np.ndarray:
    values = _rng.standard_normal(shape, np.float32)
    if dtype == "bool":
        return values > 0
    return np.asarray(values if "float" in dtype else np.abs(values) * 40 + 1).astype(dtype)


def _op(call: str, *shapes: Shape, dtype: str = "float32", **integers: object) -> Case:
    """The inputs are a, b, c and so on."""
    feeds = {name: _data(shape, dtype) for name, shape in zip("abcd", shapes)}
    return Case(call if " = " in call else f"y = {call}", feeds, {k: np.array(v) for k, v in integers.items()})


def _top_k(shape: Shape, k: int, axis: int = -1, dtype: str = "float32") -> Case:
    return _op(f"y, i = TopK<axis={axis}>(a, k)", shape, dtype=dtype, k=[k])


def _top_k_of_ascending(count: int, k: int) -> Case:
    return _top_k((count,), k)._replace(feeds={"a": np.sort(_data((count,)))})


def _scatter_elements(shape: Shape, updates: Shape, axis: int, reduction: str) -> Case:
    feeds = {"x": _data(shape), "i": _rng.integers(shape[axis], size=updates), "u": _data(updates)}
    return Case(f'y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u)', feeds)


def _scatter_nd(shape: Shape, count: int, depth: int, reduction: str = "none") -> Case:
    """No two updates meet, since ONNX Runtime's threads would race for them."""
    index = np.stack(np.unravel_index(_rng.permutation(math.prod(shape[:depth]))[:count], shape[:depth]), 1)
    feeds = {"x": _data(shape), "i": index, "u": _data((count, *shape[depth:]))}
    return Case(f'y = ScatterND<reduction="{reduction}">(x, i, u)', feeds)


def _corners(count: int, side: float) -> np.ndarray:
    starts = _rng.uniform(0, 0.8 * side, (count, 2))
    return np.hstack([starts, starts + _rng.uniform(0.03 * side, 0.3 * side, (count, 2))]).astype(np.float32)


def _roi_align(image: Shape, count: int, bins: int, samples: int, mode: str = "avg") -> Case:
    feeds = {"x": _data(image), "boxes": _corners(count, min(image[2:])), "i": np.zeros(count, np.int64)}
    settings = f'output_height={bins}, output_width={bins}, sampling_ratio={samples}, mode="{mode}"'
    return Case(f"y = RoiAlign<{settings}>(x, boxes, i)", feeds)


def _deformable(channels: int, rows: int, columns: int, groups: int = 1) -> Case:
    shapes = {"x": channels, "offsets": 18 * groups, "mask": 9 * groups}
    feeds = {name: _data((1, planes, rows, columns)) for name, planes in shapes.items()}
    weights = {"w": _data((channels, channels, 3, 3)), "b": _data((channels,))}
    return Case(f"y = DeformConv<pads=[1, 1, 1, 1], offset_group={groups}>(x, w, offsets, b, mask)", feeds, weights)


def _grid_sample(image: Shape, *places: int) -> Case:
    return Case("y = GridSample(x, grid)", {"x": _data(image), "grid": _data((image[0], *places, 2)) / 2})


def _suppression(count: int, classes: int, most: int, least_score: float) -> Case:
    scores = _rng.permutation(classes * count).reshape(1, classes, count) / (classes * count)
    feeds = {"boxes": _corners(count, 640)[None], "scores": scores.astype(np.float32)}
    limits = {"most": np.array([most]), "overlap": np.float32([0.5]), "least": np.float32([least_score])}
    return Case("y = NonMaxSuppression(boxes, scores, most, overlap, least)", feeds, limits)


def _nonzero(shape: Shape, share: float) -> Case:
    return Case("y = NonZero(x)", {"x": _rng.random(shape) < share})


def _compress(count: int, share: float) -> Case:
    return Case("y = Compress(x, kept)", {"x": _rng.random(count, np.float32), "kept": _rng.random(count) < share})


def _pad(shape: Shape, mode: str, *pads: int) -> Case:
    return _op(f'Pad<mode="{mode}">(a, pads)', shape, pads=[*[0] * (len(shape) - len(pads)), *pads] * 2)


def _cast(source: str, goal: str) -> Case:
    return _op(f"Cast<to={onnx.helper.np_dtype_to_tensor_dtype(np.dtype(goal))}>(a)", _MATRIX, dtype=source)


def _gather(op: str, shape: Shape, index: Shape, axis: int, dtype: str = "float32") -> Case:
    feeds = {"x": _data(shape, dtype), "i": np.asarray(_rng.integers(shape[axis], size=index))}
    return Case(f"y = {op}<axis={axis}>(x, i)", feeds)


def _where(dtype: str) -> Case:
    return Case("y = Where(c, a, b)", {"c": _data(_MATRIX, "bool"), "a": _data(_MATRIX, dtype), "b": _data((), dtype)})


_MATRIX, _IMAGE = (512, 1024), (1, 32, 128, 128)
_CASTS = "int64>float32 float32>int64 int32>int64 int64>int32 float32>int32 int32>float32 uint8>float32 float32>uint8"
_CASTS += " bool>float32 float32>bool bool>int64 int64>bool float32>float64 float64>float32 float16>float32"
_ARITHMETIC = {
    "int64": "Add Mul Div Mod Max Equal Less",
    "int32": "Add Mul Div Max Equal Less",
    "uint8": "Add Max Equal BitwiseAnd",
    "float64": "Add Mul Div Max Less",
    "float32": "Add Less",
    "bool": "And Xor",
}
_UNARY = {"int64": "Abs Neg", "float64": "Sqrt Exp Tanh Sigmoid Relu", "bool": "Not"}

CASES: dict[str, Callable[[], Case]] = {
    "the call alone": lambda: _op("Add(a, b)", (1,), (1,)),
    "top_k 1 of 8400x80": lambda: _top_k((8400, 80), 1),
    "top_k 5 of 64x1000": lambda: _top_k((64, 1000), 5),
    "top_k 50 of 150000": lambda: _top_k((1, 150000), 50),
    "top_k 300 of 24000": lambda: _top_k((1, 24000), 300),
    "top_k 1000 of 200000": lambda: _top_k((1, 200000), 1000),
    "top_k 1000 of 200000 ascending": lambda: _top_k_of_ascending(200000, 1000),
    "top_k 2 of 4096x8": lambda: _top_k((4096, 8), 2),
    "top_k 8 of 2048x64": lambda: _top_k((2048, 64), 8),
    "top_k 3 of 21x4096, axis 0": lambda: _top_k((21, 4096), 3, 0),
    "top_k 100 of 50000 int64": lambda: _top_k((50000,), 100, dtype="int64"),
    "top_k 100 of 50000 float64": lambda: _top_k((50000,), 100, dtype="float64"),
    "sort 100000": lambda: _top_k((100000,), 100000),
    "sort 256x300": lambda: _top_k((256, 300), 300),
    "sort 4096x16": lambda: _top_k((4096, 16), 16),
    "scatter_elements 64x1000": lambda: _scatter_elements((64, 1000), (64, 100), 1, "none"),
    "scatter_elements add 2000x64": lambda: _scatter_elements((2000, 64), (10000, 64), 0, "add"),
    "scatter_elements max 10000": lambda: _scatter_elements((10000,), (100000,), 0, "max"),
    "scatter_nd 75 of 300x12544": lambda: _scatter_nd((300, 12544), 75, 1),
    "scatter_nd 50000 of 512x512": lambda: _scatter_nd((512, 512), 50000, 2),
    "scatter_nd add 2000 of 5000x64": lambda: _scatter_nd((5000, 64), 2000, 1, "add"),
    "roi_align 300 of 256x50x68": lambda: _roi_align((1, 256, 50, 68), 300, 7, 2),
    "roi_align 5 of 256x100x136": lambda: _roi_align((1, 256, 100, 136), 5, 7, 2),
    "roi_align adaptive 50 of 256x50x68": lambda: _roi_align((1, 256, 50, 68), 50, 14, 0),
    "roi_align max 100 of 64x50x68": lambda: _roi_align((1, 64, 50, 68), 100, 14, 1, "max"),
    "deformable 128x40x40": lambda: _deformable(128, 40, 40),
    "deformable 512x10x10": lambda: _deformable(512, 10, 10),
    "deformable 64x64x64, 8 groups": lambda: _deformable(64, 64, 64, 8),
    "grid_sample 300x4 of 8x32x80x80": lambda: _grid_sample((8, 32, 80, 80), 300, 4),
    "grid_sample 300x4 of 8x32x20x20": lambda: _grid_sample((8, 32, 20, 20), 300, 4),
    "grid_sample 256x256 of 3x256x256": lambda: _grid_sample((1, 3, 256, 256), 256, 256),
    "nms 1000 boxes": lambda: _suppression(1000, 1, 1000, 0),
    "nms 5000 boxes": lambda: _suppression(5000, 1, 5000, 0),
    "nms 80 classes of 8400, 1% scoring": lambda: _suppression(8400, 80, 100, 0.99),
    "nms 80 classes of 8400, unlimited": lambda: _suppression(8400, 80, 2**31 - 1, 0.9999),
    "nms 100 of 20000 boxes": lambda: _suppression(20000, 1, 100, 0),
    "nonzero 1% of 300000": lambda: _nonzero((300000,), 0.01),
    "nonzero half of 512x1024": lambda: _nonzero(_MATRIX, 0.5),
    **{f"compress {share:.0%} of 500000": lambda share=share: _compress(500000, share) for share in (0.01, 0.5, 1)},
    **{f"pad {m} 32x128x128": lambda m=m: _pad(_IMAGE, m, 3, 3) for m in ("constant", "reflect", "edge", "wrap")},
    "pad reflect 256x32x32": lambda: _pad((1, 256, 32, 32), "reflect", 1, 1),
    "pad reflect 160000": lambda: _pad((1, 1, 160000), "reflect", 200),
    **{
        f"{op.lower()} {dtype}": lambda op=op, dtype=dtype: _op(f"{op}(a, b)", _MATRIX, _MATRIX, dtype=dtype)
        for dtype, names in _ARITHMETIC.items()
        for op in names.split()
    },
    **{
        f"{op.lower()} {dtype}": lambda op=op, dtype=dtype: _op(f"{op}(a)", _MATRIX, dtype=dtype)
        for dtype, names in _UNARY.items()
        for op in names.split()
    },
    "add int64, broadcast": lambda: _op("Add(a, b)", (512, 1), (1024,), dtype="int64"),
    "mul float32 by rows of 4": lambda: _op("Mul(a, b)", (30000, 4), (30000, 1)),
    **{f"where {dtype}": lambda dtype=dtype: _where(dtype) for dtype in ("float32", "int64")},
    **{f"cast {pair}": lambda pair=pair: _cast(*pair.split(">")) for pair in _CASTS.split()},
    "matmul 1x512 by 512x512": lambda: _op("MatMul(a, b)", (1, 512), (512, 512)),
    "matmul 1x2048 by 2048x2048": lambda: _op("MatMul(a, b)", (1, 2048), (2048, 2048)),
    "matmul 3x512 by 512x512": lambda: _op("MatMul(a, b)", (3, 512), (512, 512)),
    "matmul 1x384 by 2000x384 transposed": lambda: _op("Gemm<transB=1>(a, b)", (1, 384), (2000, 384)),
    "matmul 2000x384 by 384x1": lambda: _op("MatMul(a, b)", (2000, 384), (384, 1)),
    "gather 20000 rows of 4": lambda: _gather("Gather", (30000, 4), (20000,), 0),
    "gather 512 rows of 384": lambda: _gather("Gather", (5000, 384), (512,), 0),
    "gather 100000 int64": lambda: _gather("Gather", (30000,), (100000,), 0, "int64"),
    "gather one column of 4": lambda: _gather("Gather", (30000, 4), (), 1),
    "gather_elements 512x1024": lambda: _gather("GatherElements", _MATRIX, _MATRIX, 1),
    "gather_elements 300x256, axis 0": lambda: _gather("GatherElements", (8400, 256), (300, 256), 0),
    **{
        f"cumsum {dtype}, axis {axis}": lambda dtype=dtype, axis=axis: _op("CumSum(a, n)", _MATRIX, dtype=dtype, n=axis)
        for dtype in ("float32", "int64")
        for axis in (0, 1)
    },
    "arg_max 8400x80": lambda: _op("ArgMax<axis=1>(a)", (8400, 80)),
    "arg_max 30000x4": lambda: _op("ArgMax<axis=1>(a)", (30000, 4)),
    "arg_max 21x128x128, axis 0": lambda: _op("ArgMax(a)", (21, 128, 128)),
    "arg_max int32": lambda: _op("ArgMax<axis=1>(a)", _MATRIX, dtype="int32"),
    "reduce_sum 30000x4": lambda: _op("ReduceSum(a, n)", (30000, 4), n=[1]),
    "reduce_sum 30000x4, axis 0": lambda: _op("ReduceSum(a, n)", (30000, 4), n=[0]),
    "reduce_sum 5000x8x3, axis 1": lambda: _op("ReduceSum(a, n)", (5000, 8, 3), n=[1]),
    "reduce_mean 16x64x256, axes 0 and 2": lambda: _op("ReduceMean(a, n)", (16, 64, 256), n=[0, 2]),
    "reduce_max 8400x80": lambda: _op("ReduceMax(a, n)", (8400, 80), n=[1]),
    **{
        f"reduce_{op.lower()} {dtype}, axis {axis}": lambda op=op, dtype=dtype, axis=axis: _op(
            f"Reduce{op}(a, n)", _MATRIX, dtype=dtype, n=[axis]
        )
        for op, dtype in [("Sum", "int64"), ("Sum", "float64"), ("Max", "int32"), ("Max", "uint8")]
        for axis in (0, 1)
    },
    **{
        f"transpose {dtype}": lambda dtype=dtype: _op("Transpose(a)", (300, 500), dtype=dtype)
        for dtype in ("float32", "int64", "uint8")
    },
    "transpose 320x320x3 to planes": lambda: _op("Transpose<perm=[2, 0, 1]>(a)", (320, 320, 3)),
    "transpose 320x320x3 uint8 to planes": lambda: _op("Transpose<perm=[2, 0, 1]>(a)", (320, 320, 3), dtype="uint8"),
    "transpose 3x320x320 to pixels": lambda: _op("Transpose<perm=[1, 2, 0]>(a)", (3, 320, 320)),
    "transpose heads": lambda: _op("Transpose<perm=[1, 0, 2]>(a)", (128, 12, 64)),
    "tile 256x64 by 2x4": lambda: _op("Tile(a, n)", (256, 64), n=[2, 4]),
    "tile 30000x1 by 1x4": lambda: _op("Tile(a, n)", (30000, 1), n=[1, 4]),
    "expand 512x1 to 512x1024": lambda: _op("Expand(a, n)", (512, 1), n=_MATRIX),
    "split 30000x4 into columns": lambda: _op("y, p, q, r = Split<axis=1, num_outputs=4>(a)", (30000, 4)),
    "split 128x2304 in three": lambda: _op("y, p, q = Split<axis=1, num_outputs=3>(a)", (128, 2304)),
    "concat 30000x2 twice": lambda: _op("Concat<axis=1>(a, b)", (30000, 2), (30000, 2)),
    "slice with steps": lambda: _op("Slice(a, s, e, n, by)", _IMAGE, s=[0, 0], e=[128] * 2, n=[2, 3], by=[2, 2]),
}

GROWING: dict[str, Callable[[int], Case]] = {
    "top_k": lambda n: _top_k((200000 * n,), 1000 * n),
    "top_k ascending": lambda n: _top_k_of_ascending(100000 * n, 1000),
    "sort": lambda n: _top_k((50000 * n,), 50000 * n),
    "scatter_elements": lambda n: _scatter_elements((1000 * n, 64), (2000 * n, 64), 0, "add"),
    "scatter_nd": lambda n: _scatter_nd((512 * n, 512), 50000 * n, 2),
    "roi_align": lambda n: _roi_align((1, 64, 50, 68), 100 * n, 7, 2),
    "deformable": lambda n: _deformable(64, 40 * n, 40),
    "nms": lambda n: _suppression(5000 * n, 1, 300, 0),
    "nonzero": lambda n: _nonzero((256 * n, 512), 0.5),
}
