"""The mixed-precision pass, which stores activations as float16 or bfloat16. Kernels convert as they load and store.

It runs last and changes only the types of values: it adds no cast, and arithmetic stays in float32. A value is stored
in 16 bits if a product reads it, directly or through ops that keep its magnitude. So the inputs of norms, softmax
and exponentials stay float32, as do masks, residual streams that only norms read, and every value that enters or leaves
the target.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from lite_core.graph import Graph, GraphBuilder, Node, Value
from lite_core.toolkit.chain import ELEMENTWISE_OPS, chain_of
from lite_core.toolkit.fusion import is_named, layer_of
from lite_core.toolkit.gpu.half_exact import SAMPLERS, epilogue_operands, exact_inputs, feeding_discontinuities
from lite_core.toolkit.gpu.half_range import ATTENTION, LAYERS, MATMULS, NORMS, badly_scaled, keeps_magnitude, overflows
from lite_core.toolkit.views import VIEW_OPS
from lite_core.types import TensorType

_PASS_THROUGH = (*VIEW_OPS, "strided_copy", "concat", "pad", "pool2d", "adaptive_pool2d", "resize", "reduce_mean")
_HALF_CAPABLE = (
    *SAMPLERS,
    *LAYERS,
    *ATTENTION,
    *MATMULS,
    *NORMS,
    *_PASS_THROUGH,
    *ELEMENTWISE_OPS,
    "strided_chain",
    "softmax",
    "channel_squeeze",
    "blend",
)
_MOST_OPS_BACK = 8


def store_as_half(
    graph: Graph, target: str, half: np.finfo, keep: Collection[str], *, rounds_weights: bool, recurrences: bool = False
) -> None:
    """`half` describes the 16-bit type. Nodes that `keep` names, or whose constants do not suit it, stay float32.

    With `recurrences`, a recurrence counts as a layer, so that the products before and after it have 16 bits too.
    """
    converts, capable = set(), (*_HALF_CAPABLE, *["recurrent"] * recurrences)
    for node in graph.nodes:
        if node.target == target and not node.claimed and node.op in capable and not is_named(node, keep):
            if not overflows(node, half):
                converts.add(node)
            elif node.op != "pad":
                warnings.warn(
                    f"{node.label} has weights beyond the range of {half.dtype}, so it runs in float32", stacklevel=2
                )
    converts -= badly_scaled(graph.nodes, half)
    seen = feeding_discontinuities(graph)
    rounded = (node for node in graph.nodes if node in converts and not (node.op in MATMULS and node.output in seen))
    pending = [value for node in rounded for value in _multiplicands(node, converts)]
    _narrow(pending, seen, converts, half.dtype)
    # A copy of 16-bit values loses nothing in 16 bits, and its product with weights then uses the tensor cores.
    products = (node for node in graph.nodes if node in converts and node.op in MATMULS and node.inputs[1].is_constant)
    _narrow(
        [node.inputs[0] for node in products if _is_copy_of(node.inputs[0], half.dtype)], seen, converts, half.dtype
    )
    if rounds_weights:
        _round_weights([node for node in graph.nodes if node in converts], half.dtype)


def _narrow(pending: list[Value], seen: set[Value], converts: Collection[Node], dtype: np.dtype) -> None:
    """Give the type to these values and to their sources, unless they are `seen` or a node objects."""
    while pending:
        source, *views = group = _sharing_bytes(pending.pop())
        if source in seen or source.dtype != np.float32 or source.producer is None:
            continue
        seen.add(source)
        if source.producer not in converts or any(user not in converts for value in group for user in value.users):
            continue
        if any(value in exact_inputs(user) for value in group for user in value.users if user.op in SAMPLERS):
            continue
        for value in (source, *views):
            value.type = TensorType(dtype, value.shape)
        pending += _passed_through(source.producer)


def _is_copy_of(value: Value, dtype: np.dtype) -> bool:
    copy = _sharing_bytes(value)[0].producer
    return copy is not None and copy.op in (*VIEW_OPS, "strided_copy") and copy.inputs[0].dtype == dtype


def _round_weights(nodes: Iterable[Node], dtype: np.dtype) -> None:
    """Replace the weights of 16-bit products by 16-bit ones, so that the float32 originals can be freed."""
    rounded = functools.cache(lambda weight: GraphBuilder().constant(weight.constant.astype(dtype)))
    for node in nodes:
        layer, inputs, _ = layer_of(node)
        is_dense = layer.op == "fc" or (layer.op == "conv2d" and layer.groups == 1 and inputs[1].shape[0] != 1)
        if is_dense and inputs[1].is_constant and dtype in (inputs[0].dtype, node.output.dtype):
            node.inputs[1] = rounded(inputs[1])


def _multiplicands(node: Node, converts: Collection[Node]) -> Sequence[Value]:
    if node.op in (*LAYERS, "recurrent"):
        return node.inputs[:1]
    if node.op in MATMULS:  # which may also multiply positions or coordinates
        operands = [x for x in node.inputs[:2] if not x.is_constant]
        return operands if all(_is_activation(x, converts) for x in operands) else []
    return node.inputs[:3] if node.op in ATTENTION else []


def _is_activation(value: Value, converts: Collection[Node], ops_back: int = _MOST_OPS_BACK) -> bool:
    """Whether a layer or a softmax made it, apart from ops that keep its magnitude."""
    node = value.producer
    if node is None or node not in converts or not ops_back:
        return False
    if node.op in (*LAYERS, "softmax"):
        return keeps_magnitude(layer_of(node)[2], epilogue_operands(node))
    if node.op not in _PASS_THROUGH and not (node.op in ELEMENTWISE_OPS and keeps_magnitude(*chain_of([node]))):
        return False
    sources = [x for x in node.inputs if not x.is_constant]
    return 0 < len(sources) <= 2 and all(_is_activation(x, converts, ops_back - 1) for x in sources)


def _passed_through(node: Node) -> Sequence[Value]:
    if node.op in _PASS_THROUGH:
        return node.inputs
    if node.op in SAMPLERS:
        return node.inputs[:1]
    if node.op == "blend":
        parts = node.param.split(node.inputs)
        return [x for part, own in parts if keeps_magnitude(part.chain, part.split(own)[1]) for x in part.split(own)[1]]
    if node.op in ELEMENTWISE_OPS:
        chain, operands = chain_of([node])
    elif node.op in LAYERS:
        if (epilogue := layer_of(node)[2]) is None:
            return []
        chain, operands = epilogue, list(epilogue_operands(node))
    else:
        return []
    # Only an operand that a layer produced is certain to be an activation. Another may be a mask or a position.
    made = [value for value in operands if (maker := _sharing_bytes(value)[0].producer) and maker.op in LAYERS]
    return made if keeps_magnitude(chain, operands) else []


def _sharing_bytes(value: Value) -> list[Value]:
    """The value that any reshapes start from, followed by all the reshapes of it. They must have the same type."""
    while value.producer is not None and value.producer.op == "reshape":
        value = value.producer.inputs[0]
    group = [value]
    for member in group:
        group += [user.output for user in member.users if user.op == "reshape"]
    return group
