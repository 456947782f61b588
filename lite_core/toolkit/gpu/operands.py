"""Strides and layouts of kernels' operands. Nothing here leaves a guard unless it says so."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.backend import View
from lite_core.ops import ConvParam
from lite_core.sizes import Dim, equal, same, select
from lite_core.sizes.evaluate import evaluate, symbols_of
from lite_core.toolkit.engines import Engines
from lite_core.toolkit.gpu.planar import PlanarConvParam
from lite_core.toolkit.strided import broadcast_strides, dense_strides
from lite_core.toolkit.views import StridedAttentionParam


def always_divides(divisor: int, *sizes: Dim) -> bool:
    return all(same(size % divisor, 0) for size in sizes)


def constant_factor(size: Dim) -> int:
    """A number that always divides the size, such as the pixels of one image for those of an open batch."""
    factor = evaluate(size, dict.fromkeys(symbols_of([size]), 1))
    return factor if factor > 0 and always_divides(factor, size) else 1


def broadcasting_strides(shape: Sequence[Dim]) -> list[Dim]:
    """Dense strides, but zero along each axis that turns out to be of length one."""
    return [select(equal(size, 1), 0, stride) for size, stride in zip(shape, dense_strides(shape))]


def is_pointwise(convolution: ConvParam, window: Sequence[Dim]) -> bool:
    """Whether the convolution is a plain matrix product, with one row for each pixel."""
    is_unpadded = all(same(pad, 0) for pad in (*convolution.pads_before, *convolution.pads_after))
    is_dense = all(same(size, 1) for size in (*window, *convolution.strides))
    return is_unpadded and is_dense and not isinstance(convolution, PlanarConvParam)


def attention_out_strides(param: StridedAttentionParam, out: View) -> tuple[Dim, Dim, Dim]:
    """The output's strides for the batch, the heads and the queries."""
    sample, outer, inner, _ = dense_strides(out.shape)
    return (sample, inner, outer) if param.heads_last else (sample, outer, inner)


def as_dense_matrices(commands: Engines, x: View, batch: Sequence[Dim], *, transposed: bool = False) -> View:
    """One dense matrix for each batch index, copied if necessary. Leaves a guard if an open axis may broadcast."""
    shape = [*batch, *x.shape[-2:]]
    strides = list(broadcast_strides(x.shape, shape))
    if not transposed and all(same(n, 1) or same(a, b) for n, a, b in zip(shape, strides, dense_strides(shape))):
        return x
    if transposed:
        shape[-2:], strides[-2:] = shape[:-3:-1], strides[:-3:-1]
    dense = commands.scratch(shape, x.dtype)
    commands.strided_copy(shape, x, strides, dense)
    return dense
