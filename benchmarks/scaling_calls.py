"""What a call and a loop's step cost beside ONNX Runtime, on tensors so small that nothing else counts."""

from __future__ import annotations

import functools
import tempfile
import timeit
from pathlib import Path

import numpy as np

import lite_core as lite
from benchmarks import cpu_engines, turns
from benchmarks.cpu_engines import Feeds
from tests.onnx.graphs import parsed, saved

_STEPS = 1000
_ROUNDS = 40

_WEIGHTS = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32) / 8
_CONSTANTS = {"w": _WEIGHTS[0], "r": _WEIGHTS[1], "one": np.float32(1), "top": [0], "unit": [1]}
_CELL = "a = MatMul(row, w)  b = MatMul(s, r)  e = Add(a, b)  t = Tanh(e)  u = Identity(t)"
_BRANCH = (
    "If(k) <then_branch = p() => (float[1,64] f) { f = Sin(s) }, else_branch = q() => (float[1,64] g) { g = Neg(s) }>"
)

_CALLS = {
    "one op": "y = Relu(s)",
    "a branch": f"m = ReduceMax<keepdims=0>(s)  k = Less(m, one)  y = {_BRANCH}",
    "a size from data": "a = Relu(s)  b = NonZero(a)  y = Neg(b)",
}


def _loop(body: str, *, scans: bool = False, condition: str = "d = Identity(c)") -> str:
    """`body` goes from s to t, and to u if it `scans`."""
    step = f"step(int64 i, bool c, float[1,?] s) => (bool d, float[1,?] t{', float[1,64] u' * scans})"
    return f"{'last, ' * scans}y = Loop(n, go, x) <body = {step} {{ {body}  {condition} }}>"


def _scan(body: str) -> str:
    step = "step(float[1,64] s, float[1,64] row) => (float[1,64] t, float[1,64] u)"
    return f"last, y = Scan(x, rows) <num_scan_inputs = 1, body = {step} {{ {body} }}>"


_LOOPS = {
    "Tanh": _loop("t = Tanh(s)"),
    "Tanh, with a scan output": _loop("t = Tanh(s)  u = Identity(t)", scans=True),
    "a condition from data": _loop("t = Sin(s)", condition="m = ReduceMax<keepdims=0>(t)  d = Less(m, one)"),
    "a branch": _loop(f"m = ReduceMax<keepdims=0>(s)  k = Less(m, one)  t = {_BRANCH}"),
    "RNN cell, by Gather": _loop(f"row = Gather(rows, i)  {_CELL}", scans=True),
    "RNN cell, by Slice": _loop(
        f"j = Unsqueeze(i, top)  k = Add(j, unit)  p = Slice(rows, j, k)  row = Squeeze(p, top)  {_CELL}", scans=True
    ),
    "RNN cell, in Scan": _scan(_CELL),
    "running sum, in Scan": _scan("t = Add(s, row)  u = Identity(t)"),
    "appending to a sequence": """none = SequenceEmpty()
        last, all = Loop(n, go, x, none) <body = step(int64 i, bool c, float[1,64] s, seq(float[1,64]) p)
            => (bool d, float[1,64] t, seq(float[1,64]) q) { d = Identity(c)  t = Tanh(s)  q = SequenceInsert(p, t) }>
        y = ConcatFromSequence<axis=0>(all)""",
    "a value that grows, and is read whole": _loop("m = ReduceMax(s)  t = Concat<axis=1>(s, m)"),
    "a value that collects rows": _loop("row = Gather(rows, i)  t = Concat<axis=1>(s, row)"),
}


def _row(
    name: str, inputs: str, body: str, feeds: Feeds, target: str, *, calls: int, steps: int, outputs: str = "float y"
) -> turns.Row:
    """The engines take turns, and each one's least time counts."""
    model = parsed(f"({inputs}) => ({outputs}) {{ {body} }}", **_CONSTANTS)
    for output in model.graph.output:
        output.ClearField("type")
    with tempfile.TemporaryDirectory() as folder:
        path = saved(model, Path(folder))
        runners = lite.load(path, target=target, threads=1).run, cpu_engines.onnxruntime(path, 1, feeds)
    np.testing.assert_allclose(runners[0](feeds)[0], runners[1](feeds), atol=1e-4)
    rounds = [[timeit.timeit(functools.partial(run, feeds), number=calls) for run in runners] for _ in range(_ROUNDS)]
    ours, theirs = (1e6 * min(times) / calls / steps for times in zip(*rounds))
    return {"model": name, "lite": ours, "onnxruntime": theirs, "lite / onnxruntime": ours / theirs}


def call_rows(target: str) -> list[turns.Row]:
    feeds = {"s": np.ones((1, 64), np.float32)}
    row = functools.partial(_row, target=target, calls=50, steps=1)
    rows = [row(name, "float[n,64] s", body, feeds) for name, body in _CALLS.items()]
    inputs, feeds = ", ".join(f"float[n,64] {name}" for name in "abc"), dict.fromkeys("abc", feeds["s"])
    body = "y = Add(a, b)  z = Mul(y, c)"
    return [*rows, row("three inputs, two outputs", inputs, body, feeds, outputs="float y, float z")]


def step_rows(target: str) -> list[turns.Row]:
    rows = np.random.default_rng(1).standard_normal((_STEPS, 1, 64), np.float32)
    feeds = {"n": np.array(_STEPS), "go": np.array(True), "x": np.full((1, 64), 0.5, np.float32), "rows": rows}
    inputs = "int64 n, bool go, float[1,64] x, float[t,1,64] rows"
    return [_row(name, inputs, body, feeds, target, calls=1, steps=_STEPS) for name, body in _LOOPS.items()]
