"""How a Paddle model's weights are read and held."""

import numpy as np
import pytest

import lite_core as lite
from tests.memory import traced
from tests.paddle.programs import operator, protobuf_program, weight_record


def test_a_weight_is_held_once(rng, tmp_path):
    weights = rng.normal(size=(8, 512, 512)).astype(np.float32) / 23
    names, values = [f"w{i}" for i in range(8)], ["x", *(f"h{i}" for i in range(7)), "y"]
    layers = []
    for x, w, y in zip(values, names, values[1:]):
        layers += (
            operator("matmul_v2", {"X": x, "Y": w}, {"Out": f"{y}m"}),
            operator("tanh", {"X": f"{y}m"}, {"Out": y}),
        )
    program = protobuf_program(*layers, shape=(-1, 512), parameters=names, parameter_shape=(512, 512))
    (tmp_path / "model.pdmodel").write_bytes(program)
    (tmp_path / "model.pdiparams").write_bytes(b"".join(map(weight_record, weights)))
    lite.load(tmp_path)  # which imports all that a load needs
    with traced() as memory:
        predictor = lite.load(tmp_path)
        held, peak = memory()
    expected = x = rng.normal(size=(2, 512)).astype(np.float32)
    for weight in weights:
        expected = np.tanh(expected @ weight)
    np.testing.assert_allclose(predictor.run(x)[0], expected, atol=1e-5)
    assert held < 1.15 * weights.nbytes
    assert peak < 1.5 * weights.nbytes


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("count", [1, 4], ids=["per tensor", "per channel"])
@pytest.mark.parametrize("kind", ["conv2d", "mul"])
def test_weight_quantisation_keeps_the_steps_in_an_attribute(rng, tmp_path, kind, count, dtype):
    x, steps = rng.normal(size=(2, 4, 1, 1)).astype(np.float32), rng.uniform(0.01, 0.1, count).astype(np.float32)
    matrix = rng.integers(-np.iinfo(dtype).max, np.iinfo(dtype).max, (4, 4))
    slots, output = ({"X": "x", "Y": "w"}, "Out") if kind == "mul" else ({"Input": "x", "Filter": "w"}, "Output")
    weight = matrix if kind == "mul" else matrix.T.reshape(4, 4, 1, 1)
    layer = operator(kind, slots, {output: "y"}, w_quant_scale=steps, strides=[1, 1], paddings=[0, 0])
    program = protobuf_program(layer, shape=x.shape, parameters=["w"], parameter_shape=weight.shape)
    (tmp_path / "model.pdmodel").write_bytes(program)
    (tmp_path / "model.pdiparams").write_bytes(weight_record(weight, dtype))
    [y] = lite.load(tmp_path, strict=True).run(x)
    np.testing.assert_allclose(y.reshape(2, 4), x.reshape(2, 4) @ matrix * steps, rtol=1e-4)
