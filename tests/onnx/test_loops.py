"""Loops reuse their memory and replay captured steps. Neither may change a result."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved

CONSTANTS = {"one": np.float32(1), "ten": np.float32(10), "z": [0], "unit": [1], "lag": [9]}
_TEST = "m = ReduceMax<keepdims=0>(a)"


def branch(limit, then, otherwise):
    """v is `then` while a is below the limit, and s is made from it."""
    sides = (f"{name}() => (float[3] {name}) {{ {name} = {op} }}" for name, op in (("p", then), ("q", otherwise)))
    choice = "If(k)<then_branch = {}, else_branch = {}>".format(*sides)
    return f"{_TEST}  k = Less(m, {limit})  v = {choice}  s = Sub(v, b)"


# Each body goes from the carried values a and b to u and v, and gives the scan output s.
BODIES = {
    "plain": "u = Add(a, one)  v = Sub(b, u)  s = Neg(v)",
    "scans its input": "u = Add(a, one)  v = Add(b, a)  s = Identity(a)",
    "scans a constant": "u = Add(a, one)  v = Neg(b)  s = Identity(ten)",
    "scans the index": "f = Cast<to=1>(i)  u = Add(a, f)  v = Neg(b)  s = Identity(i)",
    "swaps": "u = Identity(b)  v = Identity(a)  s = Add(a, one)",
    "shifts": "u = Identity(b)  v = Add(a, b)  s = Identity(u)",
    "carries one value twice": "u = Add(a, b)  v = Identity(u)  s = Neg(a)",
    "resets": "u = Identity(x)  v = Add(a, b)  s = Identity(v)",
    "changes its branch": "u = Add(a, one)  " + branch("ten", "Add(b, a)", "Neg(b)"),
    "keeps a value late": "u = Add(a, one)  " + branch("ten", "Neg(u)", "Identity(b)"),
    "passes on a new value": "u = Add(a, one)  " + branch("ten", "Identity(u)", "Identity(b)"),
    "flips its branch": "u = Neg(a)  " + branch("one", "Add(b, one)", "Mul(b, a)"),
    "slices at the index": """j = Unsqueeze(i, z)  e = Sub(j, lag)  g = Add(e, unit)  r = Slice(x, e, g)
        t = ReduceSum(r)  u = Add(a, t)  v = Neg(b)  s = Shape(r)""",
    "grows": "t = ReduceMax(a)  u = Concat<axis=0>(a, t)  v = Add(b, t)  s = Shape(u)",
    "runs in NumPy": "t = NonZero(a)  f = Size(t)  g = Cast<to=1>(f)  u = Sub(a, one)  v = Add(b, g)  s = Abs(v)",
    "nests": """u, r = Loop(i, , a) <body = inner(int64 j, bool e, float[3] p) => (bool g, float[3] q, float[3] w) {
        g = Identity(e)  q = Add(p, one)  w = Neg(p) }>  v = Add(b, u)  s = ReduceSum(r)""",
}


def loop(body, folder, condition="d = Identity(c)"):
    graph = f"""(int64 n, bool go, float[3] x) => (float y, float w, float all) {{
        twice = Add(x, x)
        y, w, all = Loop(n, go, x, twice) <body = step(int64 i, bool c, float[?] a, float[3] b) => (bool d, u, v, s) {{
            {body}  {condition} }}> }}"""
    model = parsed(graph, **CONSTANTS)
    model.graph.output[2].ClearField("type")
    return saved(model, folder)


def inputs(*counts):
    return [[np.array(count), np.array(True), np.float32([1, 2, 3])] for count in counts]


@pytest.mark.parametrize("name", BODIES)
def test_a_loop_gives_onnx_runtimes_results(sweep_target, tmp_path, name):
    check(loop(BODIES[name], tmp_path), *inputs(1, 2, 3, 4, 5, 24, 25), target=sweep_target)


def test_a_loop_stops_at_the_step_whose_condition_fails(target, tmp_path):
    path = loop(BODIES["plain"], tmp_path, f"{_TEST}  d = Less(m, ten)")
    check(path, *([np.array(99), np.array(True), np.float32([start] * 3)] for start in range(3, 12)), target=target)


def test_a_loop_of_no_steps_gives_an_empty_scan_output(target, tmp_path):
    predictor = lite.load(loop(BODIES["plain"], tmp_path), target=target)
    for count, go in ((0, True), (-1, True), (5, False)):
        y, _, rows = predictor.run(count, go, [1, 2, 3])
        assert (y.tolist(), rows.shape) == ([1, 2, 3], (0, 3))


def test_steps_of_different_shapes_cannot_be_stacked(tmp_path):
    predictor = lite.load(loop(BODIES["grows"].replace("Shape(u)", "Neg(u)"), tmp_path))
    with pytest.raises(lite.InputError, match=r"steps of shapes \(4,\) and \(5,\) cannot be joined"):
        predictor.run(*inputs(2)[0])


@pytest.mark.parametrize(("limit", "value"), [("memory", 1200), ("elements", 300)])
def test_a_scan_output_stays_within_the_limits(tmp_path, monkeypatch, limit, value):
    predictor = lite.load(loop(BODIES["plain"], tmp_path))
    monkeypatch.setattr(lite.limits, limit, value)
    assert len(predictor.run(*inputs(100)[0])[2]) == 100
    with pytest.raises(lite.LimitError, match=f"limits.{limit}"):
        predictor.run(*inputs(101)[0])


def test_steps_whose_shapes_repeat_allocate_nothing(tmp_path, monkeypatch):
    predictor, counts = lite.load(loop(BODIES["changes its branch"], tmp_path)), []
    device = predictor.context.device
    predictor.run(*inputs(20)[0])
    monkeypatch.setattr(device, "allocate", lambda n: counts.append(n) or type(device).allocate(device, n))
    predictor.run(*inputs(20)[0])
    for_few = len(counts)
    predictor.run(*inputs(200)[0])
    assert len(counts) == 2 * for_few
