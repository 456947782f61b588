"""Which values must not be rounded to 16 bits, because a position, a ranking or a step function depends on them."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.graph import Graph, Node, Value
from lite_core.toolkit.chain import ELEMENTWISE_OPS, Step, chain_of
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.gpu.half_range import ATTENTION, LAYERS, NORMS

SAMPLERS = ("roi_align_nhwc", "strided_grid_sampler", "deformed_patches")
"""Only their images may have 16 bits, and not the positions that they read."""
_SELECTIONS = ("top_k", "greedy_nms", "matrix_nms")
_DISCONTINUOUS_OPS = ("floor", "ceil", "round", "elementwise_floordiv", "elementwise_mod", "elementwise_fmod")


def feeding_discontinuities(graph: Graph) -> set[Value]:
    """The values that must stay exact, because an exact input depends on them with no layer between."""
    pending = [value for node in graph.nodes for value in exact_inputs(node)]
    # A product multiplies in 16 bits if it writes them.
    pending += [node.output for node in graph.nodes if node.op == "fused_matmul" and _discontinuous_steps(node)]
    positions = [
        value
        for node in graph.nodes
        if _reads_positions(node)
        for value in exact_inputs(node) or epilogue_operands(node)
    ]
    return _sources(pending, past_residuals=False) | _sources(positions, past_residuals=True)


def _sources(pending: list[Value], *, past_residuals: bool) -> set[Value]:
    """These values and what they are made from, back to the layers. A layer rounds nothing that its epilogue adds."""
    found: set[Value] = set()
    while pending:
        node = (value := pending.pop()).producer
        if value in found or node is None:
            continue
        sources: Sequence[Value] = node.inputs
        if node.op in (*LAYERS, *ATTENTION, *NORMS):
            sources = epilogue_operands(node)
            if not (sources and past_residuals):
                continue
        found.add(value)
        pending += sources
    return found


def exact_inputs(node: Node) -> Sequence[Value]:
    """Positions in an image, scores and boxes that are ranked, and the operands of a floor, cast or comparison."""
    if node.op in SAMPLERS:
        return node.inputs[1:]
    return node.inputs if node.op in _SELECTIONS or (node.op in ELEMENTWISE_OPS and _discontinuous_steps(node)) else []


def _discontinuous_steps(node: Node) -> list[Step]:
    """Of an elementwise op, or of a layer's epilogue."""
    chain = chain_of([node])[0] if node.op in ELEMENTWISE_OPS else layer_of(node)[2]
    steps = chain.steps if chain else ()
    return [step for step in steps if step.as_param()[0].op in _DISCONTINUOUS_OPS or step.dtype.kind != "f"]


def _reads_positions(node: Node) -> bool:
    """An activation's comparison and a quantiser's rounding are no reason to widen a whole residual stream."""
    steps = (step for step in _discontinuous_steps(node) if step.op != "round")
    return node.op in (*SAMPLERS, *_SELECTIONS) or any(
        step.dtype.kind == "f" or step.dtype.itemsize > 2 for step in steps
    )


def epilogue_operands(node: Node) -> Sequence[Value]:
    return node.inputs[len(layer_of(node)[1]) :]
