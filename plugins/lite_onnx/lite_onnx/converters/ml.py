"""The operators of ai.onnx.ml that are plain arithmetic or gathers: scalers, encoders and linear models."""

import math
from typing import Literal

import numpy as np

from lite_core import ModelError, ShapeError, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import equal, maximum, minimum
from lite_core.toolkit import formulas
from lite_onnx.arguments import Floats, Ints
from lite_onnx.converters.common import require_none
from lite_onnx.converters.registry import converts

PostTransform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

_NEARLY_ZERO = 1e-7  # ONNX Runtime's bound for the scores that SOFTMAX_ZERO leaves out
_WINITZKI_A = 0.147  # the constant in Winitzki's approximation of the inverse error function


def _rows(b: GraphBuilder, x: Value) -> Value:
    """As [samples, features]. A vector is one sample."""
    b.require(x.rank > 0, "it takes rows of features, not a scalar")
    return b.reshape(x, (1, *x.shape) if x.rank == 1 else (x.shape[0], math.prod(x.shape[1:])))


def _per_feature(b: GraphBuilder, values: Floats, x: Value, role: str) -> Value:
    """One value, or one for each feature, shaped to broadcast against `x`."""
    if len(values) == 1:
        return b.constant(values[0], x.dtype)
    b.require(x.rank > 0, "it takes rows of features, not a scalar")
    count = x.shape[min(1, x.rank - 1)]
    b.require(equal(count, len(values)), f"its {role} has {{}} values for {{}} features", len(values), count)
    if x.rank <= 2:
        return b.constant(values, x.dtype)
    # ONNX Runtime counts features along the second axis, but repeats their values in memory order.
    return b.reshape(b.tile(b.constant(values, x.dtype), [math.prod(x.shape[2:])]), x.shape[1:])


@converts("ai.onnx.ml.Scaler")
def scaler(b: GraphBuilder, x: Value, *, offset: Floats, scale: Floats) -> Value:
    floats = x if x.dtype == np.float64 else b.cast(x, np.float32)
    centred = b.sub(floats, _per_feature(b, offset, floats, "offset"))
    return b.cast(b.mul(centred, _per_feature(b, scale, floats, "scale")), np.float32)


