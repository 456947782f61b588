"""Small models of core ops, in which a target's passes find what they fuse. The batch and the lengths are open."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Model, Port, Value, lowering
from lite_core.ops.unions import AsMemberParam, MemberIndexParam
from lite_core.testing.cases import RandomData
from lite_core.testing.running import in_numpy
from lite_core.testing.trials import Call, Trial
from lite_core.types import TensorType

_TOLERANCE = 1e-4
# The open sizes n, t, h and w of each call. They repeat, swap, grow, shrink and return. Images are a multiple of 4.
_CALLS = [(2, 7, 8, 12), (2, 7, 8, 12), (2, 5, 12, 8), (3, 19, 20, 16), (1, 1, 4, 4), (2, 7, 8, 12)]


class _Network(GraphBuilder):
    """A builder with layers of random weights."""

    def __init__(self) -> None:
        super().__init__()
        self.data = RandomData()

    def floats(self, *shape: int | str) -> Value:
        return self.input(TensorType(np.float32, shape))

    def weights(self, *shape: int, depth: int = 1) -> Value:
        return self.constant(self.data(*shape, scale=depth**-0.5))

    def conv(self, x: Value, channels: int, window: int = 1, stride: int = 1, groups: int = 1) -> Value:
        depth, pads = _channels(x) // groups, (window // 2,) * 2
        param = ops.ConvParam(strides=(stride, stride), pads_before=pads, pads_after=pads, groups=groups)
        weight = self.weights(channels, depth, window, window, depth=depth * window**2)
        return self.apply(param, x, weight, self.weights(channels))

    def transposed_conv(self, x: Value, channels: int, stride: int) -> Value:
        weight = self.weights(_channels(x), channels, 2, 2, depth=_channels(x))
        param = ops.ConvTransposeParam(strides=(stride, stride), pads_after=(2 - stride,) * 2)
        return self.apply(param, x, weight, self.weights(channels))

    def fc(self, x: Value, width: int) -> Value:
        depth = _channels(x, -1)
        return self.apply(ops.FcParam(), x, self.weights(depth, width, depth=depth), self.weights(width))

    def norm(self, x: Value, op: str = "layer_norm") -> Value:
        weights = [self.weights(_channels(x, -1)) for _ in range(1 + (op == "layer_norm"))]
        return self.apply(ops.LayerNormParam(op=op), x, *weights)

    def upsampled(self, x: Value, factor: int) -> Value:
        return self.apply(
            ops.ResizeParam("nearest", [ops.ResizeAxis(n * factor, 1, 0, factor) for n in x.shape[2:]]), x
        )

    def squeezed_and_excited(self, x: Value) -> Value:
        hidden = self.unary("relu", self.conv(self.reduce("mean", x, [2, 3], keep_dims=True), 5))
        return self.mul(x, self.unary("sigmoid", self.conv(hidden, _channels(x))))


def _channels(x: Value, axis: int = 1) -> int:
    return sizes.static(x.shape[axis])


def _layer(b: _Network, kind: str) -> tuple[Value, int]:
    """The result of a layer, and its axis of channels."""
    if kind in ("conv2d", "pointwise conv2d"):
        return b.conv(b.floats("n", 6, "h", "w"), 19, 3 if kind == "conv2d" else 1), 1
    if kind == "depthwise conv2d":
        return b.conv(b.floats("n", 19, "h", "w"), 19, 3, groups=19), 1
    if kind == "conv2d_transpose":
        return b.transposed_conv(b.floats("n", 6, "h", "w"), 19, stride=1), 1
    if kind == "matmul":
        return b.matmul(b.floats("n", "t", 9), b.floats("n", 9, 19)), 2
    return (b.fc(b.floats("n", "t", 9), 19) if kind == "fc" else b.norm(b.floats("n", "t", 19), kind)), 2


def _epilogues(b: _Network, kind: str) -> list[Value]:
    """A layer with each kind of operand. Each follows an activation, so that it cannot be folded into the weights."""
    outputs = []
    for operand in ("none", "scalar", "channel", "sample", "full"):
        y, channels = _layer(b, kind)
        varying = {"channel": [channels], "sample": [0, channels], "full": range(y.rank)}.get(operand, [])
        shape = [size if axis in varying else 1 for axis, size in enumerate(y.shape)]
        y = b.unary("tanh", y)
        outputs.append(y if operand == "none" else b.clip(b.sub(b.input(y.type.with_shape(shape)), y), -0.5, 2))
    return outputs


def _broadcasting_residual(b: _Network) -> list[Value]:
    """The residual's length is open by itself, so a call may broadcast it."""
    x = b.floats("n", "t", 9)
    residual = b.slice(b.floats("n", "t", 19), 1, 0, sizes.select(sizes.less(x.shape[1], 10), x.shape[1], 1))
    return [b.unary("relu", b.add(b.fc(x, 19), residual))]


