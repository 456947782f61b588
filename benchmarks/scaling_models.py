"""Families of models whose size is one number, for `benchmarks.scaling`.

Their tensors are tiny, so the time goes to the engine's bookkeeping and not to arithmetic.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.onnx.graphs import parsed, saved
from tests.paddle.programs import operator, protobuf_program

Inputs = list[np.ndarray]


class Family(NamedTuple):
    write: Callable[[int, Path], Path]
    """Saves the model of this many units in a folder."""
    inputs: Callable[[int, int], Inputs]
    """The inputs for this many units. Each value of the second number gives other shapes."""
    units: int
    """The smaller of the two sizes that are compared."""


def _weights(*shape: int) -> np.ndarray:
    """They mostly rotate the channels, so that values do not fade to denormals along a chain."""
    weights = np.random.default_rng(0).uniform(0, 0.01 / np.prod(shape[1:]), shape).astype(np.float32)
    centre = (..., *((size - 1) // 2 for size in shape[2:]))
    weights[centre] += np.roll(np.eye(*shape[:2]), 1, axis=0)
    return weights


_CONSTANTS = {
    "w": _weights(8, 8),
    "bias": np.linspace(0.5, 1, 8, dtype=np.float32),
    "k1": _weights(8, 8, 1, 1),
    "k2": _weights(8, 8, 2, 2),
    "k3": _weights(8, 8, 3, 3),
    **{f"dense{count}": _weights(8, 8 * count, 1, 1) for count in range(2, 6)},
    "twice": np.float32([1, 1, 2, 2]),
    "more": np.float32([1, 1, 1.5, 1.5]),
    "less": np.float32([1, 1, 0.67, 0.67]),
    "thrice": np.int64([1, 1, 3, 3]),
    "halved": np.int64([1, 1, 2, 2]),
    "margin": np.int64([0, 0, 2, 2]),
    "top": np.int64([0]),
    "height": np.int64([2]),
    "flat": np.int64([-1]),
    "heads": np.int64([0, 0, 2, 4]),
    "joined": np.int64([0, 0, 8]),
    "half": np.float32(0.5),
    "eight": np.int64([8]),
    "first": np.int64(0),
}
_ROWS, _IMAGE, _TOKENS = "float[n,8]", "float[n,8,h,w]", "float[n,t,8]"
_PADDED = "Conv<pads=[1,1,1,1]>"


def _ones(kind: str) -> Callable[[int, int], Inputs]:
    shapes = {_ROWS: lambda k: (2 + k, 8), _IMAGE: lambda k: (1, 8, 8 + k, 9 + k), _TOKENS: lambda k: (1, 4 + k, 8)}
    return lambda units, k: [np.ones(shapes[kind](k), np.float32)]


def _onnx(kind: str, unit: str, units: int, ending: str = "last") -> Family:
    """`unit` goes from `$x` to `$y`, and may read the model's `input`. Each `$` and `#` gets the unit's number.

    The model gives the "last" unit's result, "all" of them, or their "concat".
    """

    def write(count: int, folder: Path) -> Path:
        results = [f"u{i}_y" for i in range(count)]
        sources = enumerate(["input", *results[:-1]])
        body = [unit.replace("$x", x).replace("$", "u#_").replace("#", str(i)) for i, x in sources]
        if ending == "concat":
            body.append(f"output = Concat<axis=0>({', '.join(results)})")
        outputs = {"last": results[-1:], "all": results, "concat": ["output"]}[ending]
        graph = f"({kind} input) => (float {', float '.join(outputs)}) {{ {' '.join(body)} }}"
        return saved(parsed(graph, **_CONSTANTS), folder)

    return Family(write, _ones(kind), units)


_TRANSFORMER = """
    $n = LayerNormalization($x, bias, bias)
    $q0 = MatMul($n, w)  $q1 = Reshape($q0, heads)  $q = Transpose<perm=[0,2,1,3]>($q1)
    $k0 = MatMul($x, w)  $k1 = Reshape($k0, heads)  $k = Transpose<perm=[0,2,3,1]>($k1)
    $v0 = Add($q0, bias)  $v1 = Reshape($v0, heads)  $v = Transpose<perm=[0,2,1,3]>($v1)
    $s0 = MatMul($q, $k)  $s1 = Mul($s0, half)  $s = Softmax<axis=-1>($s1)
    $a0 = MatMul($s, $v)  $a1 = Transpose<perm=[0,2,1,3]>($a0)  $a = Reshape($a1, joined)  $r = Add($a, $x)
    $m = LayerNormalization($r, bias, bias)  $f0 = MatMul($m, w)  $f1 = Gelu($f0)
    $f = MatMul($f1, w)  $y = Add($f, $r)"""
_DENSE_BLOCK = f"""
    $a = {_PADDED}($x, k3)  $c2 = Concat<axis=1>($x, $a)  $r2 = Relu($c2)
    $b = Conv($r2, dense2)  $c3 = Concat<axis=1>($x, $a, $b)  $r3 = Relu($c3)
    $c = Conv($r3, dense3)  $c4 = Concat<axis=1>($x, $a, $b, $c)  $r4 = Relu($c4)
    $d = Conv($r4, dense4)  $c5 = Concat<axis=1>($x, $a, $b, $c, $d)  $y = Conv($c5, dense5)"""
_HEAD = "$b = Constant<value_float=#.5>()  $a = Add(input, $b)  "
_COMPUTED_RESIZE = """
    $c = Conv<pads=[1,1,1,1], strides=[2,2]>($x, k3)
    $s = Shape($c)  $t = Mul($s, thrice)  $u = Div($t, halved)  $v = Add($u, margin)  $y = Resize($c, , , $v)"""
_HOST_RESIZE = """
    $c = Conv($x, k1)  $r = Resize<mode="linear", antialias=1>($c, , more)  $y = Resize($r, , less)"""
_CROP = """
    $n = Constant<value_ints=[1#]>()  $s = Slice(input, top, $n, height)  $t = Tanh($s)  $y = Reshape($t, flat)"""
_BRANCH = """
    $s = ReduceSum<keepdims=0>($x)  $c = Greater($s, half)
    $y = If($c) <then_branch = yes() => (float[] $t) { $t = Tanh($x) },
                 else_branch = no() => (float[] $n) { $n = Neg($x) }>"""
_SELECTED_ROWS = """
    $t = Abs($x)  $c = Gather<axis=1>($t, first)  $m = GreaterOrEqual($c, $c)  $y = Compress<axis=0>($t, $m)"""


def _loop(outputs: str) -> Family:
    body = "step(int64 i, bool c, float[n,8] s) => (bool d, float[n,8] t, float[n,8] u)"
    graph = f"""(int64 steps, float[n,8] x) => (float {outputs}) {{
        last, all = Loop(steps, , x) <body = {body} {{
            d = Identity(c)  m = MatMul(s, w)  t = Tanh(m)  u = Neg(t) }}> }}"""
    return Family(
        lambda units, folder: saved(parsed(graph, **_CONSTANTS), folder),
        lambda units, k: [np.array(units), *_ones(_ROWS)(units, k)],
        500,
    )


def _array_loop(edit: str) -> Family:
    """A loop whose `edit` makes the sequence q from p, which starts with a slot for each step."""
    body = "step(int64 i, bool c, seq(float[1,8]) p) => (bool d, seq(float[1,8]) q)"
    graph = f"""(int64 steps, float[n,8] x) => (float y) {{
        rows = SplitToSequence(x)
        last = Loop(steps, , rows) <body = {body} {{
            d = Identity(c)  r = SequenceAt(p, i)  t = Tanh(r)  {edit} }}>
        y = ConcatFromSequence<axis=0>(last) }}"""
    return Family(
        lambda units, folder: saved(parsed(graph), folder),
        lambda units, k: [np.array(units), np.ones((units + k, 8), np.float32)],
        500,
    )


def _paddle(kind: str, unit: Callable[[str, str], list[dict[str, object]]], units: int, concat: bool = False) -> Family:
    """`unit` gives the operators from one variable to another."""

    def write(count: int, folder: Path) -> Path:
        names = ["x", *(f"v{i}" for i in range(count))]
        operators = [op for x, y in itertools.pairwise(names) for op in unit(x, y)]
        last = operator("concat", {"X": names[-1]}, {"Out": "y"}, axis=0)
        if concat:
            last["inputs"][0]["variables"] = [name.encode() for name in names]
        shape = (-1, 8) if kind == _ROWS else (-1, 8, -1, -1)
        (folder / "model.pdmodel").write_bytes(protobuf_program(*operators, last, shape=shape))
        return folder / "model.pdmodel"

    return Family(write, _ones(kind), units)


def _paddle_residual(x: str, y: str) -> list[dict[str, object]]:
    return [
        operator("softmax", {"X": x}, {"Out": f"{y}s"}, axis=-1),
        operator("scale", {"X": f"{y}s"}, {"Out": f"{y}t"}, scale=0.5, bias=0.25, bias_after_scale=True),
        operator("elementwise_add", {"X": f"{y}t", "Y": x}, {"Out": y}, axis=-1),
    ]


def _paddle_pool_and_resize(x: str, y: str) -> list[dict[str, object]]:
    window = {"pooling_type": "max", "ksize": [3, 3], "strides": [2, 2], "paddings": [1, 1]}
    return [
        operator("pool2d", {"X": x}, {"Out": f"{y}p"}, **window),
        operator("nearest_interp", {"X": f"{y}p"}, {"Out": y}, scale=2.0, align_corners=False),
    ]


FAMILIES = {
    "unrolled-rnn": _onnx(_ROWS, "$m = MatMul($x, w)  $y = Tanh($m)", 200, "concat"),
    "heads": _onnx(_ROWS, _HEAD + "$y = MatMul($a, w)", 200, "concat"),
    "outputs": _onnx(_ROWS, "$m = MatMul($x, w)  $y = Tanh($m)", 200, "all"),
    "elementwise": _onnx(_ROWS, "$a = Mul($x, bias)  $b = Add($a, input)  $y = Tanh($b)", 200),
    "convolutions": _onnx(_IMAGE, f"$c = {_PADDED}($x, k3)  $y = Relu($c)", 200),
    "strided-convolutions": _onnx(_IMAGE, "$y = Conv<pads=[3,3,3,3], strides=[2,2]>($x, k3)", 200),
    "down-and-up": _onnx(
        _IMAGE, "$c = Conv<pads=[1,1,1,1], strides=[2,2]>($x, k3)  $y = ConvTranspose<strides=[2,2]>($c, k2)", 100
    ),
    "pools": _onnx(_IMAGE, "$y = MaxPool<kernel_shape=[3,3], pads=[2,2,2,2], strides=[2,2], ceil_mode=1>($x)", 200),
    "resizes": _onnx(_IMAGE, '$r = Resize<mode="linear">($x, , more)  $y = Resize($r, , less)', 100),
    "resizes-on-the-host": _onnx(_IMAGE, _HOST_RESIZE, 50),
    "convolutions-and-resizes": _onnx(
        _IMAGE, "$c = Conv<pads=[1,1,1,1], strides=[2,2]>($x, k3)  $y = Resize($c, , twice)", 100
    ),
    "computed-resizes": _onnx(_IMAGE, _COMPUTED_RESIZE, 50),
    "crops": _onnx(_IMAGE, _CROP, 100, "concat"),
    "residual": _onnx(_IMAGE, f"$a = {_PADDED}($x, k3)  $b = Tanh($a)  $c = Conv($b, k1)  $y = Add($c, $x)", 100),
    "dense": _onnx(_IMAGE, _DENSE_BLOCK, 30),
    "transformer": _onnx(_TOKENS, _TRANSFORMER, 20),
    "reshapes": _onnx(_TOKENS, "$a = Reshape($x, heads)  $y = Reshape($a, joined)", 1000),
    "common-subexpressions": _onnx(_ROWS, "$y = Tanh(input)", 1000, "concat"),
    "distinct-weights": _onnx(_ROWS, "$b = Constant<value_float=0.#1>()  $c = Mul(w, $b)  $y = MatMul($x, $c)", 200),
    "branches": _onnx(_ROWS, _BRANCH, 100),
    "data-dependent": _onnx(_ROWS, _SELECTED_ROWS, 50),
    "data-dependent-heads": _onnx(_ROWS, _HEAD + _SELECTED_ROWS.replace("$x", "$a"), 50, "concat"),
    "loop": _loop("last"),
    "loop-with-outputs": _loop("all"),
    "loop-that-appends": _array_loop("q = SequenceInsert(p, t)"),
    "loop-that-splices": _array_loop("e = SequenceErase(p, i)  q = SequenceInsert(e, t, i)"),
    "eager-steps": _onnx(_ROWS, "$t = Tanh($x)  $y, $i = TopK($t, eight)", 100),
    "paddle-residual": _paddle(_ROWS, _paddle_residual, 200),
    "paddle-concat": _paddle(_ROWS, _paddle_residual, 200, concat=True),
    "paddle-pools-and-resizes": _paddle(_IMAGE, _paddle_pool_and_resize, 100),
}
