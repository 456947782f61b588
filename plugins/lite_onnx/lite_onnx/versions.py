"""Every difference between opset versions. The converters know only each operator's newest form.

An old form is a converter like any other, which restates its node in the newest form.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from lite_core import ModelError, UnsupportedError
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.toolkit import formulas
from lite_onnx.operation import Converter, Floats, Ints, Item, Operation, Subgraph

OLDEST, NEWEST = 7, 29

_OLD_FORMS: dict[str, list[tuple[int, Converter]]] = {}


def converter_at(name: str, version: int | None, newest: Converter | None) -> Converter | None:
    if version is None:
        raise ModelError("the model names no version of the default opset")
    if not OLDEST <= version <= NEWEST:
        raise UnsupportedError(f"opset {version} is not supported, only {OLDEST} to {NEWEST}")
    return next((form for until, form in _OLD_FORMS.get(name, ()) if version < until), newest)


def _before(version: int, *names: str) -> Callable[[Converter], Converter]:
    def register(form: Converter) -> Converter:
        for name in names:
            _OLD_FORMS[name] = sorted([*_OLD_FORMS.get(name, ()), (version, form)], key=lambda entry: entry[0])
        return form

    return register


def _tensor(b: GraphBuilder, value: Any, dtype: Any = np.int64) -> Value | None:
    return None if value is None else b.constant(value, dtype)


# Attributes that became inputs


@_before(13, "ReduceSum", "Squeeze", "Unsqueeze")
@_before(18, *(f"Reduce{kind}" for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()))  # noqa: SIM905
def _axes(b: GraphBuilder, x: Value, *, op: Operation, axes: Ints = (), **others: Any) -> Any:
    return op.convert(op.type, x, _tensor(b, axes or None), **others)


@_before(11, "Clip")
def _clip(b: GraphBuilder, x: Value, *, op: Operation, min: float | None = None, max: float | None = None) -> Any:
    return op.convert("Clip", x, _tensor(b, min, x.dtype), _tensor(b, max, x.dtype))


@_before(12, "Dropout")
def _dropout(b: GraphBuilder, x: Value, *, op: Operation, ratio: float = 0.5) -> Any:
    return op.convert("Dropout", x)


@_before(20, "DFT")
def _dft(b: GraphBuilder, x: Value, length: Value | None, *, op: Operation, axis: int = 1, **others: Any) -> Any:
    return op.convert("DFT", x, length, _tensor(b, axis), **others)


@_before(11, "Pad")
def _pad(b: GraphBuilder, x: Value, *, op: Operation, pads: Ints, value: float = 0, **others: Any) -> Any:
    return op.convert("Pad", x, _tensor(b, pads), _tensor(b, value, x.dtype), **others)


@_before(10, "Slice")
def _slice(b: GraphBuilder, x: Value, *, op: Operation, starts: Ints, ends: Ints, axes: Ints | None = None) -> Any:
    return op.convert("Slice", x, _tensor(b, starts), _tensor(b, ends), _tensor(b, axes))


@_before(13, "Split")
def _split(b: GraphBuilder, x: Value, *, op: Operation, split: Ints = (), **others: Any) -> Any:
    return op.convert("Split", x, _tensor(b, split or None), **others)


@_before(10, "TopK")
def _top_k(b: GraphBuilder, x: Value, *, op: Operation, k: int, **others: Any) -> Any:
    return op.convert("TopK", x, _tensor(b, [k]), **others)


# Operators that were renamed


@_before(NEWEST + 1, "Scatter")
def _scatter(b: GraphBuilder, x: Value, index: Value, updates: Value, *, op: Operation, axis: int = 0) -> Any:
    return op.convert("ScatterElements", x, index, updates, axis=axis)


@_before(9, "Upsample")
def _upsample(b: GraphBuilder, x: Value, *, op: Operation, scales: Floats, mode: str = "nearest") -> Any:
    return _resize(b, x, b.constant(scales, np.float32), op=op, mode=mode)


@_before(NEWEST + 1, "Upsample")
@_before(11, "Resize")
def _resize(b: GraphBuilder, x: Value, scales: Value, *, op: Operation, mode: str = "nearest") -> Any:
    mode = "linear" if mode == "bilinear" else mode
    return op.convert(
        "Resize", x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="by_direction"
    )


# Defaults and names that changed


@_before(20, "GridSample")
def _grid_sample(b: GraphBuilder, *inputs: Value, op: Operation, mode: str = "bilinear", **others: Any) -> Any:
    return op.convert("GridSample", *inputs, mode=mode.removeprefix("bi"), **others)


@_before(29, "HammingWindow")
def _hamming_window(b: GraphBuilder, size: Value, *, op: Operation, **others: Any) -> Any:
    return op.convert("HammingWindow", size, **others | {"alpha": 25 / 46, "beta": 21 / 46})


@_before(16, "RoiAlign")
def _roi_align(b: GraphBuilder, *inputs: Value, op: Operation, **others: Any) -> Any:
    return op.convert("RoiAlign", *inputs, **{"coordinate_transformation_mode": "output_half_pixel"} | others)


@_before(9, "BatchNormalization")
def _spatial_batch_norm(b: GraphBuilder, *inputs: Value, op: Operation, spatial: Literal[1] = 1, **others: Any) -> Any:
    return op.convert("BatchNormalization", *inputs, **others)


# Meanings that changed


@_before(13, "Softmax", "LogSoftmax", "Hardmax")
def _over_trailing_axes(b: GraphBuilder, x: Value, *, op: Operation, axis: int = 1) -> Any:
    """These took all the axes from `axis` on as one."""
    axis = resolve_axis(axis, x.rank)
    rows = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return b.reshape(op.convert(op.type, rows, axis=-1), x.shape)


@_before(21, "GroupNormalization")
def _group_norm(b: GraphBuilder, x: Value, scale: Value, bias: Value, *, op: Operation, **others: Any) -> Any:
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
) -> Any:
    """Every input and output had a batch axis in front: a scan over that, of scans."""
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported")

    def one_sample(sample: Any) -> list[Item]:
        settings = {"body": body, "num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return list(op.convert("Scan", *sample, **settings))

    outer = Subgraph(one_sample, body.output_count)
    return op.convert("Scan", *inputs, body=outer, num_scan_inputs=len(inputs))