def _chains(b: _Network) -> list[Value]:
    x, row, column = b.floats("n", "t", 37), b.floats(37), b.floats("t", 1)
    y = b.div(b.sub(column, b.mul(x, row)), b.add(b.unary("abs", x), 1.5))
    is_greater = b.binary("greater_than", x, row)
    mixed = b.add(b.where(is_greater, b.unary("exp", x), column), b.cast(b.binary("less_than", x, 0), np.float32))
    return [b.mul(y, b.unary("sigmoid", y)), mixed, b.cast(b.unary("floor", b.mul(x, 4)), np.int32)]


def _views(b: _Network) -> list[Value]:
    x = b.floats("n", 12, "h", "w")
    n, _, h, w = x.shape
    shuffled = b.reshape(b.transpose(b.reshape(x, (n, 3, 4, h, w)), (0, 2, 1, 3, 4)), x.shape)
    reversed_rows = b.transpose(b.slice(b.slice(x, 2, None, None, -2), 1, 1, 6), (3, 0, 2, 1))
    repeated = b.transpose(b.expand(b.slice(x, 3, 1, 2), (2, n, 12, h, 3)), (1, 0, 4, 2, 3))
    return [shuffled, reversed_rows, repeated, b.pad(x, (0, 0, 1, h), (0, 2, 0, 1))]


def _resizes(b: _Network) -> list[Value]:
    x = b.floats("n", 5, "h", "w")
    half_pixel = [ops.ResizeAxis(n + 3, 2 * n, -3, 2 * (n + 3)) for n in x.shape[2:]]
    return [b.upsampled(x, 3), *(b.apply(ops.ResizeParam(mode, half_pixel), x) for mode in ("linear", "cubic"))]


def _sampling(b: _Network) -> list[Value]:
    x, offsets, grid = b.floats("n", 16, "h", "w"), b.floats("n", 18, "h", "w"), b.floats("n", "t", 3, 2)
    padded = b.pad(x, (0, 0, 1, 1), (0, 0, 1, 1), "reflect")
    y = b.unary("relu", b.apply(ops.DeformConvParam(), padded, b.weights(16, 16, 3, 3, depth=144), offsets))
    return [b.apply(ops.GridSampleParam(), y, grid)]


def _picks(b: _Network) -> list[Value]:
    x, boxes = b.floats("n", 4, "h", "w"), b.constant(np.array([[0.5, 1, 3, 3.5], [-2, 0, 9, 6]], np.float32))
    index = b.expand(b.constant([[3], [-4], [1]], np.int64), (x.shape[0], x.shape[2], 3, x.shape[3]))
    taken = b.apply(ops.TakeAlongAxisParam(2), b.transpose(x, (0, 2, 1, 3)), index)
    return [b.transpose(taken, (0, 1, 3, 2)), b.apply(ops.RoiAlignParam(2, 2), x, boxes, b.constant([0, 0], np.int64))]


