"""Paddle-Lite's sparse 1x1 convolution, whose filter is made dense again."""

import math
from collections.abc import Iterator

import numpy as np

from lite_core import ModelError, UnsupportedError, limits
from lite_core.graph import GraphBuilder, Value, lowering
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_STORED = ("NonZeroWeights", "OcNonZeros", "Diffs")


@converts("sparse_conv2d")
def sparse_conv(b: GraphBuilder, op: Operation) -> Value:
    x = op.input("Input")
    if "flag_semi" not in op.operator.attributes:
        raise UnsupportedError("the sparse weights of Paddle-Lite 2.10 are not supported")
    weight = b.constant(_dense(op, x)[:, :, None, None])
    if weight.dtype == np.int8:
        step = b.constant(np.reshape(op.numbers("Filter0_scale"), (-1, 1, 1, 1)), np.float32)
        weight = lowering.dequantise(b, weight, step, b.constant(0, np.int8))
    return lowering.conv(b, x, weight, op.optional("Bias"))


def _dense(op: Operation, x: Value) -> np.ndarray:
    channels = x.shape[1]
    if not (isinstance(channels, int) and all(op.input(slot).is_constant for slot in _STORED)):
        raise UnsupportedError("its weights and its number of channels must be known at load")
    values = op.input("NonZeroWeights").constant
    rows = op.input("OcNonZeros").constant.size
    limits.check_elements(rows * channels, (rows, channels))
    runs = list(_runs(op, values))
    unit = _bytes_per_channel(x, channels, values.itemsize, [offsets for _, _, offsets in runs])
    dense = np.zeros((rows, channels), values.dtype)
    for row, weights, offsets in runs:
        columns = op.integer("first_ic") + offsets // unit
        if (offsets % unit).any() or columns[0] < 0 or columns[-1] >= channels or (np.diff(columns) <= 0).any():
            raise ModelError(f"its sparse weights do not fit {channels} channels")
        dense[row : row + weights.shape[1], columns] = weights.T
    return dense


def _runs(op: Operation, values: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each row or pair of rows: its number, its weights, and their inputs' offsets in bytes from the first one.

    `OcNonZeros` has where each run ends. `Diffs` has the step to the next input, and at a run's end that one's offset.
    """
    ends, steps = op.input("OcNonZeros").constant.tolist(), op.input("Diffs").constant.astype(np.int64)
    paired = len(ends) // 2 * 2 if op.flag("flag_semi") else 0
    alignment = 1 if op.flag("flag_semi") or values.dtype == np.int8 else 4
    before = taken = 0
    for row, end in zip((*range(0, paired, 2), *range(paired, len(ends))), ends):
        start, height = -(-before // alignment) * alignment, 2 if row < paired else 1
        if not start <= end <= len(steps):
            raise ModelError("its sparse weights are damaged")
        taken += start - before
        if count := end - start:
            offsets = np.cumsum([steps[before - 1] if before else 0, *steps[start : end - 1]])
            yield row, values[taken : taken + count * height].reshape(count, height), offsets
        before, taken = end, taken + count * height


def _bytes_per_channel(x: Value, channels: int, itemsize: int, runs: list[np.ndarray]) -> int:
    """The converter multiplied the sizes that the original declared for the image, with -1 for an open one."""
    offsets = np.concatenate([[0], *runs])
    if not (divisor := int(np.gcd.reduce(offsets))):
        return 1
    # The channels of a run ascend, which gives the sign. If they span half of all, no smaller unit can fit.
    signs = [int(np.sign(run[1] - run[0])) or 1 for run in runs if len(run) > 1]
    if signs and (divisor == itemsize or 2 * int(np.ptp(offsets)) // divisor >= channels):
        return signs[0] * divisor
    unit = itemsize * math.prod(size if isinstance(size, int) else -1 for size in x.shape[2:])
    if not unit or divisor % unit:
        raise UnsupportedError("its sparse weights were made for an image of another size")
    return unit
