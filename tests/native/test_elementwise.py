"""Elementwise ops that a plugin gives as an expression or as a snippet of C."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import lite_core as lite
from lite_core import ops, testing
from lite_core.toolkit.elementwise import ExpressionKernel, SnippetKernel
from tests import corpus
from tests.graphs import floats, model_of, ops_of

# These are not hard swish, so a result shows whose code ran.
CUBES = {
    "expression": (ExpressionKernel, {"expression": "x * x * x if x > 0 else -1"}),
    "snippet": (SnippetKernel, {"snippet": "x > 0 ? x * x * x : -1  // return the cube"}),
    "statements": (SnippetKernel, {"snippet": "if (x > 0) { return x * x * x; }\nreturn -1;"}),
}


def cube(x):
    return np.where(x > 0, x**3, -1)


@attrs.frozen
class LerpParam(lite.Param):
    ops = ("lerp",)
    gain: float = 1
    most: float = np.inf

    def infer(self, x, y, z):
        return x.with_shape(lite.sizes.broadcast_shapes(x.shape, y.shape, z.shape))

    def reference(self, x, y, z):
        return np.minimum((x + (y - x) * z) * self.gain, self.most)


@pytest.mark.parametrize("form", CUBES)
def test_a_core_op_is_replaced_inside_chains_and_epilogues(context, install, form, rng):
    weight = rng.integers(-2, 3, (8, 4, 1, 1)).astype(np.float32)

    def layers(b, x):
        y = b.apply(ops.ConvParam(), x, b.constant(weight))
        return b.add(b.unary("hard_swish", y), 1), b.unary("hard_swish", b.mul(b.unary("hard_swish", x), 2))

    model = model_of(layers, x=floats(1, 4, "h", "w"))
    ours = ops_of(lite.Predictor(model, target=context, strict=True))
    base, members = CUBES[form]
    install(context.target, "hard_swish", base, **members)
    predictor = lite.Predictor(model, target=context, strict=True)
    assert ops_of(predictor) == ours
    for shape in ((1, 4, 3, 5), (1, 4, 13, 11)):
        x = rng.integers(-2, 3, shape).astype(np.float32)
        after_layer, chained = predictor.run(x)
        assert_array_equal(after_layer, cube(np.einsum("nchw,oc->nohw", x, weight[..., 0, 0])) + 1)
        assert_array_equal(chained, cube(cube(x) * 2))


@pytest.mark.parametrize(
    ("base", "members"),
    [
        (ExpressionKernel, {"expression": "min((x + (y - x) * z) * gain, most)"}),
        (SnippetKernel, {"snippet": "fmin((x + (y - x) * z) * gain, most)"}),
    ],
)
def test_a_new_op_has_fields_and_operands_that_broadcast(context, install, base, members, rng):
    def lerps(b, x, y):
        return b.apply(LerpParam(-2, 3), b.apply(LerpParam(0.5), x, y, b.constant(0.25, np.float32)), x, y)

    install(context.target, "lerp", base, **members)
    predictor = lite.Predictor(model_of(lerps, x=floats(3, "n"), y=floats(3, 1)), target=context, strict=True)
    assert ops_of(predictor) == ["elementwise_chain"]
    for length in (1, 700):
        x, y = (rng.integers(-9, 9, (3, columns)).astype(np.float32) for columns in (length, 1))
        first = (x + (y - x) / 4) / 2
        assert_array_equal(predictor.run(x, y)[0], np.minimum((first + (x - first) * y) * -2, 3))


def test_a_new_op_that_expands_needs_no_kernel(context):
    class Expanding(LerpParam):
        def expand(self, b, x, y, z):
            return b.add(x, b.mul(b.sub(y, x), z))

    model = testing.single_op(Expanding(), floats("n"), floats("n"), np.full((), 0.25, np.float32))
    predictor = lite.Predictor(model, target=context, strict=True)
    assert ops_of(predictor) == ["elementwise_chain"]
    assert_array_equal(predictor.run(np.float32([0, 8]), np.float32([4, 0]))[0], [1, 6])


SNIPPETS = {
    "elementwise_add": "x + y",
    "elementwise_mul": "x * y",
    "relu": "x < 0 ? 0 : x",
    "sigmoid": "1 / (1 + exp(-x))",
    "clip": "x < low ? low : x > high ? high : x",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unet_pir", "bert_pir", "crnn_pir"])
def test_models_keep_paddles_answers_with_snippets_in_every_fusion(context, install, name):
    for op, snippet in SNIPPETS.items():
        install(context.target, op, SnippetKernel, name=op, snippet=snippet)
    predictor, case = lite.load(corpus.path(name), target=context), corpus.cases(name)[0]
    for result, expected in zip(predictor.run(**case.inputs), case.outputs, strict=True):
        corpus.assert_close(result, expected)


def run_expression(install, expression, x):
    install("cpu", "mish", ExpressionKernel, expression=expression)
    return lite.Predictor(testing.single_op(ops.UnaryParam(op="mish"), floats("n")), strict=True).run(x)[0]


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("x * clip(x + 3, 0, 6) / 6", lambda x: x * np.clip(x + 3, 0, 6) / 6),
        ("0.5 * x * (1 + erf(x / sqrt(2)))", lambda x: x * special.ndtr(x)),
        (
            "where(x <= -1, abs(x) ** 0.5, max(-x, x % 2) * pi)",
            lambda x: np.where(x <= -1, abs(x) ** 0.5, np.maximum(-x, x % 2) * np.pi),
        ),
        ("x >= 0", lambda x: x >= 0),
        ("1 / 4", lambda x: np.full_like(x, 0.25)),
        ("x", lambda x: x),
    ],
)
def test_expressions_mean_what_they_do_in_numpy(install, expression, answer):
    x = np.linspace(-5, 5, 41, dtype=np.float32)
    assert_allclose(run_expression(install, expression, x), answer(x.astype(np.float64)), atol=2e-6)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x +", "invalid syntax"),
        ("x * y", "y is none of x, "),
        ("gamma(x)", r"no core op does gamma\(x\)"),
        ("0 < x < 1", "no core op does"),
        ("min(x, x > 0)", "differ in type"),
        ("2 * mish(x)", "the op that it replaces"),
    ],
)
def test_a_wrong_expression_names_its_kernel(install, expression, message):
    with pytest.raises(lite.PluginError, match=f"Theirs.*{message}"):
        run_expression(install, expression, np.ones(1, np.float32))


def test_a_wrong_snippet_is_reported_at_load(context, install):
    install(context.target, "mish", SnippetKernel, snippet="x * misspelt")
    with pytest.raises(lite.PluginError, match=r'(?s)^plugin "Theirs": kernel Theirs .* did not compile.*misspelt'):
        lite.Predictor(testing.single_op(ops.UnaryParam(op="mish"), floats("n")), target=context)


def test_a_snippet_must_be_for_an_elementwise_op(install):
    install("cpu", "reduce_sum", SnippetKernel, snippet="x")
    with pytest.raises(lite.PluginError, match="not elementwise"):
        lite.Predictor(model_of(lambda b, x: b.reduce("sum", x, [0]), x=floats(3, 2)))


@attrs.frozen
class HiddenFieldParam(lite.Param):
    ops = ("hidden_field",)
    x: float = 7

    def infer(self, x):
        return x


def run_with(install, base, text):
    install("cpu", "hidden_field", base, snippet=text, expression=text)
    return lite.Predictor(testing.single_op(HiddenFieldParam(), floats("n"))).run(np.float32([-2.5, 0.5]))[0]


@pytest.mark.parametrize("base", [ExpressionKernel, SnippetKernel])
def test_everyday_formulas_mean_the_same_in_both_forms(install, base):
    assert_array_equal(run_with(install, base, "abs(x) + max(x, 0.25) +\n min(x, 0) * (x < 0)"), [0.25, 1])


@pytest.mark.parametrize("snippet", ["", "if (x > 0) return x;", "labs(x)"])
def test_c_that_would_give_garbage_is_refused(install, snippet):
    with pytest.raises(lite.PluginError, match='plugin "Theirs"'):
        run_with(install, SnippetKernel, snippet)
