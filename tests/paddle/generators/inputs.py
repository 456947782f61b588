"""The inputs of the operator cases. A case takes one by naming it as an argument."""

import zlib

import numpy as np

# The open axes, in the first and the second call of each case.
SIZES = (
    {"n": 2, "d": 5, "h": 7, "w": 9, "t": 5, "words": (3, 1, 4), "others": (2, 3, 5), "rois": (3, 2)},
    {"n": 1, "d": 4, "h": 8, "w": 6, "t": 7, "words": (2, 6), "others": (4, 3), "rois": (4,)},
)


def normal(rng, shape):
    # Few distinct values, so that the archive stays small; none twice, so that sorting has one answer.
    count = int(np.prod(shape))
    values = (rng.permutation(count) - count / 2 + 0.25) * 2.0 ** -np.ceil(np.log2(count / 6))
    return values.reshape(shape).astype("float32")


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape).astype("float16").astype("float32")


def integers(low, high, dtype="int64"):
    return lambda rng, shape: rng.randint(low, high, shape).astype(dtype)


def constant(*values, dtype="int64"):
    """The first value in the first call, and the second in the second."""
    return lambda rng, shape: np.array(values[rng.call], dtype)


def corners(extent):
    def make(rng, shape):
        low = uniform(0, 0.6 * extent)(rng, (*shape[:-1], 2))
        return np.concatenate([low, low + uniform(0.1 * extent, 0.45 * extent)(rng, low.shape)], axis=-1)

    return make


def with_specials(rng, shape):
    values = normal(rng, shape)
    values.flat[:8] = [np.nan, np.inf, -np.inf, 0, 0.5, 2.5, -1.5, -0.5]
    return values


def probabilities(rng, shape):
    return (normal(rng, shape).argsort(axis=None).reshape(shape) / np.prod(shape)).astype("float32")


# name: (shape, maker). An axis named "words", "others" or "rois" holds sequences.
INPUTS = {
    "x": (("n", 4, "t"), normal),
    "y": (("n", 4, "t"), normal),
    "positive": (("n", 4, "t"), uniform(0.1, 3)),
    "unit": (("n", 4, "t"), uniform(-0.9, 0.9)),
    "special": (("n", 4, "t"), with_specials),
    "matrix": (("t", 6), normal),
    "square": (("n", 4, 4), normal),
    "vector": (("t",), normal),
    "steps": (("t", "n", 6), normal),
    "image": (("n", 4, "h", "w"), normal),
    "pixels": (("n", "h", "w", 4), normal),
    "tile": (("n", 4, 6, 6), normal),
    "volume": (("n", 2, "d", "h", "w"), normal),
    "voxels": (("n", "d", "h", "w", 2), normal),
    "grid": (("n", 3, 4, 2), uniform(-1.4, 1.4)),
    "k": (("n", 4, "t"), integers(-9, 10)),
    "j": (("n", 4, "t"), integers(1, 4)),
    "small": (("n", 4, "t"), integers(-9, 10, "int32")),
    "ids": (("t",), integers(0, 4)),
    "tokens": (("n", "t"), integers(0, 4)),
    "lengths": (("n",), constant([5, 2], [4])),
    "index": ((1,), constant([1], [3])),
    "size": ((2,), constant([5, 11], [9, 4], dtype="int32")),
    "factor": ((1,), constant([1.5], [0.5], dtype="float32")),
    "boxes": (("n", 20, 4), corners(30)),
    "unit_boxes": (("n", 20, 4), corners(1)),
    "scores": (("n", 3, 20), probabilities),
    "image_size": (("n", 2), constant([[40, 50], [30, 36]], [[44, 28]], dtype="int32")),
    "image_info": (("n", 3), constant([[40, 50, 2], [30, 36, 1]], [[44, 28, 1.5]], dtype="float32")),
    "rois": (("rois", 4), corners(16)),
    "roi_counts": (("n",), constant([3, 2], [4], dtype="int32")),
    "words": (("words", 6), normal),
    "others": (("others", 6), normal),
    "word_ids": (("words", 1), integers(0, 4)),
}


class _Random(np.random.RandomState):
    def __init__(self, name, call):
        super().__init__(zlib.crc32(name.encode()) + call)
        self.call = call


def declared_shape(name):
    return [-1 if isinstance(axis, str) else axis for axis in INPUTS[name][0]]


def draw(name, call):
    """An input's array and LoD for call 0 or 1."""
    axes, make = INPUTS[name]
    sizes = [SIZES[call].get(axis, axis) for axis in axes]
    lod = [np.cumsum((0, *sizes[0])).tolist()] if isinstance(sizes[0], tuple) else []
    return make(_Random(name, call), tuple(int(np.sum(size)) for size in sizes)), lod
