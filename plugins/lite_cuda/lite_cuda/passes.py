"""The target's rewrites of its share of a graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

import ml_dtypes

from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import for_ops
from lite_core.sizes import same
from lite_core.toolkit.chain import Chain, check_snippets
from lite_core.toolkit.fusion import is_named
from lite_core.toolkit.gpu import bring_independent_nodes_together, minimise_launches, store_as_half
from lite_cuda.convolution_passes import copy_patches, merge_shortcut, pad_channels, pool_in_stem
from lite_cuda.device import CudaDevice
from lite_cuda.kernels.channel_partition import count_terms
from lite_cuda.kernels.norms import LayerNorm
from lite_cuda.kernels.taken_products import take_from_product
from lite_cuda.source import HALF_TYPES

_TRIAL = 'extern "C" __global__ void snippet(float *x)'


def optimise(graph: Graph, device: CudaDevice) -> None:
    check_snippets(
        graph, "cuda", lambda snippet: device.function(snippet.trial("static __device__", _TRIAL), "snippet")
    )
    if device.precision == "float16":
        rewrite(graph, for_ops("cast")(partial(_absorb_casts, keep=device.keep_float32)), target="cuda")
    minimise_launches(
        graph,
        "cuda",
        takes_epilogue=_takes_epilogue,
        count_terms=count_terms,
        reads_planar=True,
        resizes_planes=True,
        group_moments=True,
        blended_dtypes=("float16", "float32"),
        merges_siblings=not device.keep_float32,  # keep_float32 could not name one part of a merged product
    )
    rewrite(graph, copy_patches, pad_channels, _transpose_before_upsampling, target="cuda")
    if device.precision in HALF_TYPES:
        half = ml_dtypes.finfo(HALF_TYPES[device.precision])
        store_as_half(graph, "cuda", half, device.keep_float32, rounds_weights=True, recurrences=True)
    rewrite(graph, take_from_product, target="cuda")
    for rule, op in ((merge_shortcut, "fused_conv2d"), (pool_in_stem, "pool2d")):  # these need the final types
        rewrite(graph, for_ops(op)(partial(rule, device=device)), target="cuda")
    bring_independent_nodes_together(graph, "cuda")


def _absorb_casts(b: Rewriter, cast: Node, keep: Collection[str]) -> Value | None:
    """A float16 model's quantised layer comes between casts to float32 and back, which its kernel has no need of."""
    layer = b.producer(cast.inputs[0], "quantised_conv2d", "quantised_fc")
    widening = layer and b.producer(layer.inputs[0], "cast", shared=True)
    if not (layer and widening) or is_named(layer, keep):
        return None
    is_float16 = widening.inputs[0].dtype == cast.output.dtype == "float16"
    return b.apply_as(cast.output.type, layer.param, *widening.inputs, *layer.inputs[1:]) if is_float16 else None


@for_ops("transpose")
def _transpose_before_upsampling(b: Rewriter, transpose: Node) -> Value | None:
    """A segmentation network's scores are enlarged and leave it channels first. They are fewer before that."""
    resize = b.producer(transpose.inputs[0], "resize")
    if resize is None or transpose.param.perm != (0, 3, 1, 2) or not resize.param.channels_last:
        return None
    [x], (batch, channels, *size) = resize.inputs, transpose.output.shape
    is_reduced = any(same(new // old, 0) for old, new in zip(x.shape[1:3], size))
    if is_reduced or not b.producer(x, "conv2d", "fused_conv2d", shared=True):
        return None
    planes = b.reshape(b.transpose(x, transpose.param.perm), (batch * channels, *x.shape[1:3], 1))
    return b.reshape(b.apply(resize.param, planes), transpose.output.shape)


def _takes_epilogue(layer: Node, chain: Chain, kinds: Sequence[str]) -> bool:
    return chain.dtype == layer.output.dtype and not (layer.op == "layer_norm" and LayerNorm.refuses(layer))
