"""Atan, with one exception for the phase of a spectrum.

Exporters write a phase as Atan(imaginary / real) and a correction for the quadrant. The first and last bins of a real
signal's spectrum have no imaginary part, and a weak one can cancel to nothing. ONNX Runtime's transform leaves rounding
error there and so gives some angle. Lite's is exact, so Atan gives 0 for 0 / 0, where NaN would spread to all
that follows.
"""

from lite_core.graph import GraphBuilder, Value
from lite_onnx.converters.registry import converts

_MOVEMENTS = ("cast", "gather", "reshape", "slice", "transpose")


@converts("Atan")
def atan(b: GraphBuilder, x: Value) -> Value:
    angle, node = b.unary("atan", x), x.producer
    if node is None or node.op != "elementwise_div" or not all(map(_is_part_of_spectrum, node.inputs)):
        return angle
    return b.where(b.binary("logical_and", *(b.binary("equal", part, 0) for part in node.inputs)), 0, angle)


def _is_part_of_spectrum(x: Value) -> bool:
    while x.producer is not None and x.producer.op in _MOVEMENTS:
        x = x.producer.inputs[0]
    return x.producer is not None and x.producer.op == "dft"
