"""DynamicQuantizeLSTM in each of its forms."""

import numpy as np

from tests.onnx.nodes import Weight, floats, node_model

CASES = {
    "plain": {"direction": "forward", "has_options": False},
    "ragged": {"lengths": [3, 1, 0, 2, 3, 1, 2], "is_per_channel": True},
    "ragged without Y": {"lengths": [1, 4, 2], "has_y": False},
    "unsigned": {"dtype": np.uint8, "direction": "reverse", "units": 67, "lengths": [2]},
    "clipped and coupled": {"clip": 0.4, "input_forget": 1},
}


def quantised_lstm(
    rng,
    *,
    direction="bidirectional",
    units=5,
    lengths=None,
    dtype=np.int8,
    is_per_channel=False,
    has_options=True,
    has_y=True,
    **attributes,
):
    """A model and its feed. Signed weights have 7 bits, since ONNX Runtime saturates larger products on AVX2."""
    directions, batch = 1 + (direction == "bidirectional"), len(lengths) if lengths else 3
    low, high = (-64, 64) if dtype == np.int8 else (0, 256)
    shape = (directions, 4 * units)[: 1 + is_per_channel]
    weights, parameters = [], []
    for rows in (4, units):
        weights.append(Weight(rng.integers(low, high, (directions, rows, 4 * units), dtype)))
        zero_point = np.zeros(shape, dtype) if is_per_channel else rng.integers(high // 4, high // 2, shape, dtype)
        parameters += Weight(rng.uniform(1 / high / rows, 2 / high / rows, shape).astype("f")), Weight(zero_point)
    bias, peepholes = (Weight(floats(rng, directions, count * units) / 2) for count in (8, 3))
    options = [bias, lengths and np.int32(lengths), *floats(rng, 2, directions, batch, units), peepholes]
    inputs = [floats(rng, 4, batch, 4), *weights, *(options if has_options else [None] * 5), *parameters]
    model, feed = node_model("ms.DynamicQuantizeLSTM", inputs, 3, hidden_size=units, direction=direction, **attributes)
    if not has_y:
        model.graph.node[0].output[0] = ""
        del model.graph.output[0]
    return model, feed
