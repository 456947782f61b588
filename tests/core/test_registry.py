import platform

import numpy as np
import pytest

import lite_core as lite
from lite_core import ops

registry = lite.KernelRegistry.default()


def kernel_for(param, target="cpu"):
    kernel = registry.create(param.op, target)[0]
    kernel.set_param(param)
    return kernel


def test_any_matches_from_either_side_and_the_best_comes_first():
    assert [k.precision for k in registry.create("elementwise_mul", "cpu")] == ["float32", "any"]
    assert [k.precision for k in registry.create("elementwise_mul", "cpu", "int64", "NCHW")] == ["any"]
    assert registry.create("elementwise_mul", "any")[-1].target == "host"


@pytest.mark.parametrize("query", [("no_such_op", "cpu"), ("no_such_op", "host"), ("concat", "tpu")])
def test_what_is_not_there_gives_an_empty_list(query):
    assert registry.create(*query) == []


def test_the_name_of_this_machines_processor_means_cpu():
    ours, other = ("x86", "arm") if platform.machine() in ("x86_64", "AMD64") else ("arm", "x86")
    [kernel, *_] = registry.create("concat", ours)
    assert (kernel.target, lite.Context(ours).target, registry.create("concat", other)) == ("cpu", "cpu", [])
    assert kernel.doc


def test_related_ops_share_a_param_class():
    kernel = registry.create("elementwise_mul", "cpu")[0]
    kernel.set_param(lite.ElementwiseParam())
    assert kernel.launch(np.float32([2, 3]), np.float32([4, 5])).numpy().tolist() == [8, 15]


def test_launch_fills_out(target):
    kernel, context = kernel_for(lite.ConcatParam(0), target), lite.Context(target)
    kernel.set_context(context)
    out = lite.Tensor.empty((3,), "float32", context)
    assert kernel.launch(np.float32([1]), np.float32([2, 3]), out=out) is out
    assert out.numpy().tolist() == [1, 2, 3]
    with pytest.raises(lite.InputError, match="cannot go in out"):
        kernel.launch(np.float32([1]), np.float32([2]), out=out)


def test_weights_that_change_between_launches_are_packed_again(target):
    kernel, x = kernel_for(ops.FcParam(), target), np.ones((1, 2), np.float32)
    assert [kernel.launch(x, np.full((2, 1), k, np.float32)).numpy().item() for k in (1, 3, 3)] == [2, 6, 6]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: registry.create("concat", "cpu")[0].launch(np.ones(1)), "set_param"),
        (lambda: registry.create("concat", "cpu")[0].set_param(lite.ElementwiseParam()), "not 'concat'"),
        (lambda: kernel_for(lite.ConcatParam(0)).set_context(lite.Context("host")), 'Context\\("cpu"\\)'),
        (lambda: kernel_for(lite.ConcatParam(2)).launch(np.ones(1), np.ones(1)), "axis 2"),
        (lambda: kernel_for(lite.ElementwiseParam()).launch(np.ones(2, "f")), "1 operands"),
        (lambda: kernel_for(lite.ElementwiseParam()).launch(np.ones(2, "f"), np.ones(3, "f")), "do not broadcast"),
        (lambda: kernel_for(lite.ElementwiseParam()).launch(np.ones(2, "i"), np.ones(2, "i")), "takes float32"),
        (lambda: kernel_for(lite.SearchGrnnParam(1, 1)).launch(*[np.ones((3, 1), "f")] * 3), "needs a LoD"),
        (lambda: kernel_for(lite.WriteToArrayParam()).launch(np.ones(1), -1), "slot -1"),
        (lambda: lite.ConcatParam(axis="1"), "must be an integer"),
        (lambda: lite.SearchGrnnParam(6, 0), "num_hidden must be a positive"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(lite.LiteError, match=message):
        mistake()
