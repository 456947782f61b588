"""Opsets before 9, and the experimental operators of that time."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import saved
from tests.onnx.nodes import Weight, check_node, floats, node_model

_rng = np.random.default_rng(3)
X, CHANNELS = floats(_rng, 2, 3, 4, 3), floats(_rng, 3)
PER_CHANNEL = CHANNELS[:, None, None]


@pytest.mark.parametrize(
    ("operator", "opset", "others", "attributes"),
    [
        ("Relu", 6, [], {}),
        ("Clip", 6, [], {"max": 0.5}),
        ("Softmax", 1, [], {}),
        ("Affine", 8, [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", 8, [], {"scale": 3.0}),
        ("ImageScaler", 8, [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("ScaledTanh", 8, [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", 8, [], {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", 8, [], {}),
        ("Crop", 8, [], {"border": [1, 0, 1, 2]}),
        ("Crop", 8, [], {"border": [0, 1, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", 9, [[1], [-1], [2]], {}),
        ("MeanVarianceNormalization", 8, [], {}),
        ("MeanVarianceNormalization", 8, [], {"across_channels": 1, "normalize_variance": 0}),
        ("BatchNormalization", 7, map(Weight, np.abs(floats(_rng, 4, 3, 4, 3))), {"spatial": 0}),
    ],
)
def test_forms_that_onnx_runtime_runs(tmp_path, operator, opset, others, attributes):
    check_node(tmp_path, operator, [X, *others], opset=opset, **attributes)


@pytest.mark.parametrize("opset", [7, 10, 12])
def test_the_mask_of_an_idle_dropout(tmp_path, opset):
    check_node(tmp_path, "Dropout", [X], 2, opset=opset)


@pytest.mark.parametrize(
    ("operator", "opset", "inputs", "attributes", "expected"),
    [
        ("Add", 6, [X, CHANNELS], {"broadcast": 1, "axis": 1}, X + PER_CHANNEL),
        ("Div", 1, [X, CHANNELS], {"broadcast": 1, "consumed_inputs": [0, 0]}, X / CHANNELS),
        ("Less", 1, [X, X[:, :, 0, 0]], {"broadcast": 1, "axis": 0}, X[:, :, :1, :1] > X),
        ("PRelu", 6, [X, CHANNELS], {}, np.where(X < 0, X * PER_CHANNEL, X)),
        ("Gemm", 6, [X[0, 0], X[1, :, 0], CHANNELS], {"broadcast": 1}, X[0, 0] @ X[1, :, 0] + CHANNELS),
        ("Dropout", 6, [X], {"is_test": 1}, X),
        (
            "BatchNormalization",
            6,
            [X, CHANNELS, *[CHANNELS * 0] * 2, CHANNELS * 0 + 1],
            {"is_test": 1},
            X * PER_CHANNEL,
        ),
        ("Cast", 5, [X], {"to": "DOUBLE"}, X.astype(np.float64)),
        ("Reshape", 4, [X], {"shape": [0, -1]}, X.reshape(2, -1)),
        ("Concat", 3, [X, X], {}, np.concatenate([X, X], 1)),
        ("Tile", 5, [X, Weight(np.float32(2)), Weight(np.float32(1))], {}, np.tile(X, (1, 2, 1, 1))),
        ("Pad", 1, [CHANNELS], {"paddings": [1, 2]}, np.pad(CHANNELS, (1, 2))),
        ("GlobalLpPool", 1, [X], {"p": 1.0}, np.abs(X).sum((2, 3), keepdims=True)),
        ("Upsample", 6, [X], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
    ],
)
def test_forms_that_only_the_specification_describes(tmp_path, operator, opset, inputs, attributes, expected):
    model, feed = node_model(operator, inputs, opset=opset, **attributes)
    [y] = lite.load(saved(model, tmp_path), strict=True).run(feed)
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6, strict=True)
