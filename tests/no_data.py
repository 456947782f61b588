"""Small networks, and a check that a "no data" value in their input changes only the outputs that depend on it."""

import attrs
import numpy as np
from numpy.testing import assert_allclose

import lite_core as lite
from tests.onnx.graphs import parsed, reference_session, saved

NETCDF_FILL = 9.96921e36
MARKERS = (np.nan, np.inf, -np.inf, NETCDF_FILL)


@attrs.frozen
class Network:
    shape: tuple[int, ...]
    body: str
    """ONNX text from `x` to `y`."""
    weights: dict = attrs.Factory(dict)
    """A tuple is the shape of random ones."""

    def save(self, folder, rng, dtype="float32"):
        def made(weight):
            return (rng.standard_normal(weight) / 4).astype(dtype) if isinstance(weight, tuple) else weight

        name = {"float32": "float", "float16": "float16"}[dtype]
        graph = f"({name}{list(self.shape)} x) => ({name} y) {{ {self.body} }}"
        return saved(parsed(graph, **{key: made(weight) for key, weight in self.weights.items()}), folder)


def conv(shape, weight, attributes="", op="Conv"):
    return Network(shape, f"y = {op}{attributes and f'<{attributes}>'}(x, w)", {"w": weight})


def transposed(shape, weight, attributes):
    return conv(shape, weight, attributes, "ConvTranspose")


def resize(mode, convention, *sizes):
    body = f'y = Resize<mode="{mode}", coordinate_transformation_mode="{convention}">(x, , , sizes)'
    return Network((2, 5, 4, 5), body, {"sizes": np.array([2, 5, *sizes])})


def recurrence(op, gates):
    body = f'y = {op}<hidden_size=6, direction="bidirectional">(x, w, r, , lengths)'
    return Network((5, 3, 4), body, {"w": (2, 6 * gates, 4), "r": (2, 6 * gates, 6), "lengths": np.int32([5, 3, 2])})


