"""Paddle-Lite keeps quantisation in attributes of the layers. Here it becomes operators again, as Paddle has it.

A scale in a .nb file is the size of one step.
"""

from collections.abc import Iterator

import numpy as np

from lite_core import ModelError
from lite_paddle.formats.nb.writing import Writer, operator, rewritten
from lite_paddle.formats.program import Block, Operator, Setting, walk

CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv2d_transpose", "depthwise_conv2d_transpose", "sparse_conv2d")
# The operands that a layer multiplies.
_OPERANDS = {
    **dict.fromkeys(CONVOLUTIONS, ("Input", "Filter")),
    **dict.fromkeys(("mul", "matmul", "matmul_v2"), ("X", "Y")),
    "fc": ("Input", "W"),
}
_STORED_AS = "_quant_scale"


def with_explicit_quantisation(writer: Writer, block: Block) -> Block:
    return (*_stored_weights(writer, block), *rewritten(block, lambda op: _quantised_operands(writer, op)))


def rounded(writer: Writer, x: str, out: str, step: float, bits: int = 8) -> Operator:
    """Rounds x to a whole number of steps."""
    largest = writer.constant(x, np.array([step * (2 ** (bits - 1) - 1)], np.float32))
    return operator("fake_quantize_dequantize_moving_average_abs_max", out, {"bit_length": bits}, X=x, InScale=largest)


def dequantised(writer: Writer, weight: str, out: str, steps: Setting, axis: int) -> Operator:
    scale = writer.constant(weight, np.array(steps, np.float32))
    return operator("dequantize_linear", out, {"quant_axis": axis, "qmax": 1}, X=weight, Scale=scale)


def _stored_weights(writer: Writer, block: Block) -> Iterator[Operator]:
    """Weights that are integers only to make the file small. One layer has the scales, and others may share them."""
    found = {
        key.removesuffix(_STORED_AS): (op.type, steps)
        for op in walk(block)
        for key, steps in op.attributes.items()
        if key.endswith(_STORED_AS)
    }
    for name, (kind, steps) in found.items():
        if (weight := writer.weights.get(name)) is not None and weight.dtype in (np.int8, np.int16):
            yield dequantised(writer, name, name, steps, 0 if kind in CONVOLUTIONS or weight.ndim < 2 else 1)


def _quantised_operands(writer: Writer, op: Operator) -> Iterator[Operator]:
    """Whether a layer writes int8 does not matter here: the next one has the same scale for its input."""
    attributes, inputs = dict(op.attributes), dict(op.inputs)
    multiplied = _OPERANDS.get(op.type, ()) if attributes.pop("enable_int8", False) else ()
    for slot, names in op.inputs.items():
        steps, name = attributes.get(f"{slot}0_scale"), "".join(names[:1])
        weight = writer.weights.get(name)
        if (
            weight is not None
            and steps
            and (weight.dtype == np.int8 or (slot in multiplied and _is_whole(weight, steps)))
        ):
            step = _dequantised_weight(writer, op, name, steps)
        elif weight is None and slot in multiplied and steps:
            step = rounded(writer, name, writer.name(name), steps[0], _bits(attributes))
        elif weight is not None and weight.dtype == np.int8 and slot in multiplied:
            raise ModelError(f"the program is damaged: a {op.type} has no scale for its int8 weight {name!r}")
        else:
            continue
        yield step
        inputs[slot] = (*step.written, *names[1:])
    yield op._replace(inputs=inputs, attributes=attributes)


def _is_whole(weight: np.ndarray, steps: list[float]) -> bool:
    """Some layers keep float weights. Those are integers, or else real values that lie within 128 steps of zero."""
    return bool(np.abs(weight).max() > 129 * max(steps) and (weight == np.rint(weight)).all())


def _bits(attributes: dict[str, Setting]) -> int:
    """The kernels have 8 bits, even for a model that asked for more."""
    return min(max(attributes.get("bit_length", 8), 2), 8)


def _dequantised_weight(writer: Writer, op: Operator, name: str, steps: list[float]) -> Operator:
    """There is one scale, or one for each of the layer's output channels."""
    weight, groups = writer.weights[name], op.attributes.get("groups", 1)
    if len(set(steps)) == 1:
        return dequantised(writer, name, writer.name(name), steps[:1], 0)
    if op.type.endswith("_transpose") and len(steps) != weight.shape[1]:
        # The filter is [input channels, output channels of a group, ...], so no one axis has the scales.
        scales = np.array(steps, np.float32).reshape(groups, 1, -1, 1, 1)
        by_group = weight.reshape(groups, -1, *weight.shape[1:]) * scales
        return operator("assign", writer.name(name), X=writer.constant(name, by_group.reshape(weight.shape)))
    is_transposed = op.attributes.get("trans_y") or op.attributes.get("transpose_Y")
    if op.type in CONVOLUTIONS:
        axis = int(op.type.endswith("_transpose"))
    else:
        axis = -2 if op.type.startswith("matmul") and is_transposed and weight.shape[-2] == len(steps) else -1
    return dequantised(writer, name, writer.name(name), steps, axis % weight.ndim)