def _cnn(b: _Network) -> list[Value]:
    stem = b.unary("hard_swish", b.conv(b.floats("n", 3, "h", "w"), 16, 3))
    wide = b.unary("relu", b.conv(b.clip(b.conv(stem, 24), 0, 6), 24, 3, groups=24))
    fine = b.add(b.conv(b.squeezed_and_excited(wide), 16), stem)
    middle = b.unary("relu", b.conv(fine, 16, 3, stride=2))
    coarse = b.conv(lowering.pool(b, middle, "max", (2, 2), strides=(2, 2)), 16, 3)
    merged = b.add(b.squeezed_and_excited(middle), b.upsampled(coarse, 2))
    joined = b.concat([b.upsampled(b.unary("tanh", coarse), 4), b.upsampled(b.conv(merged, 8, 3), 2), fine], 1)
    mask = b.unary("sigmoid", b.transposed_conv(b.unary("relu", b.conv(joined, 8, 3)), 1, stride=2))
    pyramid = b.concat([b.upsampled(b.unary("exp", b.conv(middle, 8)), 2), b.conv(fine, 3)], 1)
    return [mask, pyramid, b.apply(ops.SoftmaxParam(), b.fc(b.reduce("mean", coarse, [2, 3]), 10))]


def _group_norms(b: _Network) -> list[Value]:
    x = b.floats("n", 6, "h", "w")
    for channels, groups in ((24, 4), (7, 7), (136, 1)):
        weights = b.weights(channels), b.weights(channels)
        x = b.unary("silu", lowering.group_norm(b, b.conv(x, channels), groups, *weights, 1e-5))
    return [x]


def _transformer(b: _Network) -> list[Value]:
    x = b.floats("n", "t", 32)
    n, t, width = x.shape
    positions = b.arange(t)
    x = b.add(x, b.gather(b.weights(20, 32), positions))
    mask = b.where(b.binary("less_than", b.unsqueeze(positions, [1]), positions), b.constant(-1e4, np.float32), 0)
    q, k, v = (b.transpose(b.reshape(b.fc(x, 32), (n, t, 4, 8)), (0, 2, 1, 3)) for _ in range(3))
    heads = b.apply(ops.AttentionParam(8**-0.5), q, k, v, b.unsqueeze(mask, [0, 1]))
    x = b.norm(b.add(x, b.fc(b.reshape(b.transpose(heads, (0, 2, 1, 3)), (n, t, width)), 32)))
    x = b.norm(b.add(x, b.fc(b.unary("gelu", b.fc(x, 48)), 32)))
    return [x, b.div(b.reduce("sum", x, [1]), t)]


def _relative_positions(b: _Network) -> list[Value]:
    x = b.floats("n", "t", 16)
    n, t, _ = x.shape
    heads = b.transpose(b.reshape(x, (n, t, 2, 8)), (0, 2, 1, 3))
    distances = b.expand(b.sub(b.unsqueeze(b.arange(t), [1]), b.arange(t)), (n, 2, t, t))
    products = b.matmul(heads, b.expand(b.weights(2, 150, 8), (n, 2, 150, 8)), transpose_y=True)
    return [b.apply(ops.TakeAlongAxisParam(3), products, distances)]


def _rotary_embedding(b: _Network) -> list[Value]:
    x, sin = b.floats("n", "t", 48), b.floats("t", 16)
    heads = b.transpose(b.reshape(b.narrow(x, 2, 16, 32), (*x.shape[:2], 2, 16)), (0, 2, 1, 3))
    swapped = b.concat([b.unary("negative", b.narrow(heads, 3, 8, 8)), b.narrow(heads, 3, 0, 8)], 3)
    return [b.add(b.mul(heads, b.weights(16)), b.mul(swapped, sin))]


