"""Ops on sequences: rows laid end to end, with int64 offsets that say where each sequence starts."""

from collections.abc import Iterable, Iterator

import attrs
import numpy as np

from lite_core import InputError, Param, TensorType
from lite_core.ops import ConvParam
from lite_core.sizes import Dim, data_dependent, require, require_equal


def checked_lengths(offsets: np.ndarray, rows: Dim) -> np.ndarray:
    lengths = np.diff(offsets)
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != rows or (lengths < 0).any():
        raise InputError(f"the LoD {offsets.tolist()} does not divide {rows} rows into sequences")
    return lengths


@attrs.frozen(eq=False, repr=False)
class SequenceOfRowParam(Param):
    """For each of `rows` rows, the index of its sequence. Like shape arithmetic, `strict` lets it run on `host`."""

    ops = ("sequence_of_row",)
    is_control = True

    rows: Dim

    def infer(self, offsets: TensorType) -> TensorType:
        return TensorType(np.int64, [self.rows])

    def reference(self, offsets: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(offsets) - 1), checked_lengths(offsets, self.rows))


def offsets_of(lengths: Iterable[int]) -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=np.int64)


def pieces(x: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    """The rows of each sequence."""
    return [x[start : start + length] for start, length in zip(offsets, checked_lengths(offsets, len(x)))]


@attrs.frozen(eq=False, repr=False)
class CheckedOffsetsParam(Param):
    """The offsets after a reshape to `rows` rows of `new_width`. Fails unless they cover exactly those rows."""

    ops = ("checked_offsets",)
    is_control = True

    rows: Dim
    old_width: Dim = 1
    new_width: int = 1

    def infer(self, offsets: TensorType) -> TensorType:
        return offsets

    def reference(self, offsets: np.ndarray) -> np.ndarray:
        scaled, left_over = np.divmod(offsets * self.old_width, self.new_width)
        if left_over.any():
            raise InputError(f"the sequences of LoD {offsets.tolist()} do not all fill whole rows of {self.new_width}")
        checked_lengths(scaled, self.rows)
        return scaled


def _require_as_many(first: TensorType, second: TensorType) -> None:
    counts = first.shape[0] - 1, second.shape[0] - 1
    require_equal(*counts, "its inputs hold {} and {} sequences", *counts)


def _column(parts: list[np.ndarray], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The elements of each part as one sequence of a column, and the offsets."""
    return np.concatenate([np.zeros(0, dtype), *map(np.ravel, parts)])[:, None], offsets_of(p.size for p in parts)


def _matrices(x: np.ndarray, channels: int, rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
    """Each sample's [channels, height, width], from a flat tensor and the offsets of the heights and the widths."""
    heights, widths = np.diff(rows), np.diff(columns)
    parts = pieces(x, offsets_of(channels * heights * widths))
    return (part.reshape(channels, height, width) for part, height, width in zip(parts, heights, widths))


@attrs.frozen(eq=False, repr=False)
class MatchMatrixParam(Param):
    """For each pair of sequences, the products of left[rows, channels, E] and right[columns, E], channel by channel."""

    ops = ("match_matrix_tensor",)

    def infer(
        self, left: TensorType, right: TensorType, rows: TensorType, columns: TensorType
    ) -> tuple[TensorType, ...]:
        _require_as_many(rows, columns)
        return left.with_shape([data_dependent("matches"), 1]), rows

    def reference(
        self, left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        pairs = zip(pieces(left, rows), pieces(right, columns))
        return _column([first.swapaxes(0, 1) @ second.T for first, second in pairs], left.dtype)


@attrs.frozen(eq=False, repr=False)
class VariableConvParam(Param):
    """A convolution, padded to keep the size, over images of different sizes that lie end to end in a flat tensor."""

    ops = ("var_conv_2d",)

    strides: tuple[int, int]

    def infer(self, x: TensorType, weight: TensorType, rows: TensorType, columns: TensorType) -> tuple[TensorType, ...]:
        _require_as_many(rows, columns)
        require(min(self.strides) > 0, "strides {} must be positive", self.strides)
        return x.with_shape([data_dependent("pixels"), 1]), rows

    def reference(
        self, x: np.ndarray, weight: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        window = np.array(weight.shape[2:])
        conv = ConvParam(strides=self.strides, pads_before=window // 2, pads_after=(window - 1) // 2)
        images = _matrices(x, weight.shape[1], rows, columns)
        return _column([conv.reference(image[None], weight) if image.size else image for image in images], x.dtype)


@attrs.frozen(eq=False, repr=False)
class TopKAverageParam(Param):
    """For images laid out as for `VariableConvParam`: the sum of each row's k largest values, divided by k."""

    ops = ("sequence_topk_avg_pooling",)

    channels: int
    counts: tuple[int, ...]
    rows: Dim

    def infer(self, x: TensorType, rows: TensorType, columns: TensorType) -> TensorType:
        _require_as_many(rows, columns)
        require(min(self.counts, default=0) > 0, "topks {} must be positive", self.counts)
        return x.with_shape([self.rows, self.channels * len(self.counts)])

    def reference(self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        result = np.empty((rows[-1], self.channels, len(self.counts)), x.dtype)
        for image, part in zip(_matrices(x, self.channels, rows, columns), pieces(result, rows)):
            falling = -np.sort(-image.swapaxes(0, 1))
            part[...] = np.stack([falling[..., :k].sum(-1) / k for k in self.counts], -1)
        return result.reshape(len(result), self.channels * len(self.counts))
