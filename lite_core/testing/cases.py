"""The conformance cases: odd sizes, broadcasting, empty tensors and values that are not finite."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lite_core import ops
from lite_core.backend.tensor import Tensor, TensorArray
from lite_core.errors import ShapeError
from lite_core.graph.nodes import as_tuple, run_reference
from lite_core.types import TensorType

_SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -1.5, 2.5, 100, -100, 0.5], np.float32)


@attrs.frozen(eq=False)
class Case:
    """An op, its inputs, and what it should give."""

    param: ops.Param
    inputs: Sequence[Any]
    """Arrays or `Tensor`s."""
    baseline: Callable[..., Any] | None = None
    """Takes the inputs as arrays. Gives an array, a tuple of them, or a list of slots. By default, the reference."""
    name: str = ""
    tolerance: float = 2e-5
    """Of the difference in floats, relative to the largest expected magnitude. Other types must be equal."""
    out: TensorArray | None = None
    constants: tuple[int, ...] = ()
    """Positions of the inputs that a model would hold as weights. `check` opens the axes of the others."""

    def __str__(self) -> str:
        return f"{self.param.op} {self.name}".strip()

    def expected(self) -> tuple[Any, ...]:
        if self.baseline is not None:
            result = self.baseline(*map(np.asarray, self.inputs))
            return result if isinstance(result, tuple) else (result,)
        return tuple(run_reference(self.param, operands(self), as_tuple(self.param.infer(*operand_types(self)))))


def operands(case: Case) -> list[np.ndarray]:
    """The inputs as arrays, and then the sequence offsets if the op takes them."""
    offsets = [np.array(case.inputs[0].lod[-1], np.int64)] if case.param.takes_lod else []
    return [*map(np.asarray, case.inputs), *offsets]


def operand_types(case: Case) -> list[TensorType]:
    return [TensorType(array.dtype, array.shape) for array in operands(case)]


class RandomData:
    """The same arrays on every run."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(7)

    def __call__(self, *shape: int, scale: float = 1) -> np.ndarray:
        return np.asarray(self._rng.normal(scale=scale, size=shape), np.float32)

    def between(self, low: float, high: float, *shape: int) -> np.ndarray:
        return self._rng.uniform(low, high, shape).astype(np.float32)

    def integers(self, low: int, high: int, *shape: int) -> np.ndarray:
        return self._rng.integers(low, high, shape)


def _takes(param: ops.Param, dtype: DTypeLike, count: int) -> bool:
    try:
        param.infer(*[TensorType(dtype, ())] * count)
    except ShapeError:
        return False
    return True


def _elementwise(data: RandomData) -> Iterator[Case]:
    for op in ops.ElementwiseParam.ops:
        param = ops.ElementwiseParam(op=op)
        if _takes(param, np.float32, 2):
            x, y = np.round(data(3, 37, scale=4) * 2) / 2, np.round(data(37) * 4) / 2 + 0.25 * (np.arange(37) % 2)
            y = np.where(y == 0, 1, y).astype(np.float32)
            yield Case(param, [np.abs(x) + 0.5 if "pow" in op else x, y], name="float32")
        if _takes(param, np.int64, 2):
            low = 0 if "shift" in op or "pow" in op else -4
            yield Case(param, [data.integers(-9, 9, 5, 7), data.integers(low, 5, 5, 7)], name="int64")
        elif _takes(param, bool, 2):
            yield Case(param, [data(5, 7) > 0, data(7) > 0], name="bool")
    for op in ("elementwise_max", "elementwise_min", "prelu"):
        yield Case(ops.ElementwiseParam(op=op), [_SPECIAL[:, None], _SPECIAL], name="not finite")
    add = ops.ElementwiseParam()
    for x_shape, y_shape in [((2, 1, 5, 1), (3, 1, 19)), ((), ()), ((4, 1), ()), ((2, 0, 3), (3,)), ((70001,), (1,))]:
        yield Case(add, [data(*x_shape), data(*y_shape)], name=f"{list(x_shape)} and {list(y_shape)}")
    yield Case(ops.ElementwiseParam(axis=1), [data(2, 3, 4, 5), data(3)], name="at axis 1")
    yield Case(add, [data.integers(-9, 9, 9).astype(np.int32)] * 2, name="int32")

    domains: dict[str, tuple[float, float]] = {
        "sqrt": (0.1, 9),
        "rsqrt": (0.1, 9),
        "log": (0.01, 9),
        "log1p": (-0.9, 9),
        "acosh": (1.1, 9),
    }
    domains |= dict.fromkeys(("asin", "acos", "atanh", "tan"), (-0.95, 0.95))
    for op in ops.UnaryParam.ops:
        unary = ops.UnaryParam(op=op)
        x = data.between(*domains.get(op, (-6, 6)), 3, 37)
        yield Case(unary, [x if _takes(unary, x.dtype, 1) else x > 0 if "logical" in op else x.astype(np.int32)])
    for op in ("relu", "sigmoid", "tanh", "erf", "softplus", "round", "sign"):
        yield Case(ops.UnaryParam(op=op), [_SPECIAL], name="not finite")
    yield Case(ops.ClipParam(-1, 2), [_SPECIAL])
    yield Case(ops.WhereParam(), [data(3, 1, 5) > 0, data(4, 5), data()])
    for source, goal in [("f4", "i8"), ("f4", "?"), ("i8", "f4"), ("?", "f4"), ("i4", "i8"), ("u1", "f4")]:
        x = np.round(data.between(0 if source == "u1" else -9, 9, 41) * 2) / 2
        yield Case(ops.CastParam(goal), [x.astype(source)], name=f"{np.dtype(source)} to {np.dtype(goal)}")


