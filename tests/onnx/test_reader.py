"""Graphs: open axes, subgraphs, functions, other people's converters, and what is refused."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, portable_ops, saved


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", ["?", "-1", "None", ""])
def test_a_placeholder_ties_no_axes_together(tmp_path, rng, name):
    model = parsed("(float[a,b] x, float[c] z) => (float y) { f = Flatten<axis=0>(x) s = ReduceSum(z) y = Add(f, s) }")
    for axis in (axis for port in model.graph.input for axis in port.type.tensor_type.shape.dim):
        axis.dim_param = name
    check(saved(model, tmp_path), [floats(rng, 2, 3), floats(rng, 4)])


SHAPE_IDIOMS = {
    "gather and concat": "s = Shape(x) h = Gather(s, last) t = Concat<axis=0>(last, h) y = Reshape(x, t)",
    "product": "s = Shape<start=1>(x) p = ReduceProd(s) t = Concat<axis=0>(last, p) y = Reshape(x, t)",
    "expand with -1": "s = Shape(x) r = Shape(s) o = ConstantOfShape<value=int64[1]{1}>(r) m = Mul(o, last) "
    "e = Equal(s, m) t = Where(e, o, s) y = Expand(half, t)",
    "sizes in floats": "s = Shape<start=2>(x) f = Cast<to=1>(s) m = Mul(f, half) w = Floor(m) i = Cast<to=7>(w) "
    'n = Shape<end=2>(x) t = Concat<axis=0>(n, i) y = Resize<mode="linear">(x, , , t)',
    "scales from sizes": "s = Shape<start=2>(x) f = Cast<to=1>(s) w = Add(s, s) g = Cast<to=1>(w) d = Div(g, f) "
    'o = Constant<value_floats=[1.0, 1.0]>() c = Concat<axis=0>(o, d) y = Resize<mode="linear">(x, , c)',
    "ceiling in floats": "s = Shape<start=3>(x) f = Cast<to=1>(s) d = Div(f, three) c = Ceil(d) e = Cast<to=7>(c) "
    "y = Slice(x, first, e, last)",
    "square": "s = Shape<start=3>(x) p = Pow(s, two) y = ConstantOfShape(p)",
    "range": "s = Size(x) r = Range(zero, s, two) y = Cast<to=1>(r)",
    "padding to a multiple": "s = Shape<start=3>(x) r = Mod(s, two) p = Concat<axis=0>(first, r) y = Pad(x, p, , last)",
    "branch on a fixed size": "s = Shape<start=1, end=2>(x) e = Equal(s, two) y = If(e) <"
    "then_branch = a() => (float p) { p = Relu(x) }, else_branch = b() => (float q) { q = Flatten(x) }>",
}


@pytest.mark.parametrize("body", SHAPE_IDIOMS.values(), ids=SHAPE_IDIOMS)
def test_shape_arithmetic_is_worked_out_at_load(tmp_path, rng, body):
    numbers = {"first": [0], "last": [-1], "zero": 0, "two": 2, "half": np.float32(0.5), "three": np.float32(3)}
    path = saved(parsed(f"(float[n,2,h,w] x) => (float y) {{ {body} }}", **numbers), tmp_path)
    assert not portable_ops(path).keys() & {"read_sizes", "sizes", "if", "resample"}
    check(path, [floats(rng, 1, 2, 5, 6)], [floats(rng, 3, 2, 8, 7)])


def test_a_branch_reads_outer_values_and_may_change_a_size(tmp_path, rng, target):
    model = parsed("""(float[n] x, bool twice) => (float y) {
        e = Exp(x)
        y = If(twice) <then_branch = a() => (float p) { p = Concat<axis=0>(e, x) },
                       else_branch = b() => (float q) { q = Identity(e) }>
    }""")
    calls = ([floats(rng, n), np.array(twice)] for n, twice in ((3, True), (4, False), (1, True)))
    check(saved(model, tmp_path), *calls, target=target, strict=True)


LOOP = """(float[n] x, int64 trips, bool going) => (float y, float trace) {
    y, trace = Loop(trips, going, x) <body = step(int64 i, bool c, float[?] v) => (bool on, float[?] w, float total) {
        f = Cast<to=1>(i) s = Mul(x, f) w = Concat<axis=0>(v, s) total = ReduceL1<keepdims=0>(w) on = Less(total, most)
    }>
}"""


def test_a_loop_grows_a_value_collects_another_and_stops_either_way(tmp_path, target):
    x = np.array([1, -2], np.float32)
    calls = ([x, np.array(trips), np.array(going)] for trips, going in ((3, True), (99, True), (0, True), (5, False)))
    check(saved(parsed(LOOP, most=np.float32(50)), tmp_path), *calls, target=target, strict=True)


def test_an_endless_loop_meets_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(lite.limits, "loop_steps", 20)
    predictor = lite.load(saved(parsed(LOOP, most=np.float32(np.inf)), tmp_path))
    with pytest.raises(lite.LimitError, match="loop_steps"):
        predictor.run(np.ones(1, np.float32), np.array(2**62), np.array(True))


def test_a_scan_takes_any_axes_and_directions(tmp_path, rng):
    model = parsed("""(float[n] state, float[n,t] x) => (float last, float y) {
        last, y = Scan(state, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step(float[n] s, float[n] v) => (float[n] next, float[n] out) { next = Add(s, v) out = Mul(s, v) }>
    }""")
    check(saved(model, tmp_path), [floats(rng, 2), floats(rng, 2, 5)], [floats(rng, 3), floats(rng, 3, 1)])


def test_sequences_pass_through_a_loop(tmp_path, rng):
    model = parsed(
        """(float[n,6] x, int64 trips) => (float y, int64 count) {
            parts = SplitToSequence<axis=1>(x, two)
            rest = SequenceErase(parts, zero)
            all = Loop(trips, , rest) <body = step(int64 i, bool c, seq(float) s) => (bool on, seq(float) t) {
                v = SequenceAt(s, i) e = Exp(v) t = SequenceInsert(s, e) on = Identity(c)
            }>
            y = ConcatFromSequence<axis=0, new_axis=1>(all)
            count = SequenceLength(all)
        }""",
        zero=0,
        two=2,
    )
    check(saved(model, tmp_path), [floats(rng, 2, 6), np.array(3)], [floats(rng, 1, 6), np.array(0)])


def function(definition):
    return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> {definition}\n'


def test_functions_pass_on_attributes_and_optional_inputs(tmp_path, rng):
    source = "(float[n] x) => (float y) { a = local.Outer<slope=0.3>(x) y = local.Inner(a, top) }"
    source += function("Outer<slope>(v) => (w) { w = local.Inner<alpha: float = @slope>(v) }")
    source += function(
        "Inner<alpha: float = 0.5>(v, high) => (w) { r = LeakyRelu<alpha: float = @alpha>(v) w = Clip(r, , high) }"
    )
    x = floats(rng, 20)
    [y] = lite.load(saved(parsed(source, domains=["local"], top=np.float32(0.4)), tmp_path)).run(x)
    np.testing.assert_allclose(y, np.where(x < 0, x * 0.3 * 0.5, np.minimum(x, 0.4)), rtol=1e-6)


def test_a_function_that_calls_itself_meets_the_nesting_limit(tmp_path):
    source = "(float[n] x) => (float y) { y = local.Again(x) }" + function("Again(v) => (w) { w = local.Again(v) }")
    with pytest.raises(lite.LimitError, match=r"limits\.nesting"):
        lite.load(saved(parsed(source, domains=["local"]), tmp_path))


def test_functions_that_multiply_meet_the_node_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(lite.limits, "nodes", 1000)
    source = "(float[n] x) => (float y) { y = local.F14(x) }" + function("F0(v) => (w) { w = Identity(v) }")
    for i in range(14):
        source += function(f"F{i + 1}(v) => (w) {{ a = local.F{i}(v) b = local.F{i}(a) w = local.F{i}(b) }}")
    with pytest.raises(lite.LimitError, match=r"limits\.nodes"):
        lite.load(saved(parsed(source, domains=["local"]), tmp_path))


@pytest.mark.parametrize("condition", ["given", "fixed"])
def test_deep_branches_run_until_they_meet_the_nesting_limit(tmp_path, rng, condition, monkeypatch):
    body = "y0 = Neg(x)"
    for i in range(20):
        body = f"y{i + 1} = If({condition}) <then_branch = a() => (float[n] y{i}) {{ {body} }}, "
        body += "else_branch = b() => (float[n] z) { z = Abs(x) }>"
    model = parsed(f"(float[n] x, bool given) => (float y20) {{ {body} }}", fixed=True)
    check(saved(model, tmp_path), [floats(rng, 3), np.array(True)])
    monkeypatch.setattr(lite.limits, "nesting", 16)
    with pytest.raises(lite.LimitError, match=r"limits\.nesting"):
        lite.load(saved(model, tmp_path))


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    model = parsed(
        """(float[1,1,4,4] x, string[n] words, bool c) => (float y) {
            a = Frobnicate(x)  b = acme.Warp(a)  d = Relu<leak=0.1>(b)  e = Cast<to=17>(d)
            f = Resize<mode="lanczos">(x)  g = Frobnicate(f)
            y = If(c) <then_branch = t() => (float p) { p = Hidden(g) }, else_branch = u() => (float q) { q = Neg(g) }>
        }""",
        domains=["acme"],
    )
    with pytest.raises(lite.UnsupportedError) as caught:
        lite.load(saved(model, tmp_path))
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        'input "words": type string is not supported',
        'Frobnicate "a", "g": the operator is not supported',
        'acme.Warp "b": the operator is not supported',
        'Relu "d": attribute leak is not supported',
        'Cast "e": type float8e4m3fn is not supported',
        "Resize \"f\": mode='lanczos' is not supported",
        'Hidden "p": the operator is not supported',
    ]


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Relu(x)", 0, "opset 0 is not supported"),
        ("y = Relu(x)", 99, "opset 99 is not supported"),
        ("y = Add(x, ghost)", 21, 'Add "y": "ghost" is read, and nothing'),
        ("y = Add(x, z) z = Neg(y)", 21, "nothing before it gives it a value"),
        ("y = Neg(x) y = Abs(x)", 21, '"y" is given a value twice'),
        ("y = Add(x)", 21, r'Add "y": its input 1 \(y\) is missing'),
        ("y = Neg(x, x)", 21, "at most 1 inputs"),
        ("y = Concat(x, x)", 21, "attribute axis is missing"),
        ("y = Concat<axis=0.5>(x, x)", 21, "axis is of the wrong kind"),
        ("y = Softmax<axis=2>(x)", 21, "axis 2 does not exist"),
        ("y = Shape(x)", 21, "declared as float32, and the graph gives int64"),
        ("y = Conv(x, x)", 21, 'Conv "y"'),
    ],
)
def test_a_faulty_graph_is_explained_in_its_own_words(tmp_path, body, opset, message):
    with pytest.raises(lite.ModelError, match=message):
        lite.load(saved(parsed(f"(float[n,3] x) => (float y) {{ {body} }}", opset=opset), tmp_path))


def test_a_plugin_adds_an_operator_and_replaces_another_in_every_version(tmp_path):
    class Acme:
        @lite.hookimpl
        def lite_converters(self, format):
            def power(b, x, *, exponent: float = 2.0):
                return b.binary("elementwise_pow", x, exponent)

            return {"acme.Power": power, "Clip": lambda b, x, low, high: b.add(x, low)} if format == "onnx" else None

    model = parsed(
        "(float[n] x) => (float y) { p = acme.Power<exponent=3.0>(x) y = Clip<min=1.0>(p) }", opset=10, domains=["acme"]
    )
    lite.plugins.register(Acme(), "acme")
    try:
        assert lite.load(saved(model, tmp_path)).run([2.0])[0].tolist() == [9]
    finally:
        lite.plugins.unregister("acme")


def test_a_size_that_is_squared_again_and_again_wraps_as_data_does(tmp_path, rng):
    squarings = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(60))
    model = parsed(f"(float[n] x) => (int64 s60) {{ s0 = Size(x) {squarings} }}")
    check(saved(model, tmp_path), [floats(rng, 3)], [floats(rng, 6)])
