"""Sequences within a model, of lengths that are known at load or not. ONNX Runtime is the judge."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved
from tests.onnx.nodes import floats

NUMBERS = {"last": -1, "zero": 0, "one": 1, "two": 2, "three": 3, "yes": True, "columns": [2]}


def written(folder, inputs, body, **weights):
    return saved(parsed(f"({inputs}) => (float y) {{ {body} }}", **NUMBERS, **weights), folder)


@pytest.mark.parametrize("rows", ["t", 7, 300])
@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=1, new_axis=1>(s)",
        "s = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(s, i)",
        "k = Sign(i) j = Abs(k) s = SplitToSequence<keepdims=0>(x, j) y = SequenceAt(s, i)",
        "s = SplitToSequence(x) y = SequenceAt(s, i)",
        "s = SplitToSequence(x, three) y = SequenceAt(s, last)",
        "k = Abs(i) s = SplitToSequence(x, k) y = SequenceAt(s, last)",
        "s = SplitToSequence(x) e = SequenceErase(s, i) f = SequenceErase(e) y = ConcatFromSequence<axis=0>(f)",
        "s = SplitToSequence(x) e = SequenceInsert(s, x, i) y = ConcatFromSequence<axis=0>(e)",
        """s = SplitToSequence(x, two)
        sums, products = SequenceMap(s, x, s) <body = b (float[] u, float[] v, float[] w) => (float[] p, float[] q) {
            p = Add(u, w)
            top = ReduceMax(v)
            q = Mul(u, top)
        }>
        a = ConcatFromSequence<axis=0>(sums) b = ConcatFromSequence<axis=0>(products) y = Sub(a, b)""",
    ],
    ids=[
        "unbind",
        "PyTorch's unbind",
        "unbind by data",
        "at",
        "a short end",
        "a width from data",
        "erase",
        "insert",
        "map",
    ],
)
def test_splitting_an_axis(tmp_path, rng, body, rows):
    sizes = (3, 8) if rows == "t" else (rows, rows)
    calls = ([floats(rng, size, 2), np.array(i)] for size, i in zip(sizes, (1, -2)))
    check(written(tmp_path, f"float[{rows},2] x, int64 i", body), *calls, target="host" if rows == 300 else "cpu")


def test_repeating_rows_by_counts_as_torchscript_writes_it(tmp_path, rng, target):
    body = """length = Shape(counts)
        ones = ConstantOfShape<value = int64[1] {1}>(length)
        rows = SplitToSequence(x, ones)
        times = SplitToSequence(counts, ones)
        steps = SequenceLength(rows)
        none = SequenceEmpty()
        parts = Loop(steps, yes, none) <body = b (int64 i, bool c, seq(float[]) old) => (bool d, seq(float[]) new) {
            d = Identity(c)
            row = SequenceAt(rows, i)
            k = SequenceAt(times, i)
            shape = Concat<axis=0>(k, columns)
            part = Expand(row, shape)
            new = SequenceInsert(old, part)
        }>
        y = ConcatFromSequence<axis=0>(parts)"""
    calls = ([floats(rng, len(counts), 2), np.array(counts)] for counts in ([1, 3, 2], [4]))
    check(written(tmp_path, "float[t,2] x, int64[t] counts", body), *calls, target=target, strict=True)


def test_mapping_parts_whose_sizes_depend_on_data(tmp_path, rng, target):
    body = """s = SplitToSequence<axis=-1>(x, sizes)
        m = SequenceMap(s) <body = b (float[] part) => (float[] total) { total = ReduceSum(part) }>
        y = ConcatFromSequence<axis=1>(m)"""
    calls = ([floats(rng, 2, sum(sizes)), np.array(sizes)] for sizes in ([1, 0, 3], [2]))
    predictor = check(written(tmp_path, "float[2,t] x, int64[k] sizes", body), *calls, target=target, strict=True)
    for sizes in ([1, 1], [4, -1]):
        with pytest.raises(lite.InputError, match="do not fill an axis of 3"):
            predictor.run(floats(rng, 2, 3), np.array(sizes))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("e = SequenceErase(s, three)", "an array of 3 has no position 3"),
        (
            "r = SplitToSequence<axis=1>(x) e = SequenceMap(s, r) <body = b (float[] u, float[] v) => (float[] w) "
            "{ w = Neg(u) }>",
            "its sequences differ in length",
        ),
    ],
)
def test_a_mistake_with_a_sequence_is_named(tmp_path, rng, body, message):
    path = written(tmp_path, "float[t,2] x", f"s = SplitToSequence(x) {body} y = SequenceAt(e, zero)")
    with pytest.raises(lite.InputError, match=message):
        lite.load(path).run(floats(rng, 3, 2))
