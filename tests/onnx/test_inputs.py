"""Inputs that a file declares loosely: names of axes, no rank, defaults and optionals. ONNX Runtime is the judge."""

import numpy as np
import onnx
import pytest

import lite_core as lite
import lite_onnx
from lite_core import diagnostics
from tests.graphs import variants_of
from tests.onnx.graphs import assert_matches, check, parsed, reference_session, saved


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def test_axes_of_one_name_may_differ(tmp_path, rng, target):
    model = parsed("(float[n,4] images, float[n,4] texts) => (float y) { y = Gemm<transB=1>(images, texts) }")
    calls = [[normal(rng, a, 4), normal(rng, b, 4)] for a, b in [(2, 2), (1, 3), (5, 5), (4, 2), (1, 3)]]
    assert variants_of(check(saved(model, tmp_path), *calls, target=target, strict=True)) == 2


def test_axes_of_one_name_keep_one_plan_while_they_are_equal(tmp_path, rng):
    model = parsed("(float[n,4] x, float[n,4] z) => (float y) { y = Add(x, z) }")
    assert variants_of(check(saved(model, tmp_path), *([normal(rng, n, 4)] * 2 for n in (1, 2, 3)))) == 1


def test_axes_of_one_name_may_differ_though_the_file_holds_inferred_shapes(tmp_path, rng):
    model = parsed("(float[n,length] past, float[n,length] x) => (float y) { e = Exp(x) y = Concat<axis=1>(past, e) }")
    check(saved(onnx.shape_inference.infer_shapes(model), tmp_path), [normal(rng, 2, 5), normal(rng, 2, 1)])


def test_axes_of_one_name_that_an_op_needs_equal_are_refused_by_that_op(tmp_path, rng):
    predictor = lite.load(saved(parsed("(float[n] x, float[n] z) => (float y) { y = Add(x, z) }"), tmp_path))
    with pytest.raises(lite.ShapeError, match=r'Add "y": shapes \[3\] and \[2\] do not broadcast'):
        predictor.run(normal(rng, 3), normal(rng, 2))
    assert predictor.run([1, 2], [3])[0].tolist() == [4, 5]


def test_an_input_without_a_rank_takes_any(tmp_path, rng, target):
    model = parsed("(float[] x) => (float y) { p = MatMul(x, w)  y = Softmax(p) }", w=normal(rng, 4, 3))
    calls = [[normal(rng, *shape)] for shape in [(2, 4), (4,), (2, 5, 4), (7, 4)]]
    predictor = check(saved(model, tmp_path), *calls, target=target, strict=True)
    assert not predictor.inputs[0].has_rank
    assert variants_of(predictor) == 3


def test_a_rank_that_the_graph_cannot_take_is_the_callers_mistake(tmp_path, rng):
    predictor = lite.load(saved(parsed("(float[] x) => (float y) { y = Transpose<perm=[1,0]>(x) }"), tmp_path))
    for _ in range(2):
        with pytest.raises(lite.ShapeError, match=r'input "x" of shape \[3\]: Transpose "y"'):
            predictor.run(normal(rng, 3))
    assert predictor.run(normal(rng, 3, 2))[0].shape == (2, 3)


def test_a_model_without_ranks_is_still_refused_at_load_for_what_is_unsupported(tmp_path):
    with pytest.raises(lite.UnsupportedError, match='Frobnicate "y"'):
        lite.load(saved(parsed("(float[] x) => (float y) { y = Frobnicate(x) }"), tmp_path))


def test_a_side_that_is_meant_for_another_rank_fails_only_if_it_is_taken(tmp_path, rng):
    graph = """(float[] x, bool is_matrix) => (float y) { y = If(is_matrix) <
        then_branch = a () => (float[] t) { t = Transpose<perm=[1,0]>(x) },
        else_branch = b () => (float[] n) { n = Neg(x) }> }"""
    calls = [normal(rng, 3), np.array(False)], [normal(rng, 3, 2), np.array(True)]
    with pytest.raises(lite.ShapeError, match='Transpose "t"'):
        check(saved(parsed(graph), tmp_path), *calls).run(normal(rng, 3), True)


