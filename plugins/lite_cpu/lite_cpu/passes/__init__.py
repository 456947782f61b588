"""The backend's rewrites of its share of a graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lite_core.backend import Device
from lite_core.graph import Graph, Node, rewrite
from lite_core.toolkit import pipeline
from lite_core.toolkit.chain import Chain, check_snippets
from lite_cpu.device import CpuDevice
from lite_cpu.functions import snippet_function
from lite_cpu.passes import (
    bfloat16,
    bfloat16_storage,
    depth_first,
    embeddings,
    gathered_products,
    integer_layers,
    one_hot,
    planar_resize,
    pools,
    ranges,
    sampling,
    transposed,
    upsample_concat,
)


def optimise(graph: Graph, device: Device) -> None:
    check_snippets(graph, "cpu", snippet_function)
    rewrite(graph, one_hot.as_gather, embeddings.gather_packed_rows, gathered_products.fuse, target="cpu")
    assert isinstance(device, CpuDevice)
    bfloat16.lower_volumes(graph, device.rounding)
    if not device.rounding.keep_float32:  # a merged product has one precision
        pipeline.merge_sibling_products(graph, "cpu")
    pipeline.lay_out(graph, "cpu", group_moments=True)
    rewrite(graph, sampling.read_channels_last, sampling.write_channels_last, target="cpu")
    integer_layers.fuse_byte_results(graph)
    pipeline.simplify_layers(graph, "cpu")
    rewrite(graph, upsample_concat.fold_residual_into_scale, planar_resize.transpose_first, target="cpu")
    pipeline.fuse(graph, "cpu", _takes_epilogue)
    integer_layers.fuse_float_results(graph)
    rewrite(graph, transposed.merge_pair, pools.separate, sampling.pair_gathers, target="cpu")
    rewrite(graph, transposed.as_convolution, target="cpu")
    bfloat16.round_weights(graph, device.rounding)
    rewrite(graph, upsample_concat.fuse, upsample_concat.take_epilogue, target="cpu")
    rewrite(graph, depth_first.fuse, target="cpu")
    ranges.find_in_producers(graph)
    bfloat16_storage.store_rounded(graph, device)


def _takes_epilogue(layer: Node, chain: Chain, kinds: Sequence[str]) -> bool:
    has_room = layer.op in ("conv2d", "conv3d", "fc", "quantised_conv2d", "quantised_fc") or (
        layer.op == "conv2d_transpose" and not kinds
    )
    return has_room and chain.dtype == np.float32
