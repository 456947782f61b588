"""The single ops that `benchmarks.gpu_ops` times, at sizes that detectors and transformers use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from torch.nn import functional

from lite_core import TensorType, ops
from lite_core.graph import GraphBuilder, Model, Port, Value
from lite_core.testing import single_op

_rng = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    op: ops.Param | Callable[..., Value]
    """A function takes a builder and the inputs."""
    inputs: list[np.ndarray]
    peer: Callable[..., Any]
    """Gives the op's first result, without any padding."""
    constants: tuple[int, ...] = ()

    def model(self) -> Model:
        kinds = [TensorType(x.dtype, x.shape) for x in self.inputs]
        if isinstance(self.op, ops.Param):
            return single_op(self.op, *(self.inputs[i] if i in self.constants else x for i, x in enumerate(kinds)))
        b = GraphBuilder()
        ports = [Port(f"x{i}", b.input(kind)) for i, kind in enumerate(kinds)]
        return b.model(ports, [Port("y", self.op(b, *(port.value for port in ports)))])


def _normal(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, np.float32)


def _boxes(count: int, side: int) -> np.ndarray:
    corners = _rng.integers(0, side, (count, 2))
    return np.hstack([corners, corners + _rng.integers(16, side // 4, (count, 2))]).astype(np.float32)


def _named(name: str, shape: tuple[int, ...]) -> str:
    return f"{name} {' x '.join(map(str, shape))}"


def cases() -> Iterator[Case]:
    yield Case("relu of 16", lambda b, x: b.unary("relu", x), [_normal(16)], torch.relu)
    for group in (_selection_and_sampling, _along_axes, _movement):
        yield from group()


def _selection_and_sampling() -> Iterator[Case]:
    for rows, n, k in [(1, 200_000, 1000), (90, 3234, 300), (32, 150_000, 50), (16_384, 64, 4), (1, 2_000_000, 100)]:
        peer = functools.partial(lambda k, x: x.topk(k)[0], k)
        yield Case(f"top_k {k} of {rows} x {n}", ops.TopKParam(k), [_normal(rows, n)], peer)
    for rows, n in [(1, 27_000), (1, 1_000_000), (32, 50_257), (512, 1000)]:
        yield Case(f"sort {rows} x {n}", ops.TopKParam(n), [_normal(rows, n)], lambda x: x.sort(descending=True)[0])

    inputs = [_normal(96, 128, 512), _rng.integers(0, 512, (96, 128, 128))]
    yield Case("take_along_axis", ops.TakeAlongAxisParam(2), inputs, lambda x, index: x.gather(2, index))
    inputs = [_normal(1000, 256, 49), _rng.permutation(1000)[:300, None], _normal(300, 256, 49)]
    yield Case("scatter_nd", ops.ScatterNdParam(), inputs, lambda x, index, new: x.index_copy(0, index[:, 0], new))
    inputs = [_normal(10_000, 64), _rng.integers(0, 10_000, (100_000, 1)), _normal(100_000, 64)]
    yield Case("scatter_nd add", ops.ScatterNdParam("add"), inputs, lambda x, i, new: x.index_add(0, i[:, 0], new))
    inputs = [_normal(2048, 256), _rng.integers(0, 256, (2048, 256)), _normal(2048, 256)]
    yield Case("put_along_axis add", ops.PutAlongAxisParam(1, "add"), inputs, lambda x, i, y: x.scatter_add(1, i, y))

    def roi_align(x: Any, own: Any, images: Any) -> Any:
        return torchvision.ops.roi_align(x, torch.cat([images[:, None], own], 1), 7, 0.125, 2, aligned=True)

    inputs = [_normal(1, 256, 100, 100), _boxes(1000, 640), np.zeros(1000, np.int64)]
    yield Case("roi_align", ops.RoiAlignParam(7, 7, 0.125, 2), inputs, roi_align)
    for shape, points in [((64, 32, 80, 80), (300, 4)), ((4, 3, 512, 512), (512, 512))]:
        inputs = [_normal(*shape), _rng.uniform(-1, 1, (shape[0], *points, 2)).astype(np.float32)]
        peer = functools.partial(functional.grid_sample, align_corners=False)
        yield Case(f"grid_sampler of {shape[1]} channels", ops.GridSampleParam(), inputs, peer)

    def deform(x: Any, weight: Any, offsets: Any, mask: Any) -> Any:
        return torchvision.ops.deform_conv2d(x, offsets, weight, padding=1, mask=mask)

    inputs = [_normal(2, 128, 64, 64), _normal(128, 128, 3, 3), _normal(2, 18, 64, 64), _normal(2, 9, 64, 64)]
    yield Case("deformable_conv", ops.DeformConvParam(pads_before=(1, 1), pads_after=(1, 1)), inputs, deform, (1,))

    yield Case("nonzero", ops.BoundedNonzeroParam(2_000_000), [_normal(2_000_000) > 2], torch.nonzero)
    for n, bound in [(1000, 1000), (4700, 1000), (4700, 4700), (27_000, 300), (27_000, 27_000)]:
        inputs = [_boxes(n, 800)[None, None], _rng.permutation(n).astype(np.float32)[None, None], np.array(0.5, "f")]
        peer = functools.partial(lambda k, own, scores, _: torchvision.ops.nms(own[0, 0], scores[0, 0], 0.5)[:k], bound)
        yield Case(f"greedy_nms {bound} of {n}", ops.GreedyNmsParam(bound, candidates=n), inputs, peer)


def _along_axes() -> Iterator[Case]:
    def case(name: str, param: ops.Param, peer: Callable[..., Any], shape: tuple[int, ...], axes: Any) -> Case:
        return Case(_named(f"{name} along {axes} of", shape), param, [_normal(*shape)], lambda x: peer(x, axes))

    for shape, axis in [((1, 151_936), 1), ((4096, 1024), 1), ((8, 2048, 512), 1), ((2, 100, 167), 1)]:
        yield case("cumsum", ops.CumsumParam(axis), torch.cumsum, shape, axis)
    for shape, axis in [((4, 151_936), 1), ((4, 21, 512, 512), 1), ((8, 8400, 80), 2)]:
        yield case("arg_max", ops.ArgReduceParam(axis, op="arg_max"), torch.argmax, shape, axis)
    for shape, axes in [((16_384, 768), (1,)), ((16_381, 768), (0,)), ((32, 64, 56, 56), (0, 2, 3))]:
        yield case("mean", ops.ReduceParam(axes, op="reduce_mean"), torch.mean, shape, axes)
    yield case("sum", ops.ReduceParam([3], op="reduce_sum"), torch.sum, (64, 32, 300, 12), 3)
    yield case("max", ops.ReduceParam([0, 1], op="reduce_max"), torch.amax, (1801, 1999), (0, 1))
    for shape, axis in [((8192, 1000), 1), ((4, 151_936), 1), ((8, 4, 16, 8400), 2)]:
        yield case("softmax", ops.SoftmaxParam(axis), torch.softmax, shape, axis)


def _movement() -> Iterator[Case]:
    inputs = [_normal(30_522, 768), _rng.integers(0, 30_522, (32, 512))]
    yield Case("gather rows", ops.GatherParam(), inputs, lambda x, index: functional.embedding(index, x))
    inputs = [_normal(8, 84, 8400), _rng.integers(0, 8400, 3000)]
    yield Case("gather columns", ops.GatherParam(2), inputs, lambda x, index: x.index_select(2, index))
    inputs = [_normal(8, 1, 512, 512) > 0, _normal(8, 12, 512, 512)]
    yield Case("where", lambda b, keep, x: b.where(keep, x, -9), inputs, lambda keep, x: x.where(keep, -9))

    def one_hot(b: GraphBuilder, labels: Value) -> Value:
        return b.cast(b.binary("equal", b.unsqueeze(labels, [2]), b.arange(81)), np.int64)

    yield Case("one-hot", one_hot, [_rng.integers(0, 81, (8, 8400))], lambda x: functional.one_hot(x, 81))
    pad = ops.PadParam((0, 0, 1, 1), (0, 0, 1, 1))
    yield Case("pad", pad, [_normal(8, 64, 160, 160)], lambda x: functional.pad(x, (1, 1, 1, 1)))
    yield Case("tile", lambda b, x: b.tile(x, (8, 1, 4)), [_normal(1, 900, 256)], lambda x: x.repeat(8, 1, 4))
    inputs = [_normal(8, 8400, 4), _normal(8, 8400, 1), _normal(8, 8400, 80)]
    yield Case("concat", ops.ConcatParam(2), inputs, lambda *parts: torch.cat(parts, 2))
    for shape, order in [
        ((8, 256, 80, 80), (0, 2, 3, 1)),
        ((8, 84, 8400), (0, 2, 1)),
        ((8, 640, 640, 3), (0, 3, 1, 2)),
    ]:
        peer = functools.partial(lambda order, x: x.permute(order).contiguous(), order)
        yield Case(_named("transpose", shape), ops.TransposeParam(order), [_normal(*shape)], peer)

    for mode, shape, factor in [("bilinear", (4, 21, 128, 128), 4), ("nearest", (8, 256, 40, 40), 2)]:
        n, size = shape[2], shape[2] * factor
        axis = ops.ResizeAxis(size, 2 * n, n - size if mode == "bilinear" else 0, 2 * size)
        peer = functools.partial(functional.interpolate, scale_factor=factor, mode=mode)
        yield Case(f"resize {mode}", ops.ResizeParam(mode.removeprefix("bi"), [axis, axis]), [_normal(*shape)], peer)
    pool = ops.PoolParam("max", (3, 3), pads_before=(1, 1), pads_after=(1, 1), op="pool2d")
    yield Case("max pooling", pool, [_normal(4, 80, 128, 128)], lambda x: functional.max_pool2d(x, 3, 1, 1))
