"""The ops that this backend's passes make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeVar

import attrs
import numpy as np
import numpy.typing as npt

from lite_core import Param, TensorType, ops
from lite_core.graph import Node
from lite_core.ops import DequantiseBlocksParam
from lite_core.records import frozen
from lite_core.sizes import Dim
from lite_core.toolkit.fusion import FusedParam
from lite_core.toolkit.images import TO_LAST
from lite_cpu import bfloat16

Factors = tuple[int, int]
"""Upsampling factors: how many times each row and each column of an image is repeated."""

NO_UPSAMPLING = (1, 1)

_T = TypeVar("_T")


@frozen(eq=False, repr=False)
class SparseConvParam(ops.ConvParam):
    """A convolution in which each output channel reads, at each tap, only a span of its group's input channels."""

    spans: bytes = attrs.field(kw_only=True)
    """int32[out, *window, 2], each span's first channel and its end. As bytes, since Params are hashed."""

    def __repr__(self) -> str:
        return f"SparseConvParam(groups={self.groups}, dilations={self.dilations})"


@frozen(eq=False, repr=False)
class GatherPackedRowsParam(Param):
    """`dequantise_blocks` of the rows that an index names. Inputs: the index, then the whole table's three."""

    ops = ("gather_packed_rows",)
    quantised_operand = 1

    rows: DequantiseBlocksParam
    wraps: bool

    def infer(self, index: TensorType, *table: TensorType) -> TensorType:
        return ops.GatherParam(wraps=self.wraps).infer(self.rows.infer(*table), index)

    def reference(self, index: np.ndarray, *table: np.ndarray) -> np.ndarray:
        return ops.GatherParam(wraps=self.wraps).reference(self.rows.reference(*table), index)


def upsampled_shape(shape: tuple[Dim, ...], factors: Factors) -> tuple[Dim, ...]:
    return shape if factors == NO_UPSAMPLING else (shape[0], shape[1] * factors[0], shape[2] * factors[1], shape[3])


def _upsample(x: np.ndarray, factors: Factors) -> np.ndarray:
    return x if factors == NO_UPSAMPLING else x.repeat(factors[0], 1).repeat(factors[1], 2)


def _as_read(x: np.ndarray, dtype: npt.DTypeLike = np.float32) -> np.ndarray:
    """An input of a layer that takes `dtype`. A float32 one may be stored as bfloat16."""
    return bfloat16.widened(x) if x.dtype == bfloat16.STORED and dtype == np.float32 else x


class ConcatInput(NamedTuple):
    factors: Factors = NO_UPSAMPLING
    is_scaled: bool = False


@frozen(eq=False, repr=False)
class UpsampleConcatParam(Param):
    """Upsample images and concatenate their channels. A scaled image's next input is its scale [batch, 1, 1, c]."""

    ops = ("assemble",)

    sources: tuple[ConcatInput, ...]
    shape: tuple[Dim, ...]

    def parts(self, inputs: Sequence[_T]) -> Iterator[tuple[_T, _T | None, Factors]]:
        """Each image, its channel scale or None, and its upsampling factors."""
        rest = iter(inputs)
        return ((next(rest), next(rest) if source.is_scaled else None, source.factors) for source in self.sources)

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0].with_shape(self.shape)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        images = [_upsample(x if scale is None else x * scale, factors) for x, scale, factors in self.parts(inputs)]
        return np.concatenate(images, 3)


@attrs.frozen(eq=False, repr=False)
class FusedConcatParam(FusedParam):
    """An `UpsampleConcatParam` with its epilogue."""

    ops = ("fused_assemble",)


class DepthFirstLayer(NamedTuple):
    """One layer of a depth-first fusion."""

    param: Param
    factors: tuple[Factors, ...]
    """How each of its inputs is upsampled as it is read. Only an epilogue's operands ever are."""
    is_planar: bool = False
    """Whether its image is NCHW, and is transposed as it is read."""
    stores_bfloat16: bool = False

    @classmethod
    def plain(cls, param: Param, input_count: int) -> DepthFirstLayer:
        """A layer that reads its inputs as they are."""
        return cls(param, (NO_UPSAMPLING,) * input_count)


@frozen(eq=False, repr=False)
class DepthFirstParam(Param):
    """Layers that each read the one before. Inputs: the first one's image, then the other inputs of each."""

    ops = ("layer_series",)

    layers: tuple[DepthFirstLayer, ...]
    result: TensorType

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.result

    def reference(self, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        for layer, own in inputs_by_layer(self.layers, others):
            image = x.transpose(TO_LAST) if layer.is_planar else x
            if isinstance(layer.param, FusedParam):
                weights, operands = layer.param.split(own)
                own[len(weights) :] = map(_as_read, operands, layer.param.epilogue.inputs[1:])
            x = layer.param.reference(_as_read(image), *map(_upsample, own, layer.factors[1:]))
            x = bfloat16.rounded(x.astype(np.float32)) if layer.stores_bfloat16 else x
        return x


def layers_of(node: Node) -> Sequence[DepthFirstLayer]:
    is_fusion = isinstance(node.param, DepthFirstParam)
    return node.param.layers if is_fusion else [DepthFirstLayer.plain(node.param, len(node.inputs))]


def inputs_by_layer(layers: Sequence[DepthFirstLayer], others: Sequence[_T]) -> list[tuple[DepthFirstLayer, list[_T]]]:
    """Each layer with its own inputs, given all those of a depth-first fusion but the first image."""
    rest = iter(others)
    return [(layer, [next(rest) for _ in layer.factors[1:]]) for layer in layers]


@frozen(eq=False, repr=False)
class WithRangeParam(Param):
    """An op that also gives the `quantisation_range` of its result."""

    PRODUCERS: ClassVar = (
        *("integer_fc", "fused_integer_fc", "integer_conv2d", "fused_integer_conv2d", "layer_series"),
        *("layer_norm", "rms_norm", "strided_attention", "quantised_attention"),
    )
    ops = tuple(f"{op}_with_range" for op in PRODUCERS)

    producer: Param
    shape: tuple[Dim, ...]

    @classmethod
    def of(cls, producer: Param, result: TensorType) -> WithRangeParam:
        return cls(producer, result.shape, op=f"{producer.op}_with_range")

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        result = TensorType(np.float32, self.shape)
        return result, *ops.QuantisationRangeParam().infer(result)

    def reference(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        result = np.asarray(self.producer.reference(*inputs), np.float32)
        return result, *ops.QuantisationRangeParam().reference(result)