def _movement(data: RandomData) -> Iterator[Case]:
    x = data(2, 5, 19, 35)
    yield Case(ops.ReshapeParam((10, 665)), [x])
    for perm in [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0), (0, 2, 1, 3)]:
        yield Case(ops.TransposeParam(perm), [x], name=str(list(perm)))
    for dtype in (np.int64, np.bool_, np.int16):
        yield Case(ops.TransposeParam((2, 0, 1)), [data.integers(0, 3, 3, 4, 5).astype(dtype)], name=dtype.__name__)
    yield Case(ops.TransposeParam((5, 0, 3, 1, 6, 4, 2)), [data(2, 3, 2, 2, 3, 2, 3)], name="seven axes")
    yield Case(ops.TransposeParam((0, 2, 1)), [data(2, 70, 1901)], name="in many tiles")
    yield Case(ops.SliceParam((1, 4, 2, 0), (1, -2, 3, 1), (1, 3, 6, 35)), [x], name="with steps")
    yield Case(ops.SliceParam((0, 0, 0, 34), (1, 1, 1, -1), x.shape), [x], name="reversed")
    yield Case(ops.SliceParam((0, 0), (1, 1), (3, 0)), [data(3, 4)], name="of nothing")
    yield Case(ops.ExpandParam((2, 3, 7, 5)), [data(3, 1, 5)])
    yield Case(ops.PadParam((0, 2, 1), (1, 0, 3), -2.5), [data(2, 3, 5)])
    yield Case(ops.PadParam((1, 1), (0, 2), 7), [data.integers(0, 5, 0, 3)], name="round nothing")
    for axis in (0, 1, -1):
        shapes = [[3, 4, 5] for _ in range(4)]
        for shape, size in zip(shapes, (2, 0, 7, 1)):
            shape[axis] = size
        yield Case(ops.ConcatParam(axis), [data(*shape) for shape in shapes], name=f"on axis {axis}")
    yield Case(ops.ConcatParam(1), [data.integers(0, 99, 2, 1 + i % 3) for i in range(40)], name="of 40 int64 parts")
    yield Case(ops.ReserveParam(2, 11, 11), [x])
    yield Case(ops.WriteSliceParam((1, 0, 7, 2)), [x, data(1, 5, 3, 33)])
    yield Case(ops.IoCopyParam(), [x])
    yield Case(ops.GatherParam(0), [data(11, 37), data.integers(-11, 11, 2, 5)], name="rows")
    yield Case(ops.GatherParam(-1), [data.integers(0, 99, 3, 7), np.array([6, 0, 0], np.int32)], name="columns")
    yield Case(ops.GatherParam(1), [data(2, 4, 3), np.array(2)], name="by a scalar")
    yield Case(ops.TakeAlongAxisParam(1), [data(3, 6, 4), data.integers(-6, 6, 2, 9, 4)])
    yield Case(ops.GatherNdParam(), [data(3, 6, 4), data.integers(-3, 3, 5, 2)])
    yield Case(ops.GatherNdParam(1), [data(3, 6, 4), data.integers(0, 6, 3, 5, 1)], name="in batches")
    rows, updates = np.array([[4], [0], [-2]]), data(3, 7)
    yield Case(ops.ScatterNdParam(), [data(8, 7), rows, updates])
    yield Case(ops.ScatterNdParam("add"), [data(8, 7), rows[[0, 1, 0]], updates], name="of sums")
    yield Case(ops.PutAlongAxisParam(1, "add"), [data(3, 9), data.integers(0, 9, 3, 7), updates])
    yield Case(ops.NonzeroParam(), [data(5, 7) > 0.5])


