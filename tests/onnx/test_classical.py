"""The operators of ai.onnx.ml. ONNX Runtime is the judge."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved
from tests.onnx.nodes import check_node, floats, node_model

X = np.float32([[1, -2, 3], [0, 0, 0], [-4, -1, -2], [2, 7, 0]])
WEIGHTS = [0.02, -0.01, 0.03, 0.01, 0.02, -0.03, 0.0, 0.01, 0.02]


@pytest.mark.parametrize("x", [X, X[0].astype(np.int64), X.astype(np.float64)], ids=["rows", "integers", "doubles"])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, 3.0]}),
        ("Scaler", {"offset": [1.0], "scale": [0.3]}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("FeatureVectorizer", {"inputdimensions": [2]}),
        ("FeatureVectorizer", {"inputdimensions": [5]}),
        ("OneHotEncoder", {"cats_int64s": [2, 0, -1, 7]}),
    ],
)
def test_preparing_features(tmp_path, operator, attributes, x):
    check_node(tmp_path, f"ai.onnx.ml.{operator}", [x], strict=False, **attributes)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Binarizer", [X], {"threshold": 1.0}),
        (
            "Imputer",
            [np.where(X < 0, np.nan, X)],
            {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan},
        ),
        ("Imputer", [X.astype(np.int64)], {"imputed_value_int64s": [5]}),
        ("ArrayFeatureExtractor", [X, [[2], [0]]], {}),
        ("ArrayFeatureExtractor", [X[0], [[2], [0]]], {}),
        (
            "LabelEncoder",
            [np.arange(-2, 12)],
            {"keys_int64s": [9, 0, 4, 7, 2], "values_floats": [1.0, 2.0, 3.0, 4.0, 5.0]},
        ),
        (
            "LabelEncoder",
            [np.float32([1, np.nan, 3, 9])],
            {"keys_floats": [3.0, np.nan, 1.0], "values_int64s": [4, 5, 6]},
        ),
    ],
)
def test_replacing_and_picking_values(tmp_path, operator, inputs, attributes):
    check_node(tmp_path, f"ai.onnx.ml.{operator}", inputs, **attributes)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_linear_models(tmp_path, transform, count):
    intercepts = [0.3, 0.0 if transform == "SOFTMAX_ZERO" else 0.25, 0.28][:count]
    shared = {
        "coefficients": WEIGHTS[: 3 * count],
        "intercepts": intercepts,
        "post_transform": transform,
        "tolerance": 1e-4,
    }
    check_node(tmp_path, "ai.onnx.ml.LinearRegressor", [X], targets=count, **shared)
    if (count, transform) != (1, "PROBIT"):  # ONNX Runtime fills only half of that result
        labels = [10, 20, 30][: max(count, 2)]
        check_node(tmp_path, "ai.onnx.ml.LinearClassifier", [X], 2, classlabels_ints=labels, **shared)


def test_a_scikit_learn_network(tmp_path, rng, target):
    graph = """(float[n,3] x) => (int64 label, float chances) {
        z = ai.onnx.ml.Scaler<offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, 0.25]>(x)
        logits = MatMul(z, w)
        chances = Softmax(logits)
        best = ArgMax<axis=1>(chances)
        label = ai.onnx.ml.ArrayFeatureExtractor(classes, best)
    }"""
    model = parsed(graph, domains=["ai.onnx.ml"], w=floats(rng, 3, 4), classes=[10, 20, 30, 40])
    check(saved(model, tmp_path), [floats(rng, 5, 3)], [floats(rng, 1, 3)], target=target, strict=True)


def test_an_unknown_category_is_refused_where_the_model_asks(tmp_path):
    model, feed = node_model("ai.onnx.ml.OneHotEncoder", [[1, 5]], cats_int64s=[1, 2], zeros=0)
    with pytest.raises(lite.InputError, match="none of its categories"):
        lite.load(saved(model, tmp_path)).run(feed)
