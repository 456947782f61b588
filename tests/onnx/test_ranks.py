"""Ranks that depend on a call's shapes or data. ONNX Runtime is the judge."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lite_core as lite
from tests import assets
from tests.graphs import graph_of, ops_of, variants_of
from tests.onnx.graphs import assert_matches, check, parsed, reference_session, saved

CONSTANTS = {"zero": [0], "one": [1], "nought": np.float32(0), "yes": True}


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture
def file_of(tmp_path):
    return lambda graph, **weights: saved(parsed(graph, **CONSTANTS, **weights), tmp_path)


def test_squeeze_drops_whichever_axes_are_one(file_of, rng, target):
    path = file_of("(float[n,t,1,3] x) => (float y) { q = Squeeze(x)  y = Softmax<axis=0>(q) }")
    calls = [[normal(rng, n, t, 1, 3)] for n, t in [(2, 2), (1, 2), (1, 1), (3, 1), (4, 5), (1, 7)]]
    assert variants_of(check(path, *calls, *calls, target=target, strict=True)) == 4


def test_a_model_that_works_only_where_an_open_axis_is_one_loads(file_of, rng):
    path = file_of("(float[n,3,4] x) => (float y) { q = Squeeze(x)  y = Transpose<perm=[1,0]>(q) }")
    with pytest.raises(lite.ShapeError, match=r'input "x" of shape \[2, 3, 4\]: Transpose "y"'):
        check(path, [normal(rng, 1, 3, 4)]).run(normal(rng, 2, 3, 4))


def test_gemm_takes_a_squeezed_batch_as_a_row(file_of, rng):
    path = file_of("(float[n,4,1,1] x) => (float y) { q = Squeeze(x)  y = Gemm(q, w) }", w=normal(rng, 4, 2))
    check(path, *([normal(rng, n, 4, 1, 1)] for n in (2, 1)))


HITS = "k = Greater(x, nought)  found = NonZero(k)  hits = Squeeze(found)  picked = Gather(x, hits)"


def test_squeeze_follows_a_size_that_depends_on_data(file_of, target):
    path = file_of(f"(float[n] x) => (float y) {{ {HITS}  y = Exp(picked) }}")
    calls = [[np.float32(x)] for x in ([1, -1, 2], [1, -1, -2], [-1, -1], [3, 4], [5])]
    predictor = check(path, *calls, target=target)
    last = graph_of(predictor)
    for call in calls:  # one graph serves both ranks, so no call starts again
        assert_matches(predictor, reference_session(path), call)
        assert graph_of(predictor) is last


def test_a_check_that_rests_on_a_guess_waits_for_its_guard(file_of):
    graph = f"""(float[n] x, float[m] z) => (float y) {{ {HITS}
        shape = Shape(picked)  rank = Size(shape)  is_many = Cast<to=9>(rank)
        y = If(is_many) <then_branch = a () => (float[] sum) {{ sum = Add(x, z) }},
                         else_branch = b () => (float[] same) {{ same = Neg(z) }}> }}"""
    check(file_of(graph), [np.float32([1, -1, -2]), np.float32([1, 2])])


def test_squeeze_may_differ_from_one_step_of_a_loop_to_the_next(file_of, target):
    graph = f"""(float[t,3] rows, int64 steps) => (float y) {{
        y = Loop(steps, yes) <body = b (int64 i, bool c) => (bool more, float total) {{
            more = Identity(c)  x = Gather(rows, i)  {HITS}
            shape = Shape(picked)  axes = Size(shape)  rank = Cast<to=1>(axes)
            sum = ReduceSum<keepdims=0>(picked)  total = Add(sum, rank) }}> }}"""
    rows = np.float32([[1, 2, -1], [-1, 5, -1], [-1, -1, -1], [7, -1, -1]])
    check(file_of(graph), [rows, np.array(4)], [rows[::-1].copy(), np.array(3)], target=target)


def test_a_branch_on_a_size_becomes_a_plan_for_each_side(file_of, rng, target):
    graph = """(float[n,3] x) => (float y) { size = Shape<end=1>(x)  is_single = Equal(size, one)
        q = If(is_single) <then_branch = a () => (float[] row) { row = Squeeze(x, zero) },
                           else_branch = b () => (float[] rows) { rows = Identity(x) }>
        y = Softmax<axis=0>(q) }"""
    predictor = check(file_of(graph), *([normal(rng, n, 3)] for n in (1, 3, 1, 2)), target=target, strict=True)
    assert not any(node.bodies for node in graph_of(predictor).nodes)


@pytest.mark.parametrize("after", ["Identity", "Neg", "Shape"])
def test_the_sides_of_a_branch_on_data_may_differ_in_rank(file_of, rng, target, after):
    graph = f"""(float[n,4] x, bool c) => ({"int64" if after == "Shape" else "float"} y) {{
        r = If(c) <then_branch = a () => (float[] none) {{ none = Constant<value = float[0] {{}}>() }},
                   else_branch = b () => (float[] some) {{ some = Add(x, x) }}>
        y = {after}(r) }}"""
    calls = [[normal(rng, 3, 4), np.array(c)] for c in (True, False, True, False)]
    check(file_of(graph), *calls, target=target, strict=True)


def test_a_side_that_cannot_take_the_shapes_fails_only_if_it_is_taken(file_of, rng):
    graph = """(float[3] x, bool c) => (float y) { y = If(c) <
        then_branch = a () => (float[] far) { far = Gather(x, nine) },
        else_branch = b () => (float[] near) { near = Gather(x, one) }> }"""
    predictor = check(file_of(graph, nine=9), [normal(rng, 3), np.array(False)])
    with pytest.raises(lite.InputError, match='Gather "far"'):
        predictor.run(normal(rng, 3), True)


def test_every_case_of_a_long_chain_may_have_its_own_rank(file_of, rng):
    body = "y0 = Identity(x)"
    for k in range(1, 21):
        body = f"""c{k} = Equal(case, k{k})  y{k} = If(c{k}) <else_branch = e () => (float[] y{k - 1}) {{ {body} }},
            then_branch = t () => (float[] a{k}) {{ a{k} = Unsqueeze(x, axes{k}) }}>"""
    weights = {f"k{k}": k for k in range(1, 21)} | {f"axes{k}": np.arange(k % 5 + 1) for k in range(1, 21)}
    path = file_of(f"(float[n] x, int64 case) => (float y) {{ {body}  y = Abs(y20) }}", **weights)
    check(path, *([normal(rng, 3), np.array(k)] for k in (0, 20, 3, 1, 2, 4, 0)))


LOOP_BODIES = {
    "unread": "f = Cast<to=1>(i)  new = Add(x, f)",
    "accumulated": "new = Add(old, x)",
    "set by a late step": """late = Greater(i, one)
        new = If(late) <then_branch = s () => (float[] set) { set = Neg(x) },
                        else_branch = k () => (float[] kept) { kept = Identity(old) }>""",
    "given an axis by each step": "new = Unsqueeze(old, zero)",
}


@pytest.mark.parametrize("body", LOOP_BODIES)
def test_a_loop_value_may_start_with_another_rank(file_of, rng, target, body):
    graph = f"""(int64 steps, float[n,2] x) => (float y) {{
        last = Loop(steps, yes, nought) <body = b (int64 i, bool c, float[] old) => (bool more, float[] new) {{
            more = Identity(c)  {LOOP_BODIES[body]} }}>
        y = Cos(last) }}"""
    check(file_of(graph), *([np.array(steps), normal(rng, 3, 2)] for steps in (3, 0, 1, 4, 2)), target=target)


def test_weights_that_a_loop_only_carries_stay_constants(file_of, rng):
    graph = """(int64 steps, float[n,4] x) => (float y) {
        y, same = Loop(steps, yes, x, w) <
            body = b (int64 i, bool c, float[] h, float[] u) => (bool d, float[] g, float[] v)
            { d = Identity(c)  v = Identity(u)  g = MatMul(h, u) }> }"""
    assert "fc" in ops_of(check(file_of(graph, w=normal(rng, 4, 4)), [np.array(3), normal(rng, 2, 4)]))


def test_a_loop_value_that_changes_only_once_a_size_varies_is_still_carried(file_of):
    graph = """(int64 steps, float[1] x) => (float y) {
        grown, y = Loop(steps, yes, x, x) <
            body = b (int64 i, bool c, float[] g, float[] old) => (bool d, float[] h, float[] new) {
            d = Identity(c)  h = Concat<axis=0>(g, x)  length = Shape(g)  is_long = Greater(length, one)
            new = If(is_long) <then_branch = s () => (float[] more) { more = Add(old, x) },
                               else_branch = k () => (float[] kept) { kept = Identity(old) }> }> }"""
    check(file_of(graph), [np.array(4), np.float32([2])])


def test_a_slice_of_one_element_in_a_loop_may_be_a_bound(file_of, rng, target):
    graph = """(float[n,3] rows, int64[m] offsets, int64 bags) => (float y) {
        y = Loop(bags, yes) <body = b (int64 i, bool c) => (bool more, float[1,3] total) {
            more = Identity(c)  i0 = Reshape(i, one)  i1 = Add(i0, one)  i2 = Add(i1, one)
            start = Slice(offsets, i0, i1)  end = Slice(offsets, i1, i2)
            bag = Slice(rows, start, end)  total = ReduceSum(bag, zero) }> }"""
    predictor = check(file_of(graph), [normal(rng, 6, 3), np.array([0, 2, 5, 6]), np.array(3)], target=target)
    assert variants_of(predictor) == 1
    with pytest.raises(lite.ShapeError, match='Slice "bag"'):
        predictor.run(normal(rng, 6, 3), np.array([0, 2]), 2)


def test_a_shape_given_as_data_may_have_any_length(file_of, rng, target):
    path = file_of("(float[n] x, int64[rank] shape) => (float y) { r = Reshape(x, shape)  y = Softmax(r) }")
    check(path, *([normal(rng, 12), np.array(shape)] for shape in ([3, 4], [12], [2, -1, 2], [6, 2])), target=target)


def test_threads_may_meet_new_ranks_at_once(file_of, rng, target):
    path = file_of("(float[a,b,c] x) => (float y) { q = Squeeze(x)  y = Tanh(q) }")
    predictor, inputs = lite.load(path, target=target), [normal(rng, *rng.integers(1, 3, 3)) for _ in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, [y] in zip(inputs, pool.map(predictor.run, inputs)):
            np.testing.assert_allclose(y, np.tanh(x.squeeze()), atol=1e-6, strict=True)


def test_only_the_recent_plans_are_kept(file_of, rng):
    path = file_of("(float[] x) => (float y) { y = Neg(x) }")
    assert variants_of(check(path, *([normal(rng, *[1] * rank)] for rank in range(20)), target="host")) == 16


def test_weights_that_differ_in_one_element_are_kept_apart(file_of, rng, target):
    u = np.zeros((64, 64), np.float32)
    v, w = u.copy(), u.copy()
    u[1, 3], v[1, 4], w[1, 5] = 1, 2, 3
    graph = "(float[n,64] x) => (float a, float b, float c) { a = MatMul(x, u)  b = MatMul(x, v)  c = MatMul(x, w) }"
    check(file_of(graph, u=u, v=v, w=w), [normal(rng, 2, 64)], target=target)


def test_a_new_rank_needs_no_file(file_of, rng):
    w = normal(rng, 4, 1)
    path = file_of("(float[n,4] x) => (float y) { p = MatMul(x, w)  y = Squeeze(p) }", w=w)
    predictor, x = lite.load(path), normal(rng, 1, 4)
    path.write_bytes(b"")
    np.testing.assert_allclose(predictor.run(x)[0], (x @ w).squeeze(), rtol=1e-5, strict=True)


@pytest.mark.slow
def test_slanet_reads_tables_as_onnx_runtime_does(backend):
    def table(rows, columns):
        image = np.full((1, 3, 488, 488), 2.0, np.float32)
        image[..., : 40 * rows + 1 : 40, :481] = image[..., : 40 * rows + 1, : 481 : 480 // columns] = -2
        return image

    calls = [table(3, 3)], [np.concatenate([table(2, 2), table(5, 4)])]
    assert variants_of(check(assets.slanet(), *calls, target=backend, tolerance=1e-4)) == 1