SAME = "pads=[1,1,1,1]"
NETWORKS = {
    "3x3": conv((2, 16, 33, 30), (16, 16, 3, 3), SAME),
    "3x3 twice": Network(
        (1, 16, 48, 48), f"t = Conv<{SAME}>(x, v)  y = Conv<{SAME}>(t, w)", {"v": (16, 16, 3, 3), "w": (16, 16, 3, 3)}
    ),
    "3x3 on odd channels": conv((2, 7, 9, 10), (5, 7, 3, 3), SAME),
    "first layer": conv((2, 3, 13, 12), (8, 3, 3, 3), SAME + ", strides=[2,2]"),
    "1x1 on odd channels": conv((2, 41, 5, 3), (7, 41, 1, 1)),
    "1x1 that skips pixels": conv((2, 8, 7, 7), (8, 8, 1, 1), "strides=[2,2]"),
    "dilated": conv((2, 8, 11, 11), (8, 8, 3, 2), "dilations=[2,3]"),
    "narrow groups": conv((2, 16, 5, 5), (16, 2, 1, 1), "group=8"),
    "odd groups": conv((2, 15, 7, 6), (9, 5, 3, 3), SAME + ", group=3"),
    "depthwise": conv((2, 8, 9, 11), (8, 1, 3, 3), SAME + ", group=8"),
    "depthwise on odd channels": conv((2, 7, 11, 13), (7, 1, 5, 5), "pads=[2,2,2,2], strides=[2,2], group=7"),
    "depthwise with a multiplier": conv((2, 6, 7, 7), (12, 1, 3, 3), SAME + ", group=6"),
    "one axis": conv((2, 6, 40), (8, 6, 5), "pads=[2,2]"),
    "three axes": conv((2, 3, 5, 5, 6), (4, 3, 3, 3, 3), "pads=[1,1,1,1,1,1]"),
    "3x3x3": conv((2, 16, 3, 12, 11), (16, 16, 3, 3, 3), "pads=[1,1,1,1,1,1]"),
    "transposed 3x3": transposed((2, 16, 6, 7), (16, 8, 3, 3), "strides=[2,2]"),
    "transposed 2x2": transposed((2, 8, 5, 5), (8, 3, 2, 2), "strides=[2,2]"),
    "transposed 4x4 in groups": transposed((2, 6, 5, 6), (6, 2, 4, 4), SAME + ", strides=[2,2], group=3"),
    "transposed with gaps": transposed((2, 8, 4, 5), (8, 4, 2, 1), "strides=[3,2], output_padding=[1,1]"),
    "transposed on three axes": transposed((2, 4, 3, 3, 4), (4, 2, 3, 2, 2), "strides=[2,2,2]"),
    "residual and relu": Network(
        (2, 8, 6, 6), f"t = Conv<{SAME}>(x, w) s = Add(t, x) y = Relu(s)", {"w": (8, 8, 3, 3)}
    ),
    "hard swish": Network((2, 8, 6, 6), "t = Conv(x, w, b)  y = HardSwish(t)", {"w": (6, 8, 1, 1), "b": (6,)}),
    "hard sigmoid": Network((2, 8, 6, 6), "t = Conv(x, w)  y = HardSigmoid(t)", {"w": (6, 8, 1, 1)}),
    "max pool": Network((2, 5, 9, 8), f"y = MaxPool<kernel_shape=[3,3], strides=[2,2], {SAME}>(x)"),
    "average pool": Network((2, 5, 9, 8), f"y = AveragePool<kernel_shape=[3,3], strides=[2,2], {SAME}>(x)"),
    "global average": Network((2, 5, 9, 8), "y = GlobalAveragePool(x)"),
    "nearest": resize("nearest", "asymmetric", 8, 15),
    "linear": resize("linear", "half_pixel", 8, 10),
    "linear onto its own pixels": resize("linear", "align_corners", 7, 9),
    "linear along one axis": resize("linear", "half_pixel", 4, 10),
    "cubic onto its own pixels": resize("cubic", "align_corners", 7, 9),
    "squeeze and excite": Network(
        (3, 10, 5, 6),
        "t = Conv(x, u)  m = GlobalAveragePool(t)  h = Conv(m, v)  a = Tanh(h)  e = Conv(a, w)  g = Sigmoid(e)"
        "  y = Mul(t, g)",
        {"u": (10, 10, 1, 1), "v": (3, 10, 1, 1), "w": (10, 3, 1, 1)},
    ),
    "feature pyramid": Network(
        (2, 6, 8, 8),
        "fine = Conv(x, v)  coarse = Conv<strides=[2,2]>(x, w)  large = Resize(coarse, , scales)"
        "  sum = Add(fine, large)  y = Concat<axis=1>(sum, x, large)",
        {"v": (5, 6, 1, 1), "w": (5, 6, 2, 2), "scales": np.float32([1, 1, 2, 2])},
    ),
    "linear layer": Network((3, 7, 45), "t = MatMul(x, w)  y = Add(t, b)", {"w": (45, 13), "b": (13,)}),
    "product of inputs": Network((3, 7, 5), "t = Transpose<perm=[0,2,1]>(x)  y = MatMul(x, t)"),
    "attention": Network(
        (2, 3, 7, 8),
        "q = MatMul(x, w)  k = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, x)",
        {"w": (8, 8)},
    ),
    "softmax": Network((3, 5, 19), "y = Softmax(x)"),
    "softmax across rows": Network((3, 5, 19), "y = LogSoftmax<axis=1>(x)"),
    "layer norm": Network((3, 5, 19), "y = LayerNormalization(x, w, b)", {"w": (19,), "b": (19,)}),
    "instance norm": Network((2, 5, 4, 3), "y = InstanceNormalization(x, w, b)", {"w": (5,), "b": (5,)}),
    "maximum": Network((3, 5, 19), "y = ReduceMax(x, axes)", {"axes": np.array([1])}),
    "running sum": Network((3, 70), "y = CumSum(x, axis)", {"axis": np.array(1)}),
    "select": Network((3, 8), "y = Where(kept, x, w)", {"kept": np.arange(8) % 3 == 1, "w": (3, 8)}),
    "gru with lengths": recurrence("GRU", 3),
    "lstm with lengths": recurrence("LSTM", 4),
}


def check_no_data(network, target, folder, rng, dtype="float32"):
    """The outputs that depend on an element are those that ONNX Runtime changes for some finite value of it."""
    path = network.save(folder, rng, dtype)
    predictor, session = lite.load(path, target=target), reference_session(path)
    x = rng.standard_normal(network.shape).astype(dtype)
    [clean] = session.run(None, {"x": x})
    tolerance = {"float32": 1e-4, "float16": 1e-2}[dtype] * np.abs(clean).max()
    with np.errstate(over="ignore"):
        markers = [*np.array(MARKERS).astype(dtype), np.finfo(dtype).min]

    def marked(place, value):
        copy = x.copy()
        copy[place] = value
        return copy

    for place in [(0,) * x.ndim, tuple(size // 2 for size in x.shape), (-1,) * x.ndim]:
        depends = np.any([session.run(None, {"x": marked(place, value)})[0] != clean for value in (-500, 3, 500)], 0)
        for marker in markers:
            [y] = predictor.run(marked(place, marker))
            assert_allclose(y[~depends], clean[~depends], rtol=0, atol=tolerance, err_msg=f"{marker} at {place}")
            if np.isnan(marker):
                assert np.isnan(y[depends]).all(), f"the NaN at {place} vanished"