def _reductions(data: RandomData) -> Iterator[Case]:
    x = data(3, 37, 5, 19)
    for op in ops.ReduceParam.ops:
        values = 1 + x / 20 if op == "reduce_prod" else x + 1
        for axes in [(3,), (1,), (0, 2)] if op in ("reduce_sum", "reduce_max") else [(1, 2)]:
            yield Case(ops.ReduceParam(axes, op=op), [values], name=f"over {list(axes)}")
    yield Case(ops.ReduceParam((0, 1), True, op="reduce_mean"), [data(300, 1001) + 3], name="of many")
    yield Case(ops.ReduceParam((1,)), [data(3, 0)], name="of nothing")
    yield Case(ops.ReduceParam((1,)), [data.integers(-9, 9, 3, 70)], name="int64")
    yield Case(ops.ReduceParam((0,), op="reduce_max"), [data(3, 9) > 1], name="bool")
    yield Case(ops.ReduceParam((1,), op="reduce_max"), [_SPECIAL.reshape(3, 3)], name="not finite")
    yield Case(ops.ArgReduceParam(-1), [np.round(data(5, 301))], name="with ties")
    yield Case(ops.ArgReduceParam(1, True, op="arg_min"), [x])
    yield Case(ops.CumsumParam(1), [x])
    yield Case(ops.CumsumParam(-1), [data.integers(0, 3, 2, 130)], name="int64")
    yield Case(ops.TopKParam(3), [data(4, 17)])
    for shape, axis in [((7, 37), -1), ((2, 6625), -1), ((3, 5, 19), 1), ((4, 1), 1)]:
        yield Case(ops.SoftmaxParam(axis), [data(*shape, scale=30)], name=f"{list(shape)} on axis {axis}")
    yield Case(ops.SoftmaxParam(), [np.array([[0, -np.inf, 1], [np.nan, 0, 0]], np.float32)], name="not finite")
    yield Case(ops.SoftmaxParam(op="log_softmax"), [data(7, 37, scale=30)])
    yield Case(ops.LayerNormParam(), [data(2, 5, 37) + 20, data(37), data(37)], name="far from zero")
    yield Case(ops.LayerNormParam(), [data(3, 4100)], name="without weights")
    yield Case(ops.LayerNormParam(op="rms_norm"), [data(5, 64), data(64)])


def _products(data: RandomData) -> Iterator[Case]:
    for rows, depth, columns in [(1, 67, 129), (37, 5, 3), (70, 520, 50), (0, 4, 4), (3, 300, 125)]:
        inputs = [data(rows, depth), data(depth, columns), data(columns)]
        yield Case(ops.FcParam(), inputs, name=f"{rows}x{depth}x{columns}")
    yield Case(ops.FcParam(), [data(2, 3, 16), data(16, 24)], name="without bias")
    yield Case(ops.MatmulParam(), [data(2, 1, 19, 33), data(3, 33, 21)], name="broadcast")
    yield Case(ops.MatmulParam(transpose_y=True), [data(3, 7, 15), data(3, 70, 15)], name="by a transpose")
    yield Case(ops.MatmulParam(transpose_x=True), [data(40, 9), data(40, 1)], name="of a transpose")
    yield Case(ops.MatmulParam(), [data(3, 0), data(0, 5)], name="of no depth")
    yield Case(ops.AttentionParam(0.3), [data(2, 3, 41, 15) for _ in range(3)])
    mask = np.where(data(2, 1, 1, 150) > 0.5, -np.inf, 0).astype(np.float32)
    mask[0, ..., :70] = -np.inf
    q, k, v = data(2, 2, 5, 32), data(2, 2, 150, 32), data(2, 2, 150, 24)
    yield Case(ops.AttentionParam(0.2), [q, k, v, mask], name="masked")
    keep = mask == 0
    spoilt = np.where(keep.mT, k, np.float32(np.nan))
    yield Case(ops.AttentionParam(0.2), [q, spoilt, v, mask, keep], name="with NaN in keys that are not kept")
    blind = np.where(np.arange(5)[:, None] == 2, np.float32(-np.inf), mask)
    yield Case(ops.AttentionParam(0.2, nan_to_zero=True), [q, k, v, blind], name="with a query that sees no key")
    cached = [data(1, 2, 3, 16), data(1, 2, 1100, 16), data(1, 2, 1100, 16), data(1, 1, 3, 1100) * 9]
    yield Case(ops.AttentionParam(0.2), cached, name="with few queries and many keys")


