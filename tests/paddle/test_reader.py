"""What the reader refuses, and how a third party extends it."""

import attrs
import numpy as np
import pytest

import lite_core as lite
from lite_paddle.converters import CONVERTERS
from lite_paddle.reader import read_model
from tests import corpus
from tests.paddle.programs import operator, pir_program, protobuf_program

X = np.array([[-1, 0.5, 2], [3, -4, 0]], np.float32)


def load(program, **converters):
    return lite.Predictor(read_model(program, converters={**CONVERTERS, **converters}), target="host")


def unary(kind, **attributes):
    return operator(kind, {"X": "x"}, {"Out": "y"}, **attributes)


@attrs.frozen
class CubeParam(lite.Param):
    ops = ("cube",)

    def infer(self, x):
        return x

    def reference(self, x):
        return x**3


def test_every_unsupported_operator_is_named_at_once():
    loop = operator("while", {"Condition": "x"}, {}, sub_block=1)
    program = protobuf_program(unary("warp"), unary("relu"), unary("warp"), loop, blocks=[[unary("hidden")]])
    with pytest.raises(lite.UnsupportedError, match=r"hidden, warp \(x2\)\."):
        load(program)
    with pytest.raises(lite.UnsupportedError, match=r"custom_op\.mine, pd_op\.warp\."):
        load(pir_program("1.warp", "1.relu", "3.mine"))


@pytest.mark.parametrize(
    "program",
    [protobuf_program(unary("cube")), pir_program("1.cube"), pir_program("3.cube")],
    ids=["protobuf", "pir", "custom"],
)
def test_a_plain_function_adds_an_operator_in_every_format(program):
    predictor = load(program, cube=lambda builder, op: builder.apply(CubeParam(), op.input("X")))
    np.testing.assert_array_equal(predictor.run(X)[0], X**3)


@pytest.mark.parametrize("program", [protobuf_program(unary("relu")), pir_program("1.relu")], ids=["protobuf", "pir"])
def test_a_plain_function_replaces_one_of_ours(program):
    predictor = load(program, relu=lambda builder, op: builder.mul(op.input(), 2))
    np.testing.assert_array_equal(predictor.run(X)[0], 2 * X)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("pool2d", {"pooling_type": "median"}),
        ("pad2d", {"mode": "mirror", "paddings": [1, 1, 1, 1]}),
        ("dropout", {"dropout_implementation": "other"}),
        ("pixel_shuffle", {"data_format": "CHWN"}),
        ("scale", {"activation_type": "relu"}),
        ("relu", {"fuse_activation": "gelu"}),
    ],
)
def test_an_attribute_value_that_is_not_implemented_is_refused_at_load(kind, attributes):
    name, value = next(iter(attributes.items()))
    with pytest.raises(lite.UnsupportedError, match=f"{kind} \"y\": {name}='{value}' is not supported"):
        load(protobuf_program(unary(kind, **attributes), shape=(1, 4, 4, 4)))


def test_a_block_that_contains_itself_is_refused():
    loop = operator("while", {"Condition": "x"}, {}, sub_block=1)
    with pytest.raises(lite.ModelError, match="block 1 is missing or is used twice"):
        load(protobuf_program(loop, unary("relu"), blocks=[[loop]]))


def test_reading_a_variable_that_nothing_wrote_names_both():
    with pytest.raises(lite.ModelError, match=r'relu "y": it reads "ghost"'):
        load(protobuf_program(operator("relu", {"X": "ghost"}, {"Out": "y"})))


def test_inputs_keep_their_order_names_and_open_axes():
    for name in ("bert_legacy", "bert_pir"):
        inputs = lite.read_model(corpus.path(name)).inputs
        assert [item.name for item in inputs] == ["input_ids", "token_type_ids", "attention_mask"]
        assert all(item.dtype == np.int64 and not any(isinstance(size, int) for size in item.shape) for item in inputs)


def test_a_missing_or_inconsistent_lod_names_the_input_and_leaves_the_predictor_usable():
    predictor, case = lite.load(corpus.path("lac_fluid"), target="host"), corpus.cases("lac_fluid")[0]
    ids = case.inputs["ids"].numpy()
    for lod in ([], [[0, 1], [0, len(ids)]]):
        with pytest.raises(lite.InputError, match=r'input "ids".*LoD'):
            predictor.run(lite.Tensor.from_numpy(ids, lod=lod))
    case.check(predictor)


def test_a_sequence_operator_on_an_input_declared_without_lod_takes_one_level():
    predictor = load(protobuf_program(unary("sequence_pool", pooltype="SUM")))
    np.testing.assert_array_equal(predictor.run(lite.Tensor.from_numpy(X, lod=[[0, 2]]))[0], X.sum(0, keepdims=True))


