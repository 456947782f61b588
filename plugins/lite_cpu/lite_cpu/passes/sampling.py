"""Sparing the transposes round ops that sample images, and a pass over memory between two gathers."""

from __future__ import annotations

import attrs

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.toolkit.images import TO_LAST
from lite_cpu.sampling_params import TO_FIRST, GatherPairParam, LaidOutSamplerParam

_SAMPLERS = ("grid_sampler", "roi_align")


@for_ops(*_SAMPLERS)
def read_channels_last(b: Rewriter, node: Node) -> Value | None:
    """Undo the transpose that makes the image. If a reshape lies between, the two transposes merge later."""
    x, *places = node.inputs
    transpose, reshape = b.producer(x, "transpose", shared=True), b.producer(x, "reshape")
    if transpose and transpose.param.perm == TO_FIRST:
        image = transpose.inputs[0]
    elif b.producer(reshape.inputs[0] if reshape else x, "transpose"):
        image = b.transpose(x, TO_LAST)
    else:
        return None
    param = attrs.evolve(LaidOutSamplerParam.of(node.param), reads_planes=False)
    return b.apply_as(node.output.type, param, image, *places)


@for_ops("transpose")
def write_channels_last(b: Rewriter, node: Node) -> Value | None:
    sampler = b.producer(node.inputs[0], *_SAMPLERS, *LaidOutSamplerParam.ops)
    if sampler is None or node.param.perm != TO_LAST:
        return None
    param = LaidOutSamplerParam.of(sampler.param)
    if not param.writes_planes:
        return None
    return b.apply_as(node.output.type, attrs.evolve(param, writes_planes=False), *sampler.inputs)


@for_ops("gather")
def pair_gathers(b: Rewriter, node: Node) -> Value | None:
    first = b.producer(node.inputs[0], "gather")
    if first is None or any(gather.inputs[1].rank != 1 for gather in (first, node)):
        return None
    by_axis = {gather.param.axis % node.output.rank: gather for gather in (first, node)}
    axis = min(by_axis)
    if axis + 1 not in by_axis:
        return None
    params = (attrs.evolve(by_axis[own].param, axis=own) for own in (axis, axis + 1))
    indices = (by_axis[own].inputs[1] for own in (axis, axis + 1))
    return b.apply_as(node.output.type, GatherPairParam(*params), first.inputs[0], *indices)
