"""Every difference between opset versions. The converters know only each operator's newest form.

Each old form has a converter of its own, which rewrites the node in the newest form.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lite_core import ModelError, UnsupportedError
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.ops import resolve_axis
from lite_core.sizes import equal, select
from lite_core.toolkit import formulas
from lite_onnx import tensors
from lite_onnx.arguments import Attribute, Converter, Floats, Ints, Item, Subgraph
from lite_onnx.converters.pooling import whole_window_average
from lite_onnx.converters.windows import AutoPad
from lite_onnx.operation import Operation

OLDEST, NEWEST = 1, 29

# Before opset 7 these told a runtime what it might overwrite or leave out, and whether it was training.
_EARLY_HINTS = (b"consumed_inputs", b"is_test", b"output_sequence")

_OLD_FORMS: dict[str, list[tuple[int, Converter]]] = {}


def converter_at(name: str, version: int | None, newest: Converter | None) -> Converter | None:
    if version is None:
        raise ModelError("the model names no version of the default opset")
    if not OLDEST <= version <= NEWEST:
        raise UnsupportedError(f"opset {version} is not supported, only {OLDEST} to {NEWEST}")
    return next((form for until, form in _OLD_FORMS.get(name, ()) if version < until), newest)


def is_meaningful(attribute: bytes, version: int | None) -> bool:
    """Whether the attribute affects a node's results. Names that begin with two underscores are tools' own notes."""
    return not attribute.startswith(b"__") and not (attribute in _EARLY_HINTS and version is not None and version < 7)


def _before(version: int, *names: str) -> Callable[[Converter], Converter]:
    def register(form: Converter) -> Converter:
        for name in names:
            _OLD_FORMS[name] = sorted([*_OLD_FORMS.get(name, ()), (version, form)], key=lambda entry: entry[0])
        return form

    return register


def _as_input(b: GraphBuilder, value: ArrayLike | None, dtype: DTypeLike = np.int64) -> Value | None:
    return None if value is None else b.constant(value, dtype)


# Attributes that became inputs


@_before(13, "ReduceSum", "Squeeze", "Unsqueeze")
@_before(18, *(f"Reduce{kind}" for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()))  # noqa: SIM905
def _axes(b: GraphBuilder, x: Value, *, op: Operation, axes: Ints = (), **others: Attribute) -> Value:
    return op.convert(op.type, x, _as_input(b, axes or None), **others)


@_before(11, "Clip")
def _clip(b: GraphBuilder, x: Value, *, op: Operation, min: float | None = None, max: float | None = None) -> Value:
    return op.convert("Clip", x, _as_input(b, min, x.dtype), _as_input(b, max, x.dtype))


@_before(12, "Dropout")
def _dropout(b: GraphBuilder, x: Value, *, op: Operation, ratio: float = 0.5) -> tuple[Value, Value | None]:
    """Outside training the mask meant nothing, and ONNX Runtime gives zeros."""
    return x, b.full(x.shape, False, np.bool_) if op.wants(1) else None


@_before(10, "Dropout")
def _dropout_with_float_mask(
    b: GraphBuilder, x: Value, *, op: Operation, ratio: float = 0.5
) -> tuple[Value, Value | None]:
    return x, b.full(x.shape, 0, x.dtype) if op.wants(1) else None


@_before(20, "DFT")
def _dft(
    b: GraphBuilder, x: Value, length: Value | None, *, op: Operation, axis: int = 1, **others: Attribute
) -> Value:
    return op.convert("DFT", x, length, _as_input(b, axis), **others)


@_before(11, "Pad")
def _pad(b: GraphBuilder, x: Value, *, op: Operation, pads: Ints, value: float = 0, **others: Attribute) -> Value:
    return op.convert("Pad", x, _as_input(b, pads), _as_input(b, value, x.dtype), **others)


@_before(5, "Reshape")
def _reshape(b: GraphBuilder, x: Value, sizes: Value | None, *, op: Operation, shape: Ints = ()) -> Value:
    return op.convert("Reshape", x, sizes or _as_input(b, shape))


@_before(10, "Slice")
def _slice(b: GraphBuilder, x: Value, *, op: Operation, starts: Ints, ends: Ints, axes: Ints | None = None) -> Value:
    return op.convert("Slice", x, _as_input(b, starts), _as_input(b, ends), _as_input(b, axes))


@_before(13, "Split")
def _split(
    b: GraphBuilder, x: Value, sizes: Value | None, *, op: Operation, split: Ints = (), **others: Attribute
) -> tuple[Value, ...]:
    """Opset 1 may also give the sizes as an input, of the type of `x`."""
    return op.convert("Split", x, b.cast(sizes, np.int64) if sizes else _as_input(b, split or None), **others)


@_before(10, "TopK")
def _top_k(b: GraphBuilder, x: Value, *, op: Operation, k: int, **others: Attribute) -> tuple[Value, ...]:
    return op.convert("TopK", x, _as_input(b, [k]), **others)


# Operators that were renamed


@_before(NEWEST + 1, "Scatter")
def _scatter(b: GraphBuilder, x: Value, index: Value, updates: Value, *, op: Operation, axis: int = 0) -> Value:
    return op.convert("ScatterElements", x, index, updates, axis=axis)


@_before(7, "Upsample")
def _upsample_image(
    b: GraphBuilder, x: Value, *, op: Operation, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Value:
    return _upsample(b, x, op=op, scales=[1, 1, height_scale, width_scale], mode=mode)


@_before(9, "Upsample")
def _upsample(b: GraphBuilder, x: Value, *, op: Operation, scales: Floats, mode: str = "nearest") -> Value:
    return _resize(b, x, b.constant(scales, np.float32), op=op, mode=mode)


@_before(NEWEST + 1, "Upsample")
@_before(11, "Resize")
def _resize(b: GraphBuilder, x: Value, scales: Value, *, op: Operation, mode: str = "nearest") -> Value:
    mode = "linear" if mode == "bilinear" else mode
    return op.convert(
        "Resize", x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="by_direction"
    )


# Defaults and names that changed


@_before(6, "Cast")
def _cast(b: GraphBuilder, x: Value, *, op: Operation, to: Attribute) -> Value:
    """The type was given by its name."""
    return op.convert("Cast", x, to=tensors.element_code(to) if isinstance(to, str) else to)


@_before(4, "Concat")
def _concat(b: GraphBuilder, *parts: Value, op: Operation, axis: int = 1) -> Value:
    return op.convert("Concat", *parts, axis=axis)


@_before(3, "GRU")
def _gru(
    b: GraphBuilder, *inputs: Value | None, op: Operation, direction: str = "foward", **others: Attribute
) -> tuple[Value, ...]:
    """The schema misspells its default."""
    return op.convert("GRU", *inputs, direction=direction.replace("foward", "forward"), **others)


@_before(2, "Pad")
def _paddings(
    b: GraphBuilder, x: Value, *, op: Operation, paddings: Ints, value: float = 0, **others: Attribute
) -> Value:
    return _pad(b, x, op=op, pads=paddings, value=value, **others)


@_before(2, "LpPool", "GlobalLpPool")
def _float_order(b: GraphBuilder, x: Value, *, op: Operation, p: float = 2.0, **others: Attribute) -> Value:
    if p % 1:
        raise UnsupportedError(f"p={p} is not supported")
    return op.convert(op.type, x, p=int(p), **others)


@_before(6, "Selu")
def _selu(b: GraphBuilder, x: Value, *, op: Operation, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return op.convert("Selu", x, alpha=alpha, gamma=gamma)


@_before(19, "AveragePool")
def _average_pool(
    b: GraphBuilder,
    x: Value,
    *,
    op: Operation,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """ONNX Runtime's kernel for these versions has another divisor where the window exceeds the image."""
    if count_include_pad and not ceil_mode:
        return whole_window_average(b, x, kernel_shape, strides, dilations, pads, auto_pad)
    geometry = {"kernel_shape": kernel_shape, "dilations": dilations, "pads": pads, "strides": strides}
    return op.convert(
        op.type, x, auto_pad=auto_pad, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **geometry
    )


