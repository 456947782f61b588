"""Matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from lite_core.ops.param import Param, as_float, common_dtype, expect_rank, widened
from lite_core.ops.reduction import SoftmaxParam
from lite_core.sizes import broadcast_shapes, equal, maximum, require, require_equal
from lite_core.types import TensorType

if TYPE_CHECKING:
    from lite_core.graph import GraphBuilder


@attrs.frozen(eq=False, repr=False)
class MatmulParam(Param):
    """Multiply the matrices in the last two axes. The other axes broadcast."""

    ops = ("matmul",)

    transpose_x: bool = False
    transpose_y: bool = False

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        common_dtype(x, y, kinds="iuf")
        problem = ("cannot multiply matrices {} and {}", x.shape, y.shape)
        require(min(x.rank, y.rank) >= 2, *problem)
        rows, x_depth = x.shape[:-3:-1] if self.transpose_x else x.shape[-2:]
        y_depth, columns = y.shape[:-3:-1] if self.transpose_y else y.shape[-2:]
        require_equal(x_depth, y_depth, *problem)
        return x.with_shape((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), rows, columns))

    def reference(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return widened(x.mT if self.transpose_x else x) @ widened(y.mT if self.transpose_y else y)


class FcParam(Param):
    """x[..., k] @ weight[k, n] + bias[n]. The bias is optional."""

    ops = ("fc",)

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        common_dtype(x, weight, bias, kinds="f")
        expect_rank(weight, 2, "the weight")
        problem = ("cannot multiply {} by weights {}", x.shape, weight.shape)
        require(x.rank >= 1, *problem)
        require_equal(x.shape[-1], weight.shape[0], *problem)
        if bias is not None:
            require(bias.shape == weight.shape[1:], "bias {} does not fit weights {}", bias.shape, weight.shape)
        return x.with_shape((*x.shape[:-1], weight.shape[1]))

    def reference(self, x: np.ndarray, weight: np.ndarray, bias: Any = 0) -> np.ndarray:
        return widened(x) @ widened(weight) + bias

    def expand(self, builder: GraphBuilder, *inputs: Any) -> Any:
        product = builder.matmul(*inputs[:2])
        return builder.add(product, inputs[2]) if len(inputs) > 2 else product


@attrs.frozen(eq=False, repr=False)
class AttentionParam(Param):
    """softmax(scale * q @ k.T + mask) @ v, for q, k and v of shape [batch, heads, length, depth].

    The mask is optional, and broadcasts to [batch, heads, queries, keys].
    """

    ops = ("attention",)

    scale: float = attrs.field(default=1.0, converter=as_float)

    def infer(self, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None = None) -> TensorType:
        common_dtype(q, k, v, mask, kinds="f")
        problem = ("queries {}, keys {} and values {} do not agree", q.shape, k.shape, v.shape)
        require(q.rank == k.rank == v.rank == 4, *problem)
        for a, b in (*zip(q.shape[:2], k.shape), *zip(k.shape[:3], v.shape), (q.shape[3], k.shape[3])):
            require_equal(a, b, *problem)
        if mask is not None:
            scores = (*q.shape[:3], k.shape[2])
            expect_rank(mask, 4, "the mask")
            for have, want in zip(mask.shape, scores):
                require(maximum(equal(have, want), equal(have, 1)), "mask {} does not fit {}", mask.shape, scores)
        return q.with_shape((*q.shape[:3], v.shape[3]))

    def reference(self, q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: Any = 0) -> np.ndarray:
        return SoftmaxParam().reference(widened(q) @ widened(k).mT * self.scale + mask) @ widened(v)

    def expand(self, builder: GraphBuilder, *inputs: Any) -> Any:
        q, k, v, *mask = inputs
        scores = builder.mul(builder.matmul(q, k, transpose_y=True), self.scale)
        return builder.matmul(builder.apply(SoftmaxParam(), builder.add(scores, *mask) if mask else scores), v)
