"""Values that grow in place, in sessions and in loops, and near misses that must not. ONNX Runtime is the judge."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_core.backend import Device
from tests.graphs import ops_of
from tests.onnx.decoders import FedBack, decoder, empty_caches, greedy
from tests.onnx.graphs import check, parsed, portable_ops, reference_session, saved
from tests.onnx.test_sessions import assert_same_step

CONSTANTS = {"zero": [0], "one": [1], "two": [2], "far": [2**62], "minus_three": [-3], "half": np.float32(0.5)}


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def without_inner_shapes(model):
    """The text format makes scalars of the floats that branches and loops take and give."""
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        for port in (*attribute.g.input, *attribute.g.output):
            if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                port.type.tensor_type.ClearField("shape")
    return model


def follow(path, calls, first, target="cpu"):
    """Compare each call of a session. `first` is the state that it should start with. Returns the predictor."""
    predictor = lite.load(path, state="auto", target=target, strict=True)
    session, reference = predictor.session(), FedBack(reference_session(path), predictor.state, first)
    for inputs in calls:
        assert_same_step(session, reference, inputs, 1e-4)
    return predictor


APPENDS = "present = Concat<axis=1>(past, x)"
SUMS = "y = ReduceSum(present, one)"
GROWTH = {
    "appended": (f"{APPENDS} {SUMS}", 1),
    "also read afterwards": (f"{APPENDS} y = Concat<axis=1>(present, past)", 1),
    "also given back": (f"{APPENDS} y = Identity(past)", 1),
    "both state and a result": (f"{APPENDS} y = Identity(present)", 1),
    "several parts": (f"present = Concat<axis=1>(past, x, x) {SUMS}", 2),
    "rows of its own": (f"last = Slice(past, minus_three, far, one) present = Concat<axis=1>(past, last, x) {SUMS}", 2),
    "so many rows as the data says": (
        f"sums = ReduceSum<keepdims=0>(x, outer) wanted = Greater(sums, half) rows = Compress<axis=1>(x, wanted)"
        f" present = Concat<axis=1>(past, rows) {SUMS}",
        1,
    ),
    "prepended": (f"present = Concat<axis=1>(x, past) {SUMS}", 0),
    "a sliding window": (f"all = Concat<axis=1>(past, x) present = Slice(all, minus_three, far, one) {SUMS}", 0),
    "changed first": (f"old = Mul(past, half) present = Concat<axis=1>(old, x) {SUMS}", 0),
    "changed afterwards": (f"all = Concat<axis=1>(past, x) present = Mul(all, half) {SUMS}", 0),
}


@pytest.mark.parametrize(("nodes", "writes"), GROWTH.values(), ids=GROWTH)
def test_only_a_state_that_is_appended_to_grows_in_place(tmp_path, rng, nodes, writes):
    graph = f"(float[n, t, 3] x, float[n, p, 3] past) => (float y, float present) {{ {nodes} }}"
    path = saved(parsed(graph, outer=[0, 2], **CONSTANTS), tmp_path)
    calls = [{"x": floats(rng, 2, count, 3)} for count in (2, 1, 30, 1, 1, 25)]
    predictor = lite.load(path, state="auto")
    session = predictor.session()
    reference = FedBack(reference_session(path), predictor.state, {"past": floats(rng, 2, 0, 3)})
    for inputs in calls:
        for output in session.copy().run(inputs):
            output[...] = np.nan  # it shares no memory with either session
        assert_same_step(session, reference, inputs, 1e-4)
    assert ops_of(predictor).count("write_slice") == writes


@pytest.mark.parametrize("axis", [0, 2])
def test_any_axis_may_grow(tmp_path, rng, sweep_target, axis):
    def shape(size):
        return [size if i == axis else 3 for i in range(3)]

    x, past = (str(shape(name)).replace("'", "") for name in "tp")
    graph = f"""(int32{x} x, int32{past} past) => (int32 y, int32 present) {{
        present = Concat<axis={axis}>(past, x)
        y = Neg(present)
    }}"""
    calls = [{"x": rng.integers(0, 99, shape(count), np.int32)} for count in (1, 0, 20, 1, 30)]
    follow(saved(parsed(graph), tmp_path), calls, {"past": np.zeros(shape(0), np.int32)}, sweep_target)


def test_caches_of_one_name_may_grow_differently_or_swap(tmp_path, rng):
    names = [f"past_{i}" for i in range(5)]
    takes, gives = ", ".join(f"float[p] {name}" for name in names), ", ".join(f"float present_{i}" for i in range(5))
    graph = f"""(float[t] x, {takes}) => (float y, {gives}) {{
        present_0 = Concat<axis=0>(past_0, x)
        present_1 = Concat<axis=0>(past_1, x, x)
        present_2 = Concat<axis=0>(past_2, past_0)
        present_3 = Concat<axis=0>(past_4, x)
        present_4 = Concat<axis=0>(past_3, present_1)
        y = Concat<axis=0>(present_2, present_3)
    }}"""
    calls = [{"x": floats(rng, count)} for count in (1, 2, 20, 1)]
    follow(saved(parsed(graph), tmp_path), calls, dict.fromkeys(names, floats(rng, 0)))


def test_a_merged_decoder_appends_on_one_side_and_keeps_the_encoders_cache(tmp_path, rng, sweep_target):
    graph = """(float[n, t, 4] x, float[n, e, 4] encoded, float[n, p, 4] past_0, float[n, p, 4] past_1,
        float[n, f, 4] past_encoder, bool[1] use_cache_branch) => (float y, float present_0, float present_1,
        float present_encoder) {
        y, present_0, present_1, present_encoder = If(use_cache_branch) <
            then_branch = later () => (float y1, float a1, float b1, float e1) {
                a1 = Concat<axis=1>(past_0, x)
                minus1 = Neg(x)
                b1 = Concat<axis=1>(past_1, minus1)
                e1 = Identity(nothing)
                y1 = Concat<axis=1>(a1, past_encoder, b1)
            },
            else_branch = first () => (float y0, float a0, float b0, float e0) {
                a0 = Identity(x)
                b0 = Neg(x)
                e0 = Abs(encoded)
                y0 = Concat<axis=1>(a0, e0, b0)
            }>
    }"""
    path = saved(without_inner_shapes(parsed(graph, nothing=np.zeros((0, 1, 4), np.float32))), tmp_path)
    predictor = lite.load(path, state="auto", target=sweep_target)
    session = predictor.session()
    reference = FedBack(reference_session(path), predictor.state, dict.fromkeys(predictor.state, floats(rng, 2, 0, 4)))
    places = []
    for count, is_later in [(3, False), (1, True), (30, True), (1, True), (2, False), (1, True)]:
        inputs = {"x": floats(rng, 2, count, 4), "encoded": floats(rng, 2, 5, 4), "use_cache_branch": [is_later]}
        kept, [expected] = reference.state["past_encoder"], reference.run(inputs)
        reference.state |= {"past_encoder": kept} if is_later else {}
        assert_allclose(session.run(inputs)[0], expected, strict=True)
        assert all(np.array_equal(session.state[name], array) for name, array in reference.state.items())
        places.append(session._held[0].named()["past_encoder"].memory)
    assert places[0] is places[3]
    assert ops_of(predictor).count("write_slice") == (0 if sweep_target == "host" else 2)


def test_a_target_with_only_plain_kernels_gets_the_models_own_ops(tmp_path, register):
    path = saved(decoder(), tmp_path)
    plain_ops = {*portable_ops(path), "matmul", "softmax"} - {"attention"}

    class Plain(lite.NumpyKernel, op=plain_ops, place=lite.Place("plain")):
        pass

    register(
        lite_targets=lambda: [lite.Target("plain", lambda options: Device("plain"))],
        lite_kernels=lambda target: [Plain],
    )
    predictor = lite.load(path, state="auto", target="plain", strict=True)
    reference = FedBack(reference_session(path), predictor.state, empty_caches(predictor))
    assert (greedy(predictor.session(), [[1, 2]], 5) == greedy(reference, [[1, 2]], 5)).all()


ROW = "next = Mul(row, half)"
LOOPS = {
    "collected": (f"{ROW} more = Concat<axis=1>(all, next)", ()),
    "its last rows are read": (
        "more = Concat<axis=1>(all, row) last = Slice(more, minus_three, far, one) next = ReduceMean(last, one)",
        ("reserve",),
    ),
    "its length is read": (
        "size = Shape<start=1, end=2>(all) count = Cast<to=1>(size) next = Div(row, count)"
        " more = Concat<axis=1>(all, next)",
        ("reserve",),
    ),
    "its rows vary": (
        "last = Slice(all, minus_three, far, one) next = Neg(row) more = Concat<axis=1>(all, last, row)",
        ("reserve",),
    ),
    "all of it is read": ("more = Concat<axis=1>(all, row) next = ReduceMean(more, one)", ("concat",)),
    "prepended": (f"{ROW} more = Concat<axis=1>(next, all)", ("concat",)),
}


@pytest.mark.parametrize(("nodes", "in_body"), LOOPS.values(), ids=LOOPS)
def test_a_loop_does_not_copy_a_value_that_it_only_appends_to(tmp_path, rng, nodes, in_body):
    graph = f"""(int64 steps, float[n, t, 3] first, float[n, 1, 3] x) => (float y, float z, int64 shape) {{
        y, z = Loop(steps, "", first, x) <body = step (int64 i, bool on, float all, float row)
            => (bool still, float more, float next) {{ still = Identity(on) {nodes} }}>
        shape = Shape(y)
    }}"""
    model = without_inner_shapes(parsed(graph, **CONSTANTS))
    calls = [[np.array(steps), floats(rng, 2, 2, 3), floats(rng, 2, 1, 3)] for steps in (40, 0, 1, 3)]
    predictor = check(saved(model, tmp_path), *calls)
    [_, body] = predictor._variants.latest.executable.graph.walk()
    assert {node.op for node in body.nodes} & {"reserve", "concat"} == set(in_body)


def test_a_loop_may_append_what_an_earlier_one_collected(tmp_path, rng):
    def loop(result, rows):
        return f"""{result} = Loop(steps, "", x) <body = step (int64 i, bool on, float all)
            => (bool still, float more) {{
            still = Identity(on) more = Concat<axis=0>(all, {rows}) }}>"""

    model = parsed(f"(int64 steps, float[t] x) => (float y) {{ {loop('a', 'x')} {loop('b', 'a')} y = Neg(b) }}")
    check(saved(without_inner_shapes(model), tmp_path), *([np.array(steps), floats(rng, 2)] for steps in (3, 0, 12)))


REPEATS = {
    "each head in a row": ([2], [1, 1, 2, 1, 1], True),
    "all heads again": ([1], [1, 2, 1, 1, 1], False),
}


@pytest.mark.parametrize("mask", [(1, 1, 1, 5), (2, 1, 3, 5), (1, 4, 1, 5), (2, 4, 3, 5), (1, 1, 3, 1)], ids=str)
@pytest.mark.parametrize(("axis", "repeats", "is_shared"), REPEATS.values(), ids=REPEATS)
def test_repeated_heads_are_shared(tmp_path, rng, axis, repeats, is_shared, mask):
    repeated = " ".join(
        f"{x}1 = Unsqueeze({x}, axis) {x}2 = Expand({x}1, repeats) {x}3 = Reshape({x}2, all)" for x in "kv"
    )
    graph = f"""(float[2, 4, 3, 8] q, float[2, 2, 5, 8] k, float[2, 2, 5, 8] v, float{list(mask)} mask) => (float y) {{
        {repeated}
        keys = Transpose<perm=[0, 1, 3, 2]>(k3)
        scores = MatMul(q, keys)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        y = MatMul(weights, v3)
    }}"""
    path = saved(parsed(graph, axis=axis, repeats=repeats, all=[2, 4, 5, 8]), tmp_path)
    predictor = check(path, [floats(rng, 2, 4, 3, 8), *floats(rng, 2, 2, 2, 5, 8), floats(rng, *mask)])
    [attention] = (node for node in predictor._variants.latest.executable.graph.nodes if "attention" in node.op)
    assert attention.param.views[1].shape[1] == (2 if is_shared else 4)


@pytest.mark.parametrize(
    ("low", "high", "parts", "is_swap"),
    [
        ((0, 4), (4, 8), "minus, low", True),
        ((0, 4), (4, 8), "low, minus", False),
        ((0, 3), (3, 8), "minus, low", False),
        ((4, 8), (4, 8), "minus, low", False),
        ((1, 5), (4, 8), "minus, low", False),
    ],
)
def test_a_rotary_embedding_swaps_halves_in_one_copy(tmp_path, rng, low, high, parts, is_swap):
    graph = f"""(float[n, 3, t, 8] x, float[t, 8] sin) => (float y) {{
        low = Slice(x, a, b, last)
        high = Slice(x, c, d, last)
        minus = Neg(high)
        rotated = Concat<axis=-1>({parts})
        y = Mul(rotated, sin)
    }}"""
    path = saved(parsed(graph, last=[3], **{name: [n] for name, n in zip("abcd", (*low, *high))}), tmp_path)
    check(path, [floats(rng, 2, 3, 5, 8), floats(rng, 5, 8)], tolerance=0)
    assert ("concat" not in portable_ops(path)) == is_swap


def test_a_projection_that_may_not_round_its_input_is_not_merged_with_one_that_may(tmp_path, rng):
    weights, nodes = {}, ""
    for name, level in (("rough", 4), ("exact", 0)):
        weights |= {f"{name}_weight": rng.integers(0, 256, (32, 2, 16), np.uint8), f"{name}_scale": floats(rng, 64)}
        nodes += f"""{name} = com.microsoft.MatMulNBits<K=64, N=32, bits=4, block_size=32, accuracy_level={level}>
            (x, {name}_weight, {name}_scale) present_{name} = Concat<axis=0>(past_{name}, {name}) """
    graph = f"""(float[t, 64] x, float[p, 32] past_rough, float[p, 32] past_exact)
        => (float present_rough, float present_exact) {{ {nodes} }}"""
    path, x = saved(parsed(graph, domains=["com.microsoft"], **weights), tmp_path), floats(rng, 2, 64)
    session = lite.load(path, state="auto").session()
    inputs = {"x": x, **session.state}
    session.run(x)
    assert_allclose(session.state["past_exact"], reference_session(path).run(None, inputs)[1], atol=1e-3)


def test_a_branch_may_empty_a_state_that_the_other_side_carries_on(tmp_path, rng):
    graph = """(float[t, 3] x, bool flush, float[p, 3] past) => (float y, float present) {
        y, present = If(flush) <
            then_branch = emptied () => (float y1, float none) { y1 = Neg(past) none = Identity(nothing) },
            else_branch = kept () => (float y0, float more) { y0 = Neg(x) more = Concat<axis=0>(past, x) }>
    }"""
    path = saved(without_inner_shapes(parsed(graph, nothing=floats(rng, 0, 3))), tmp_path)
    calls = [{"x": floats(rng, 2, 3), "flush": np.array(flush)} for flush in (False, False, True, False, True, True)]
    follow(path, calls, {"past": floats(rng, 0, 3)})


@pytest.mark.parametrize("axis", [0, 1])
def test_caches_of_one_name_may_come_to_differ_in_length(tmp_path, rng, axis):
    rows, cache = (f"float[{'1, ' * axis}{name}]" for name in "tp")
    graph = f"""({rows} a, {rows} b, {cache} past_0, {cache} past_1) => (float y, float present_0, float present_1) {{
        present_0 = Concat<axis=-1>(past_0, a)
        present_1 = Concat<axis=-1>(past_1, b)
        y = Concat<axis=-1>(present_0, present_1)
    }}"""
    lengths, outer = [(1, 1), (1, 2), (1, 1), (3, 3), (2, 1), (1, 1), (1, 1)], [1] * axis
    calls = [{"a": floats(rng, *outer, a), "b": floats(rng, *outer, b)} for a, b in lengths]
    follow(saved(parsed(graph), tmp_path), calls, dict.fromkeys(["past_0", "past_1"], floats(rng, *outer, 0)))


def test_caches_that_share_a_buffer_may_be_set_to_different_lengths(tmp_path, rng):
    graph = """(float[n, t] x, float[n, p] past_0, float[n, p] past_1) => (float y, float present_0, float present_1) {
        present_0 = Concat<axis=1>(past_0, x)
        present_1 = Concat<axis=1>(past_1, x)
        y = Concat<axis=1>(present_0, present_1)
    }"""
    path = saved(parsed(graph), tmp_path)
    predictor = lite.load(path, state="auto")
    for lengths, buffers in [((2, 2), 1), ((1, 4), 2), ((3, 3), 1)]:
        state = {f"past_{i}": floats(rng, 1, length) for i, length in enumerate(lengths)}
        session, reference = predictor.session(state), FedBack(reference_session(path), predictor.state, state)
        for count in (1, 30):
            assert_same_step(session, reference, {"x": floats(rng, 1, count)})
        assert ops_of(predictor).count("reserve") == buffers