def _recurrent_net(b: _Network) -> list[Value]:
    x = b.floats("n", "t", 9)
    n, t, _ = x.shape
    y = b.reshape(b.transpose(x, (1, 0, 2)), (t * n, 9))
    for param in (ops.RecurrentParam("lstm", (False, True), n), ops.RecurrentParam("gru", (False,), n)):
        directions, width = len(param.reverse), param.gates * 12
        state = b.full((1 + (param.cell == "lstm"), directions, n, 12), 0, np.float32)
        weights = b.weights(directions, width, 12, depth=12), b.weights(directions, width)
        y, state = b.apply_all(
            param, b.fc(y, directions * width), *weights, state, b.arange(n), b.full([n], t, np.int64)
        )
    return [b.fc(b.reshape(y, (t, n, 12)), 7), state]


def _loop(b: _Network) -> list[Value]:
    x = b.floats("n", "t", 9)
    weight = b.weights(9, 9, depth=36)

    def step(index: Value, state: Value, slots: Value) -> list[Value]:
        state = b.unary("tanh", b.add(b.linear(state, weight), b.gather(x, index, 1)))
        return [b.constant(True), state, b.apply(ops.WriteToArrayParam(), state, index, slots), b.unary("exp", state)]

    initial = b.reduce("mean", x, [1]), b.apply(ops.CreateArrayParam(np.float32))
    last, slots, scanned = b.counted_loop(b.sizes([x.shape[1]], shape=()), initial, step, scan_outputs=1)
    return [last, b.apply(ops.ArrayToTensorParam(stack=True), slots), scanned]


def _arrays_and_a_branch(b: _Network) -> list[Value]:
    x, first = b.floats("n", "t", 9), b.constant(0, np.int64)
    slots = b.apply(ops.TensorToArrayParam(1, width=1, unstack=True), x)
    slots = b.apply(ops.SpliceArrayParam(), slots, first, b.reduce("max", x, [1]))
    is_positive = b.binary("greater_than", b.reduce("max", x, range(3)), 0)
    [y] = b.branch(is_positive, lambda: [b.reduce("min", x, [1])], lambda: [x])
    member, y = b.apply(MemberIndexParam(), y), b.apply(AsMemberParam(y.type.members[0]), y)  # the sides differ in rank
    return [b.apply(ops.ReadFromArrayParam(), slots, first), b.apply(ops.ArrayLengthParam(), slots), member, y]


def _quantised_embedding(b: _Network) -> list[Value]:
    ids = b.cast(b.unary("floor", b.clip(b.mul(b.floats("n", "t"), 4), -11, 10)), np.int64)
    packed, zero_points = (b.data.integers(0, *sizes).astype(np.uint8) for sizes in ((256, 11, 32), (16, 11, 2)))
    rows = [b.gather(b.constant(table), ids) for table in (packed, b.data(11, 2), zero_points)]
    return [b.apply(ops.DequantiseBlocksParam(ops.BlockFormat(4, 32), 64), *rows)]


def _quantised_net(b: _Network) -> list[Value]:
    """Scales are powers of two and biases are whole steps. So sums are exact, and every target rounds them alike."""

    def rounded(x: Value, scale: float, zero_point: int) -> Value:
        parameters = b.constant(scale, np.float32), b.constant(zero_point, np.uint8)
        return b.apply(ops.DequantiseParam(), b.apply(ops.QuantiseParam(), x, *parameters), *parameters)

    def layer(param: ops.Param, x: Value, count: int, *shape: int) -> Value:
        per_output = (count, 1) if isinstance(param, ops.QuantisedFcParam) else (count,)
        weight, scale = b.data.integers(-127, 128, count, *shape), 2.0 ** b.data.integers(-10, -8, *per_output)
        arrays = weight.astype(np.int8), scale.astype(np.float32), np.zeros(per_output, np.int8)
        return b.apply(param, x, *map(b.constant, arrays), b.constant(b.data.integers(-9, 9, count) / 16, np.float32))

    padded = functools.partial(ops.QuantisedConvParam, pads_before=(1, 1), pads_after=(1, 1))
    x = rounded(b.floats("n", 3, "h", "w"), 1 / 32, 128)
    stem = rounded(b.unary("relu", layer(padded(), x, 24, 3, 3, 3)), 1 / 32, 0)
    x = rounded(layer(padded(groups=24), stem, 24, 1, 3, 3), 1 / 32, 120)
    x = rounded(b.add(rounded(layer(ops.QuantisedConvParam(), x, 24, 24, 1, 1), 1 / 32, 131), stem), 1 / 16, 100)
    x = rounded(lowering.pool(b, x, "max", (2, 2), strides=(2, 2)), 1 / 16, 100)
    rows = layer(ops.QuantisedFcParam(), rounded(b.floats("n", "t", 24), 1 / 32, 128), 24, 24)
    parameters = b.apply_all(ops.QuantisationRangeParam(), rows)
    rows = b.apply(ops.DequantiseParam(), b.apply(ops.QuantiseParam(), rows, *parameters), *parameters)
    return [layer(ops.QuantisedFcParam(), y, 10, 24) for y in (b.transpose(x, (0, 2, 3, 1)), rows)]