def _geometry(stride: ArrayLike = 1, pad: ArrayLike = 0, dilation: int = 1) -> dict[str, Any]:
    pads = np.broadcast_to(pad, 4).tolist()
    strides = np.broadcast_to(stride, 2).tolist()
    return {"strides": strides, "dilations": (dilation,) * 2, "pads_before": pads[:2], "pads_after": pads[2:]}


def _images(data: RandomData) -> Iterator[Case]:
    convolutions = [  # name, image, weight, groups, geometry
        ("pointwise", (2, 19, 5, 7), (37, 19, 1, 1), 1, _geometry()),
        ("pointwise with a stride", (1, 16, 7, 8), (24, 16, 1, 1), 1, _geometry(2)),
        ("stem", (2, 3, 21, 18), (16, 3, 7, 7), 1, _geometry(2, 3)),
        ("3x3", (2, 32, 23, 26), (40, 32, 3, 3), 1, _geometry(1, 1)),
        ("dilated and lopsided", (1, 5, 12, 9), (7, 5, 3, 2), 1, _geometry((1, 2), (2, 0, 1, 3), 2)),
        ("of one pixel", (3, 8, 1, 1), (8, 8, 3, 3), 1, _geometry(1, 1)),
        ("grouped", (2, 12, 6, 7), (18, 4, 3, 3), 3, _geometry(1, 1)),
        ("depthwise 3x3", (2, 19, 9, 23), (19, 1, 3, 3), 19, _geometry(1, 1)),
        ("depthwise 5x5", (1, 40, 7, 30), (40, 1, 5, 5), 40, _geometry((2, 1), 2)),
        ("depthwise, dilated", (1, 8, 11, 10), (8, 1, 3, 4), 8, _geometry(2, (0, 1, 2, 1), 2)),
        ("depthwise, doubling", (1, 5, 6, 6), (10, 1, 3, 3), 5, _geometry()),
        ("of no images", (0, 4, 5, 5), (4, 4, 3, 3), 1, _geometry()),
    ]
    for name, image, weight, groups, geometry in convolutions:
        param = ops.ConvParam(groups=groups, **geometry)
        yield Case(param, [data(*image), data(*weight), data(weight[0])], name=name)
    for name, weight, groups, geometry in [
        ("2x2", (12, 5, 2, 2), 1, _geometry(2)),
        ("overlapping", (12, 7, 3, 4), 1, _geometry(2, (1, 1, 0, -1))),
        ("grouped and dilated", (12, 2, 3, 3), 3, _geometry((1, 3), 1, 2)),
        ("depthwise", (12, 1, 4, 4), 12, _geometry(2, 1)),
    ]:
        inputs = [data(2, 12, 5, 7), data(*weight), data(weight[1] * groups)]
        yield Case(ops.ConvTransposeParam(groups=groups, **geometry), inputs, name=name)

    x = data(2, 19, 9, 12)
    yield Case(ops.PoolParam("max", (3, 3), **_geometry(2, 1)), [x - 3], name="max")
    yield Case(ops.PoolParam("max", (2, 3), overhang=(1, 1), **_geometry(2, 0, 2)), [x], name="max, dilated")
    yield Case(ops.PoolParam("max", (2, 2)), [_SPECIAL.reshape(1, 1, 3, 3)], name="not finite")
    for exclusive in (True, False):
        average = ops.PoolParam("avg", (3, 3), overhang=(0, 1), exclusive=exclusive, **_geometry(2, 1))
        yield Case(average, [x], name="average" + ", counting pads" * (not exclusive))
    for kind in ("avg", "max"):
        yield Case(ops.AdaptivePoolParam(kind, (4, 13)), [x], name=kind)
    half_pixel = [ops.ResizeAxis(o, 2 * n, n - o, 2 * o) for n, o in ((9, 20), (12, 5))]
    for mode in ("nearest", "linear", "cubic"):
        yield Case(ops.ResizeParam(mode, half_pixel), [x], name=mode)
    yield Case(
        ops.ResizeParam("nearest", [ops.ResizeAxis(18, 1, 0, 2), ops.ResizeAxis(36, 1, 0, 3)]), [x], name="whole"
    )
    rounded = [ops.ResizeAxis(o, n, 0, o) for n, o in ((14, 46), (26, 22))]
    yield Case(ops.ResizeParam("nearest", rounded, rounded_ratio=True), [data(1, 3, 14, 26)], name="rounded ratio")
    # From 14 to 16, position 8 falls just short of 7. The columns are half-pixel centres, rounded down.
    short = [ops.ResizeAxis(16, 1 << 23, 0, 9586981), ops.ResizeAxis(39, 52, 26, 78, -(1 << 23))]
    yield Case(ops.ResizeParam("nearest", short, rounded_position=True), [data(1, 3, 14, 26)], name="rounded position")