def test_diagnostics_take_the_shape_of_an_input_without_a_rank(tmp_path, rng):
    path = saved(parsed("(float[] x) => (float y) { y = MatMul(x, w) }", w=normal(rng, 4, 3)), tmp_path)
    with pytest.raises(lite.InputError, match='"x" declares no shape'):
        diagnostics.inspect(lite.load(path))
    assert diagnostics.inspect(lite.load(path), {"x": (2, 4)}).flops == 2 * 2 * 4 * 3
    assert diagnostics.diff(lite.read_model(path), {"x": normal(rng, 2, 4)}, {"target": "cpu"}).verdict == "same"


def test_an_initializer_is_the_default_of_the_input_of_its_name(tmp_path, rng, target):
    graph = "(float[4,k] w, float[n,4] x, float gain) => (float y) { p = MatMul(x, w)  y = Mul(p, gain) }"
    path = saved(parsed(graph, w=normal(rng, 4, 3), gain=np.float32(2)), tmp_path)
    x, w, gain = normal(rng, 2, 4), normal(rng, 4, 5), np.array(5, np.float32)
    calls = [{"x": x}, {"x": x, "gain": gain}, {"w": w, "x": x}, {"x": x, "gain": gain, "w": w}, {"x": x}]
    predictor = check(path, *(call for call in calls for _ in range(2)), target=target, strict=True)
    assert [port.name for port in predictor.inputs] == ["x"]
    ours, theirs = lite_onnx.InferenceSession(path), reference_session(path)
    assert [port.name for port in ours.get_overridable_initializers()] == ["w", "gain"]
    np.testing.assert_allclose(ours.run(None, calls[1]), theirs.run(None, calls[1]), rtol=1e-5)


def test_files_that_predate_defaults_list_weights_that_cannot_be_fed(tmp_path):
    model = parsed("(float[n] x, float gain) => (float y) { y = Mul(x, gain) }", opset=8, gain=np.float32(2))
    model.ir_version = 3
    with pytest.raises(lite.InputError, match='"gain" is not one of'):
        lite.load(saved(model, tmp_path)).run(x=[1], gain=3)


OPTIONAL_BIAS = """given = OptionalHasElement(bias)
    y = If(given) <then_branch = t () => (float[3] a) { v = OptionalGetElement(bias)  a = Add(x, v) },
                   else_branch = e () => (float[3] b) { b = Identity(x) }>"""


def test_an_optional_input_may_be_left_out(tmp_path, rng, target):
    path = saved(parsed(f"(float[3] x, optional(float[3]) bias) => (float y) {{ {OPTIONAL_BIAS} }}"), tmp_path)
    x, theirs = normal(rng, 3), reference_session(path)
    predictor = check(path, {"x": x}, {"x": x, "bias": x}, target=target, strict=True)
    assert_matches(predictor, theirs, {"x": x, "bias": None})
    assert predictor.run(x)[0].tolist() == x.tolist()
    ours = lite_onnx.InferenceSession(path)
    assert [port.type for port in ours.get_inputs()] == [port.type for port in theirs.get_inputs()]


def test_a_branch_may_give_an_optional_without_an_element(tmp_path, rng):
    graph = f"""(float[3] x, bool c) => (float y) {{
        bias = If(c) <then_branch = p () => (optional(float[3]) some) {{ some = Optional(x) }},
                      else_branch = q () => (optional(float[3]) none) {{ none = Optional<type=float[3]>() }}>
        {OPTIONAL_BIAS} }}"""
    check(saved(parsed(graph), tmp_path), *([normal(rng, 3), np.array(c)] for c in (True, False, True)))