def _quantised_lstm(b: _Network) -> list[Value]:
    """Of one step, since a state that is rounded the other way would be carried on."""
    x, state = b.floats(1, "n", 1, 32), b.floats(2, 1, "n", 8)
    weights = (
        b.data.integers(-127, 128, 1, 8, 32).astype(np.int8),
        b.data(1, 32, scale=0.003),
        np.zeros((1, 32), np.int32),
    )
    lengths = b.full([x.shape[1]], 1, np.int64)
    return list(b.apply_all(ops.QuantisedLstmParam(), x, *map(b.constant, weights), state, lengths))


_Design = Callable[[_Network], Sequence[Value]]
_LAYERS = (
    "conv2d",
    "pointwise conv2d",
    "depthwise conv2d",
    "conv2d_transpose",
    "fc",
    "matmul",
    "layer_norm",
    "rms_norm",
)
_DESIGNS: dict[str, _Design] = {
    **{f"{kind} with epilogues": functools.partial(_epilogues, kind=kind) for kind in _LAYERS},
    "fc with a residual that may broadcast": _broadcasting_residual,
    "chains of elementwise ops": _chains,
    "runs of transposes, slices and expands": _views,
    "resizes to open sizes": _resizes,
    "a reflection, a deformable convolution and a grid": _sampling,
    "an ROI align, and a take between transposes": _picks,
    "a CNN": _cnn,
    "group norms between layers": _group_norms,
    "a transformer block": _transformer,
    "scores that are gathered by relative position": _relative_positions,
    "a rotary embedding": _rotary_embedding,
    "a recurrent net": _recurrent_net,
    "a loop": _loop,
    "tensor arrays and a branch": _arrays_and_a_branch,
    "a quantised embedding": _quantised_embedding,
    "a quantised net": _quantised_net,
    "a quantised LSTM": _quantised_lstm,
}


def _model(design: _Design) -> Model:
    outputs = design(b := _Network())
    inputs = [Port(f"x{i}", value) for i, value in enumerate(b.graph.inputs)]
    return b.model(inputs, [Port(f"y{i}", value) for i, value in enumerate(outputs)])


def _calls(model: Model) -> Iterator[Call]:
    """The expected results are those of the ops as they are written, in NumPy."""
    baseline, data = in_numpy(model.graph), RandomData()
    for call in _CALLS:
        known = dict(zip("nthw", call))
        inputs = [data(*(known[n] if isinstance(n, str) else n for n in port.shape)) for port in model.inputs]
        yield Call(inputs, baseline(inputs))


@functools.cache
def model_trials() -> tuple[Trial, ...]:
    builds = {name: functools.partial(_model, design) for name, design in _DESIGNS.items()}
    return tuple(Trial(name, build, list(_calls(build())), _TOLERANCE) for name, build in builds.items())
