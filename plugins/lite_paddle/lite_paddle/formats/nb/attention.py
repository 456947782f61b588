"""The int8 `fused_attention` that Paddle-Lite 2.13 makes for ARM."""

from collections.abc import Iterator, Mapping

import numpy as np

from lite_paddle.formats.nb.quantisation import dequantised, rounded
from lite_paddle.formats.nb.writing import Writer, only, operator
from lite_paddle.formats.program import Operator, Setting


def unfused_attention(writer: Writer, op: Operator) -> Iterator[Operator]:
    """One matrix gives the queries, keys and values, in units of their steps. Only products of steps are stored."""
    out, settings, found = only(op, "Out"), op.attributes, []

    def add(kind: str, attributes: Mapping[str, Setting] | None = None, **inputs: str) -> str:
        found.append(operator(kind, writer.name(out), attributes, **inputs))
        return found[-1].written[0]

    def on_grid(x: str, step: float) -> str:
        found.append(rounded(writer, x, writer.name(out), step))
        return found[-1].written[0]

    def heads(integers: np.ndarray, steps: np.ndarray, bias: np.ndarray) -> str:
        found.append(dequantised(writer, writer.constant(out, integers.copy()), writer.name(out), steps, 1))
        y = add("elementwise_add", X=add("matmul_v2", X=x, Y=found[-1].written[0]), Y=writer.constant(out, bias.copy()))
        y = add("reshape2", {"shape": [0, 0, *settings["reshape_shape"][2:]]}, X=y)
        return on_grid(add("transpose2", {"axis": [0, 2, 1, 3]}, X=y), 1)

    [input_step], [weight_step] = settings["calib0_scale"], settings["calib1_scale"]
    x = on_grid(only(op, "Input"), input_step)
    steps = np.array(settings["fc0_scale"]) / input_step
    parts = (
        np.split(array, 3, -1) for array in (writer.weights[only(op, "W")], steps, writer.weights[only(op, "Bias")])
    )
    queries, keys, values = map(heads, *parts)
    scores = add("matmul", {"transpose_Y": True, "alpha": settings["fc1_scale"][0]}, X=queries, Y=keys)
    scores = add("elementwise_add", X=scores, Y=only(op, "Residual"))
    weights = on_grid(add("softmax", {"axis": settings["softmax_axis"]}, X=scores), weight_step)
    yield from found
    yield operator("matmul", out, {"alpha": settings["fc2_scale"][0] / weight_step}, X=weights, Y=values)