@_before(20, "GridSample")
def _grid_sample(b: GraphBuilder, *inputs: Value, op: Operation, mode: str = "bilinear", **others: Attribute) -> Value:
    return op.convert("GridSample", *inputs, mode=mode.removeprefix("bi"), **others)


@_before(29, "HammingWindow")
def _hamming_window(b: GraphBuilder, size: Value, *, op: Operation, **others: Attribute) -> Value:
    return op.convert("HammingWindow", size, **others | {"alpha": 25 / 46, "beta": 21 / 46})


@_before(16, "RoiAlign")
def _roi_align(b: GraphBuilder, *inputs: Value, op: Operation, **others: Attribute) -> Value:
    return op.convert("RoiAlign", *inputs, **{"coordinate_transformation_mode": "output_half_pixel"} | others)


# Meanings that changed


@_before(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
def _aligned(
    b: GraphBuilder, x: Value, y: Value, *, op: Operation, broadcast: bool = False, axis: int | None = None
) -> Value:
    """Broadcasting aligned the second operand with the first from `axis` on, not from the last axis."""
    if broadcast and axis is not None:
        y = b.reshape(y, (*y.shape, *[1] * (x.rank - y.rank - resolve_axis(axis, x.rank))))
    return op.convert(op.type, x, y)


@_before(7, "Gemm")
def _gemm(b: GraphBuilder, *inputs: Value, op: Operation, broadcast: bool = False, **others: Attribute) -> Value:
    return _gemm_of_matrices(b, *inputs, op=op, **others)


@_before(29, "Gemm")
def _gemm_of_matrices(b: GraphBuilder, x: Value, *inputs: Value, op: Operation, **others: Attribute) -> Value:
    """ONNX Runtime takes a vector as a row, as after a squeeze at batch 1."""
    return op.convert("Gemm", b.unsqueeze(x, [0]) if x.rank == 1 else x, *inputs, **others)


@_before(7, "PRelu")
def _prelu(b: GraphBuilder, x: Value, slope: Value, *, op: Operation) -> Value:
    """A slope with one axis had a value for each channel."""
    return op.convert("PRelu", x, lowering.per_channel(b, slope, x) if slope.rank == 1 < x.rank else slope)


@_before(6, "Tile")
def _tile(b: GraphBuilder, x: Value, count: Value, axis: Value | None, *, op: Operation) -> Value:
    """One axis was repeated. Exporters also wrote the later form, with a count for each axis."""
    if axis is None:
        return op.convert("Tile", x, count)
    [times], [along] = (b.dims(b.cast(value, np.int64)) for value in (count, axis))
    return b.tile(x, [select(equal(along % x.rank, position), times, 1) for position in range(x.rank)])


@_before(9, "BatchNormalization")
def _batch_norm(
    b: GraphBuilder, x: Value, *weights: Value, op: Operation, spatial: bool = True, **others: Attribute
) -> Value | tuple[Value, ...]:
    """Without `spatial`, each position in a sample had statistics of its own."""
    if spatial or all(weight.rank == 1 and weight.shape[0] == x.shape[1] for weight in weights):
        return op.convert("BatchNormalization", x, *weights, **others)
    rows = b.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    [y] = op.convert("BatchNormalization", rows, *(formulas.flat(b, weight) for weight in weights), **others)
    return b.reshape(y, x.shape)


@_before(9, "MeanVarianceNormalization")
def _mean_variance_norm(
    b: GraphBuilder, x: Value, *, op: Operation, across_channels: bool = False, normalize_variance: bool = True
) -> Value:
    axes = [axis for axis in range(x.rank) if across_channels or axis != 1]
    if normalize_variance:
        return op.convert("MeanVarianceNormalization", x, axes=axes)
    return b.sub(x, b.reduce("mean", x, axes, keep_dims=True))


@_before(13, "Softmax", "LogSoftmax", "Hardmax")
def _over_trailing_axes(b: GraphBuilder, x: Value, *, op: Operation, axis: int = 1) -> Value:
    """These flattened all the axes from `axis` on into one."""
    axis = resolve_axis(axis, x.rank)
    rows = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return b.reshape(op.convert(op.type, rows, axis=-1), x.shape)


@_before(21, "GroupNormalization")
def _group_norm(b: GraphBuilder, x: Value, scale: Value, bias: Value, *, op: Operation, **others: Attribute) -> Value:
    """The scale and bias had a value for each group, not for each channel."""
    weights = (formulas.repeat(b, weight, 0, x.shape[1] // weight.shape[0]) for weight in (scale, bias))
    return op.convert("GroupNormalization", x, *weights, **others)


@_before(9, "Scan")
def _batched_scan(
    b: GraphBuilder,
    lengths: Value | None,
    *inputs: Value,
    op: Operation,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> tuple[Value, ...]:
    """Every input and output had a batch axis in front. An outer scan over the batch runs one scan for each sample."""
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported")

    def one_sample(sample: Sequence[Item]) -> list[Item]:
        settings = {"body": body, "num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return list(op.convert("Scan", *sample, **settings))

    outer = Subgraph(one_sample, body.output_count)
    return op.convert("Scan", *inputs, body=outer, num_scan_inputs=len(inputs))
