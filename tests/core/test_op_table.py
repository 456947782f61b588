"""`lite ops` says what really happens to a model of one op under strict=True."""

import numpy as np
import pytest

import lite_core as lite
from lite_core import diagnostics, ops, sizes, testing
from lite_core.backend import CompositeKernel, Device
from lite_core.graph import GraphBuilder, Port
from lite_core.testing.cases import operand_types
from tests.graphs import floats

SOFTMAX_PARTS = ["reduce_max", "elementwise_sub", "exp", "reduce_sum", "elementwise_div"]


def integers(*shape):
    return lite.TensorType(np.int64, shape)


def open_range():
    b = GraphBuilder()
    x = b.input(lite.TensorType(np.float32, (sizes.symbol("n"),)))
    return b.model([Port("x", x)], [Port("y", b.arange(x.shape[0]))])


def quantised_lstm():
    weights = np.ones((1, 2, 8), np.int8), np.ones((1, 8), np.float32), np.zeros((1, 8), np.int32)
    return testing.single_op(ops.QuantisedLstmParam(), floats(3, 1, 1, 8), *weights, floats(2, 1, 1, 2), integers(1))


WITHOUT_A_CASE = {
    "range": open_range,
    "quantised_lstm": quantised_lstm,
}


def is_placed(op, target):
    if op in WITHOUT_A_CASE:
        model = WITHOUT_A_CASE[op]()
    else:
        case = next(case for case in testing.conformance_cases() if case.param.op == op)
        model = testing.single_op(case.param, *operand_types(case))
    try:
        lite.Predictor(model, target=target, strict=True, optimize=False)
    except lite.PlacementError:
        return False
    return True


def checked_column(target):
    column = {op: row[target] for op, row in diagnostics.op_table().items()}
    assert {op: is_placed(op, target) for op in column} == {op: bool(entry) for op, entry in column.items()}
    return {op: entry for op, entry in column.items() if entry}


def test_an_installed_target_takes_exactly_the_ops_that_the_table_gives_it(sweep_target):
    assert checked_column(sweep_target)["conv3d"] == "yes"


class SoftmaxAsParts(CompositeKernel, op="softmax", place=lite.Place("small")):
    @classmethod
    def expand(cls, builder, node):
        return node.param.expand(builder, *node.inputs)


@pytest.mark.parametrize(
    ("own", "composite", "further"),
    [
        (["relu"], [], {}),
        (["relu"], [SoftmaxAsParts], {}),
        (SOFTMAX_PARTS, [SoftmaxAsParts], {"softmax": "yes"}),
        (SOFTMAX_PARTS[1:], [], {}),
        (["matmul", "elementwise_add", *SOFTMAX_PARTS], [], {"fc": "as parts", "softmax": "as parts"}),
        (["reshape", "pool2d"], [], {"pool3d": "as parts"}),
    ],
    ids=["no parts", "a composite without parts", "a composite", "all parts but one", "products", "pooling"],
)
def test_a_strangers_target_runs_an_op_as_parts_only_if_it_has_them_all(register, own, composite, further):
    class Plain(lite.NumpyKernel, op=own, place=lite.Place("small")):
        pass

    register(
        lite_targets=lambda: [lite.Target("small", lambda options: Device("small", "a test"))],
        lite_kernels=lambda target: [Plain, *composite],
    )
    assert checked_column("small") == dict.fromkeys(own, "yes") | further