def test_pooling_consumes_one_level_of_two():
    predictor = load(protobuf_program(unary("sequence_pool", pooltype="MAX"), lod_level=2))
    [y] = predictor.run_tensors(lite.Tensor.from_numpy(np.vstack([X, -X]), lod=[[0, 2, 3], [0, 2, 3, 4]]))
    np.testing.assert_array_equal(y.numpy(), [X.max(0), *-X])
    assert [list(level) for level in y.lod] == [[0, 2, 3]]


def test_offsets_that_a_model_sets_are_checked():
    with pytest.raises(lite.InputError, match=r"LoD \[0, 1, 5\] does not divide 2 rows"):
        load(protobuf_program(unary("lod_reset", target_lod=[0, 1, 5]))).run(X)


@pytest.mark.parametrize(
    ("kind", "attributes", "mean", "deviation"),
    [
        ("uniform_random", {"min": 2.0, "max": 8.0}, 5, 3**0.5),
        ("gaussian_random", {"mean": -1.0, "std": 0.5}, -1, 0.5),
        ("randint", {"low": 0, "high": 2}, 0.5, 0.5),
    ],
)
def test_random_operators_follow_their_distribution_and_draw_anew(kind, attributes, mean, deviation):
    predictor = load(protobuf_program(operator(kind, {}, {"Out": "y"}, shape=[100_000], **attributes)))
    [first], [second] = predictor.run(X), predictor.run(X)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.05)
    assert not np.array_equal(first, second)


def assertion_that_the_sum_is_positive():
    return [
        operator("reduce_sum", {"X": "x"}, {"Out": "sum"}, reduce_all=True),
        operator("fill_constant", {}, {"Out": "zero"}, shape=[1], value=0.0, dtype=5),
        operator("greater_than", {"X": "sum", "Y": "zero"}, {"Out": "holds"}),
        operator("assert", {"Cond": "holds"}, {}),
    ]


def test_an_assertion_holds_though_no_output_depends_on_it():
    predictor = load(protobuf_program(*assertion_that_the_sum_is_positive(), unary("relu")))
    np.testing.assert_array_equal(predictor.run(X)[0], X.clip(0))
    with pytest.raises(lite.InputError, match="an assertion in the model failed"):
        predictor.run(-X)


def test_an_assertion_in_a_branch_without_results_holds_only_where_it_is_taken():
    any_set = operator("reduce_any", {"X": "x"}, {"Out": "taken"}, reduce_all=True)
    branch = operator("conditional_block", {"Cond": "taken"}, {}, sub_block=1, is_scalar_condition=True)
    predictor = load(protobuf_program(any_set, branch, unary("relu"), blocks=[assertion_that_the_sum_is_positive()]))
    for x in (X, 0 * X):
        np.testing.assert_array_equal(predictor.run(x)[0], x.clip(0))
    with pytest.raises(lite.InputError, match="an assertion in the model failed"):
        predictor.run(-X)


def test_a_sequence_longer_than_its_padding_is_refused_and_not_cut():
    zero = operator("fill_constant", {}, {"Out": "zero"}, shape=[1], value=0.0, dtype=5)
    pad = operator("sequence_pad", {"X": "x", "PadValue": "zero"}, {"Out": "y"}, padded_length=1)
    predictor = load(protobuf_program(zero, pad, lod_level=1))
    np.testing.assert_array_equal(predictor.run(lite.Tensor.from_numpy(X, lod=[[0, 1, 2]]))[0], X[:, None])
    with pytest.raises(lite.InputError, match="a sequence of 2 does not fit in 1"):
        predictor.run(lite.Tensor.from_numpy(X, lod=[[0, 2]]))


def test_regions_that_name_no_image_are_refused_for_a_batch():
    boxes = operator("fill_constant", {}, {"Out": "boxes"}, shape=[2, 4], value=1.0, dtype=5)
    align = operator("roi_align", {"X": "x", "ROIs": "boxes"}, {"Out": "y"})
    predictor = load(protobuf_program(boxes, align, shape=(-1, 1, 4, 4)))
    np.testing.assert_array_equal(predictor.run(np.ones((1, 1, 4, 4), np.float32))[0], np.ones((2, 1, 1, 1)))
    with pytest.raises(lite.InputError, match="2 images, and regions for 1"):
        predictor.run(np.ones((2, 1, 4, 4), np.float32))


def test_a_flag_or_a_choice_may_come_from_a_constant_input():
    def scaled(builder, op):
        return builder.mul(op.input(), op.choice("Zero", {0: 2}) + op.flag("Zero"))

    zero = operator("fill_constant", {}, {"Out": "zero"}, shape=[1], value=0.0, dtype=2)
    program = protobuf_program(zero, operator("scaled", {"X": "x", "Zero": "zero"}, {"Out": "y"}))
    np.testing.assert_array_equal(load(program, scaled=scaled).run(X)[0], 2 * X)