def _volumes_and_sampling(data: RandomData) -> Iterator[Case]:
    x, ones = data(2, 4, 5, 6, 7), (1, 1, 1)
    geometry: dict[str, Any] = {"strides": (2, 1, 2), "dilations": ones, "pads_before": ones, "pads_after": (0, 1, 1)}
    yield Case(ops.ConvParam(op="conv3d", **geometry), [x, data(3, 4, 3, 2, 3), data(3)])
    padded: dict[str, Any] = {"strides": ones, "dilations": ones, "pads_before": ones, "pads_after": ones}
    for name, groups in (("wide", 1), ("depthwise", 20)):
        weights = [data(20, 20 // groups, 3, 3, 3), data(20)]
        yield Case(ops.ConvParam(op="conv3d", groups=groups, **padded), [data(1, 20, 3, 11, 12), *weights], name=name)
    last = ops.ConvParam(op="conv3d", channels_last=True, **geometry)
    yield Case(last, [x.transpose(0, 2, 3, 4, 1).copy(), data(3, 4, 3, 2, 3), data(3)], name="with channels last")
    yield Case(ops.ConvTransposeParam(op="conv3d_transpose", **geometry), [x, data(4, 3, 3, 2, 3), data(3)])
    yield Case(ops.PoolParam("avg", (2, 3, 3), op="pool3d", overhang=(0, 0, 0), **geometry), [x])
    yield Case(ops.AdaptivePoolParam("max", (2, 4, 3), op="adaptive_pool3d"), [x])
    image = data(2, 4, 6, 7)
    for mode, padding in [("linear", "zeros"), ("nearest", "border"), ("linear", "reflection")]:
        yield Case(ops.GridSampleParam(mode, padding), [image, data(2, 3, 5, 2)], name=f"{mode} with {padding}")
    yield Case(ops.GridSampleParam(), [data(4, 67, 4, 5), data(4, 3, 5, 2)], name="of many planes")
    boxes = np.array([[0.3, 0.6, 5.1, 4.2], [2, 1, 3.5, 5.5], [-1, -1, 9, 9]], np.float32)
    yield Case(ops.RoiAlignParam(2, 3, samples=2), [image, boxes, np.array([1, 0, 1])])
    yield Case(ops.DeformConvParam(), [image, data(3, 4, 3, 3), data(2, 18, 4, 5), data(2, 9, 4, 5)])


def _selections(data: RandomData) -> Iterator[Case]:
    for shape, bound, cut in [((3, 2, 37), 37, 0.5), ((8209,), 8209, -0.5), ((2, 700), 9, 0), ((2, 5), 8, -9)]:
        yield Case(ops.BoundedNonzeroParam(bound), [data(*shape) > cut], name=f"{bound} of {list(shape)}")
    yield Case(ops.BoundedNonzeroParam(3), [data(2, 0) > 0], name="of nothing")
    yield Case(ops.TopKParam(40), [np.round(data(8209) * 8)], name="of a long line with ties")
    yield Case(ops.TopKParam(2100), [data.integers(-999, 999, 66_000).astype(np.int16)], name="of very many int16")

    def boxes(*shape: int) -> np.ndarray:
        """Whole corners make every overlap exact. Some boxes are lines, and some are inside out."""
        corners = data.integers(0, 24, *shape, 2)
        return np.concatenate([corners, corners + data.integers(-1, 14, *shape, 2)], -1).astype(np.float32)

    half, shared, scores = np.array(0.5, np.float32), boxes(2, 1, 301), np.round(data(2, 3, 301) * 8) / 8
    scores[0, 0, : len(_SPECIAL)], scores[1, 1], shared[0, 0, 20, 1] = _SPECIAL, -3, np.nan
    greedy, matrix = ops.GreedyNmsParam, ops.MatrixNmsParam
    yield Case(greedy(301, candidates=301), [shared, scores, half], name="with ties")
    yield Case(greedy(7, candidates=301, least_score=0.25), [shared, scores, half / 4], name="to a bound")
    yield Case(greedy(90, candidates=70, offset=1), [boxes(2, 3, 301), scores, half], name="with boxes by class")
    yield Case(greedy(301, 0.96875, True, candidates=301), [shared, scores, half * 1.75], name="adaptive")
    yield Case(greedy(1200, candidates=1200), [boxes(1, 1, 1200), data(1, 1, 1200), half * 1.5], name="of many")
    yield Case(greedy(2, candidates=0), [boxes(1, 1, 0), data(1, 2, 0), half], name="of nothing")
    finite = np.clip(scores, -4, 4)
    yield Case(matrix(candidates=301, least_score=0.25), [shared, finite], name="linear")
    yield Case(matrix(2.0, candidates=150, offset=1), [boxes(2, 3, 301), finite], name="Gaussian")


def _recurrences(data: RandomData) -> Iterator[Case]:
    lengths = np.array([3, 0, 9, 1, 5])
    narrow = [("gru", 19), ("gru_reset_first", 6), ("lstm", 32), ("lstm", 7), ("tanh", 5), ("relu", 5)]
    for cell, hidden in [*narrow, ("lstm", 156)]:  # whose weights do not fit on one multiprocessor of a GPU
        is_time_major = hidden != 7 and cell != "gru"
        param = ops.RecurrentParam(cell, (False, True), len(lengths) if is_time_major else 1)
        starts = np.arange(5) if is_time_major else np.cumsum(lengths) - lengths
        width, states = param.gates * hidden, 1 + (cell == "lstm")
        inputs = [
            data(45, 2 * width),
            data(2, width, hidden, scale=min(0.2, 8 / hidden)),
            data(2, width),
            data(states, 2, 5, hidden),
        ]
        peepholes = [data(2, 3, hidden)] if hidden == 7 else []
        yield Case(param, [*inputs, starts, lengths, *peepholes], name=f"{cell} of {hidden}")
    x = Tensor.from_numpy(data(13, 5), lod=[[0, 1, 1, 9, 13]])
    yield Case(ops.SearchGrnnParam(5, 6), [x, data(3, 6, 5), data(3, 6, 6, scale=0.4)])


def _quantised(data: RandomData) -> Iterator[Case]:
    rng = np.random.default_rng(8)

    def integers(dtype: type[np.integer], *shape: int) -> np.ndarray:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def scales(*shape: int) -> np.ndarray:
        return data(*shape, scale=0.01)

    halves, step = np.arange(-700, 701, dtype=np.float32) / 8, np.array(0.25, np.float32)
    yield Case(ops.QuantiseParam(), [halves, step, np.array(101, np.uint8)], name="ties to even")
    away = ops.QuantiseParam((-127, 127), "away", multiplies=True)
    yield Case(away, [halves, 1 / step, np.array(0, np.int8)], name="ties away from zero")
    yield Case(ops.QuantiseParam(), [data(3, 5, 7), scales(5, 1), integers(np.int8, 5, 1)], name="per channel")
    yield Case(ops.DequantiseParam(), [integers(np.uint8, 3, 37), step, np.array(9, np.uint8)])
    yield Case(ops.DequantiseParam(), [integers(np.int8, 5, 7), scales(5, 1), integers(np.int8, 5, 1)], name="by row")
    for name, x in [("both signs", data(3, 41)), ("positive", np.abs(data(70)) + 1), ("zeros", data(9) * 0)]:
        yield Case(ops.QuantisationRangeParam(), [x], name=name)
    formats = {
        "8 bits": ops.BlockFormat(),
        "8 bits in blocks": ops.BlockFormat(8, 16),
        "4 bits": ops.BlockFormat(4, 32),
        "2 bits": ops.BlockFormat(2, 16),
        "a codebook": ops.BlockFormat(4, 64, data(16).tolist()),
    }
    for name, packing in formats.items():
        blocks = packing.blocks(depth := 88)
        zero_points = integers(np.uint8, 21, blocks) >> 8 - packing.bits
        row_bytes = blocks * (packing.block_size or depth) * packing.bits // 8
        weights = [integers(np.uint8, 21, row_bytes), scales(21, blocks)]
        weights.append(np.zeros((1, 1), np.uint8) if packing.codebook else zero_points)
        yield Case(ops.DequantiseBlocksParam(packing, depth), weights, name=name)
        for rows in (1, 19):
            yield Case(ops.QuantisedFcParam(packing), [data(rows, depth), *weights, data(21)], name=f"{name}, {rows}")
    for keys, masks in [(37, []), (70, [data(2, 1, 1, 70), data(2, 1, 53, 70) > -1])]:
        shapes = (2, 3, 53, 20), (2, 3, keys, 20), (2, 3, keys, 9)
        operands = [x for shape in shapes for x in (integers(np.uint8, *shape), step / 16, integers(np.uint8))]
        attention = ops.QuantisedAttentionParam(ops.AttentionParam(0.3))
        if masks:  # with powers of two, so that no score is near a tie unless it is one
            steps = (ops.FakeQuantisation(size, -100, 155, size) for size in (1 / 4, 1 / 8, 1 / 256))
            calibrated = ops.QuantisedAttentionParam(ops.AttentionParam(0.5), *steps)
            yield Case(calibrated, [*operands, np.round(masks[0] * 32) / 32], name="calibrated", tolerance=2 / 255)
        yield Case(attention, [*operands, *masks], name=f"{keys} keys", tolerance=2 / 255)  # a weight may be a step off
    for groups in (1, 12):
        weights = [integers(np.int8, 12, 12 // groups, 3, 3), scales(12), integers(np.int8, 12) // 8, data(12)]
        conv = ops.QuantisedConvParam(groups=groups, **_geometry(2, 1))
        yield Case(conv, [data(2, 12, 9, 7), *weights], name=f"{groups} groups")
    # A backend may give small layers float weights.
    weights = [integers(np.uint8, 250, 144), scales(250, 9), np.full((1, 1), 8, np.uint8)]
    yield Case(ops.QuantisedFcParam(formats["4 bits"]), [data(3, 288), *weights], name="many weights")
    weights = [integers(np.int8, 184, 160, 3, 3), scales(184), np.zeros(184, np.int8)]
    yield Case(ops.QuantisedConvParam(), [data(1, 160, 4, 5), *weights], name="many weights")


def _with_weights(case: Case) -> Case:
    """A layer's weights are all its inputs but the first. A recurrence has two, and so has a quantiser."""
    if isinstance(case.param, ops.RecurrentParam | ops.SearchGrnnParam | ops.QuantiseParam | ops.DequantiseParam):
        return attrs.evolve(case, constants=(1, 2))
    is_layer = isinstance(case.param, ops.SpatialParam | ops.FcParam | ops.QuantisedFcParam | ops.LayerNormParam)
    return attrs.evolve(case, constants=tuple(range(1, len(case.inputs)))) if is_layer else case


@functools.cache
def conformance_cases() -> tuple[Case, ...]:
    """Cases for the core's ops, the same on every call. Each is judged by the op's NumPy reference."""
    groups = (_elementwise, _movement, _reductions, _products, _images, _volumes_and_sampling, _recurrences, _quantised)
    return tuple(_with_weights(case) for group in (*groups, _selections) for case in group(RandomData()))
