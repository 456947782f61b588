"""Seeing atan2, which ONNX lacks, in the operators that PyTorch's exporters write for it.

Taken literally they give NaN at the origin and -pi on the negative axis, where the model was trained with 0 and pi.
A spectrum meets both: its first and last bins are real, and a weak one can cancel exactly.
"""

import math

from lite_core.graph import Value


def spelled_atan2(is_left: Value, left: Value, angle: Value) -> tuple[Value, Value] | None:
    """y and x, if these are the operands of Where(x < 0, Where(y > 0, a + pi, a - pi), a) with a = Atan(y / x)."""
    slope, sides = _operands(angle, "atan"), _operands(left, "where")
    point = _operands(slope[0], "elementwise_div") if slope and sides else []
    if not point:
        return None
    (y, x), (is_above, above, below) = point, sides
    is_spelled = (
        _is(is_left, "less_than", x, 0)
        and _is(is_above, "greater_than", y, 0)
        and _is(above, "elementwise_add", angle, math.pi)
        and _is(below, "elementwise_sub", angle, math.pi)
    )
    return (y, x) if is_spelled else None


def _operands(value: Value, op: str) -> list[Value]:
    return value.producer.inputs if value.producer is not None and value.producer.op == op else []


def _is(value: Value, op: str, operand: Value, number: float) -> bool:
    """Whether `value` is op(operand, number), and so of the operand's shape."""
    if not (operands := _operands(value, op)):
        return False
    first, second = operands
    return first is operand and second.rank <= first.rank and second.scalar == second.dtype.type(number).item()