@converts("ai.onnx.ml.Normalizer")
def normalizer(b: GraphBuilder, x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    floats = b.cast(x, np.float32)
    if norm == "MAX":
        divisor = b.reduce("max", floats, [-1], keep_dims=True)
    else:
        divisor = formulas.vector_norm(b, floats, int(norm[1]), [-1])
    return b.div(floats, b.where(b.binary("equal", divisor, 0), 1, divisor))


@converts("ai.onnx.ml.Binarizer")
def binarizer(b: GraphBuilder, x: Value, *, threshold: float = 0.0) -> Value:
    floats = x if x.dtype.kind == "f" else b.cast(x, np.float32)
    return b.cast(b.binary("greater_than", floats, threshold), x.dtype)


@converts("ai.onnx.ml.Imputer")
def imputer(
    b: GraphBuilder,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_float = x.dtype.kind == "f"
    values, replaced = (
        (imputed_value_floats, replaced_value_float) if is_float else (imputed_value_int64s, replaced_value_int64)
    )
    is_missing = b.binary("not_equal", x, x) if math.isnan(replaced) else b.binary("equal", x, replaced)
    return b.where(is_missing, _per_feature(b, values, x, "list of imputed values"), x)


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(b: GraphBuilder, x: Value, index: Value) -> Value:
    return b.gather(b.unsqueeze(x, [0]) if x.rank == 1 else x, formulas.flat(b, index), -1, wraps=False)


@converts("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(b: GraphBuilder, *parts: Value, inputdimensions: Ints) -> Value:
    """Each part is cut, or filled with zeros, to its width."""
    if len(parts) != len(inputdimensions):
        raise ShapeError(f"it has {len(inputdimensions)} widths for {len(parts)} inputs")
    columns = []
    for part, width in zip(parts, inputdimensions):
        rows = _rows(b, b.cast(part, np.float32))
        kept = b.narrow(rows, 1, 0, minimum(width, rows.shape[1]))
        columns.append(b.pad(kept, (0, 0), (0, maximum(width - rows.shape[1], 0))))
    return b.concat(columns, 1)


@converts("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(b: GraphBuilder, x: Value, *, cats_int64s: Ints, zeros: bool = True) -> Value:
    matches = b.binary("equal", b.unsqueeze(b.cast(x, np.int64), [-1]), b.constant(cats_int64s, np.int64))
    if not zeros:
        require_none(b, b.unary("logical_not", b.reduce("max", matches, [-1])), "a value is none of its categories")
    return b.cast(matches, np.float32)


def _one_list(role: str, tensor: np.ndarray | None, floats: Floats, integers: Ints) -> np.ndarray:
    lists = (tensor, np.array(floats, np.float32), np.array(integers, np.int64))
    given = [each.ravel() for each in lists if each is not None and each.size]
    if len(given) != 1:
        raise ModelError(f"it must have one list of {role}, not {len(given)}")
    return given[0]


@converts("ai.onnx.ml.LabelEncoder")
def label_encoder(
    b: GraphBuilder,
    x: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",  # for values that are strings, which are refused
    default_tensor: np.ndarray | None = None,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_tensor: np.ndarray | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_tensor: np.ndarray | None = None,
) -> Value:
    keys = _one_list("keys", keys_tensor, keys_floats, keys_int64s)
    values = _one_list("values", values_tensor, values_floats, values_int64s)
    if len(keys) != len(values):
        raise ModelError(f"it has {len(keys)} keys for {len(values)} values")
    default = default_float if values.dtype.kind == "f" else default_int64
    result = b.constant(default if default_tensor is None else default_tensor.item(), values.dtype)
    keys, firsts = np.unique(keys, return_index=True)
    if np.isnan(keys[-1]):
        result = b.where(b.binary("not_equal", x, x), values[firsts[-1]], result)
    position = _search(b, keys, x)
    is_found = b.binary("equal", b.gather(b.constant(keys), position), x)
    return b.where(is_found, b.gather(b.constant(values[firsts]), position), result)


def _search(b: GraphBuilder, keys: np.ndarray, x: Value) -> Value:
    """By bisection, the position of the last of the sorted `keys` that is at most `x`, or 0 if none is."""
    table, position = b.constant(keys), b.constant(0, np.int64)
    for bit in reversed(range((len(keys) - 1).bit_length())):
        further = b.clip(b.add(position, 1 << bit), None, len(keys) - 1)
        position = b.where(b.binary("less_equal", b.gather(table, further), x), further, position)
    return position


def _scores(b: GraphBuilder, x: Value, count: int, coefficients: Floats, intercepts: Floats) -> Value:
    if count < 1 or not coefficients or len(coefficients) % count:
        raise ModelError(f"{len(coefficients)} coefficients do not make {count} scores")
    weight = b.constant(np.reshape(coefficients, (count, -1)), np.float32)
    scores = b.linear(_rows(b, b.cast(x, np.float32)), weight, transposed=True)
    return b.add(scores, b.constant(intercepts, np.float32)) if len(intercepts) == count else scores


def _probit(b: GraphBuilder, probability: Value) -> Value:
    """By the approximation that ONNX Runtime uses, which is off in the third digit."""
    centred = b.sub(b.mul(probability, 2), 1)
    log = b.unary("log", b.mul(b.sub(1, centred), b.add(centred, 1)))
    middle = b.add(b.mul(log, 0.5), 2 / (3.14159 * _WINITZKI_A))
    root = b.unary("sqrt", b.sub(formulas.square(b, middle), b.div(log, _WINITZKI_A)))
    size = b.mul(b.unary("sqrt", b.clip(b.sub(root, middle), 0, None)), math.sqrt(2))
    return b.where(b.binary("less_than", centred, 0), b.unary("negative", size), size)


def _transformed(b: GraphBuilder, scores: Value, transform: str) -> Value:
    """With only one score, ONNX Runtime applies no transform other than PROBIT."""
    if transform == "PROBIT":
        return _probit(b, scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return b.unary("sigmoid", scores)
    if transform == "SOFTMAX_ZERO":
        scores = b.where(b.binary("less_equal", b.unary("abs", scores), _NEARLY_ZERO), -np.inf, scores)
    return b.apply(ops.SoftmaxParam(1), scores)


@converts("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    b: GraphBuilder,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: PostTransform = "NONE",
    targets: int = 1,
) -> Value:
    return _transformed(b, _scores(b, x, targets, coefficients, intercepts), post_transform)


@converts("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    b: GraphBuilder,
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints,
    intercepts: Floats,
    multi_class: int = 0,  # tells how the model was trained
    post_transform: PostTransform = "NONE",
) -> tuple[Value, Value]:
    count = len(intercepts)
    scores = _scores(b, x, count, coefficients, intercepts)
    if len(classlabels_ints) != max(count, 2):
        raise ModelError(f"it has {len(classlabels_ints)} labels for {max(count, 2)} classes")
    if count > 1:
        best = b.apply(ops.ArgReduceParam(1), scores)
        scores = _transformed(b, scores, post_transform)
    else:  # the one score is that of the second class
        best = b.cast(b.binary("greater_than", b.squeeze(scores, [1]), 0), np.int64)
        scores = b.concat([b.sub(0 if post_transform == "LOGISTIC" else 1, scores), scores], 1)
        scores = scores if post_transform.startswith("SOFTMAX") else _transformed(b, scores, post_transform)
    return b.gather(b.constant(classlabels_ints, np.int64), best), scores
