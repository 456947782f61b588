"""Kernels that take whole regions of a model."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import diagnostics, ops, sizes, testing
from lite_core.backend import Device, RegionKernel
from lite_core.graph import DeclaredInput, Port, specialisable
from lite_core.graph.nodes import as_tuple
from tests import corpus
from tests.graphs import DIGITS, floats, model_of, ops_of


def interpreter(graph):
    def run(resolve, *inputs):
        arrays = dict(zip(graph.inputs, inputs))
        for node in graph.nodes:
            operands = [x.constant if x.is_constant else arrays[x] for x in node.inputs]
            with np.errstate(all="ignore"):
                results = as_tuple(resolve(node.param).reference(*operands))
            arrays.update({y: np.asarray(result, y.dtype) for y, result in zip(node.outputs, results)})
        return [arrays[y] for y in graph.outputs]

    return run


@pytest.fixture
def npu(register):
    """Adds the target "npu" for the given ops. Returns a list that gains the ops of each region that it compiles."""

    def add(op, compile=interpreter, but=(), target="npu", layout="NCHW", tensors=False):
        regions = []

        class Engine(RegionKernel, op=op, place=lite.Place(target, "any", layout), priority=10):
            takes_tensors = tensors

            @classmethod
            def refuses(cls, node):
                return "not this one" if node.op in but else None

            def compile(self, graph):
                regions.append([node.op for node in graph.nodes])
                return compile(graph)

        targets = [lite.Target("npu", lambda options: Device("npu"), priority=-200)]
        register(lite_targets=lambda: targets, lite_kernels=lambda target: [Engine])
        return regions

    return add


def diamond(b, x):
    top = b.unary("sin", x)
    with b.source("Join", "bottom"):
        return b.add(b.unary("cos", top), b.unary("tanh", top))


X = np.float32([[0, 1, -2], [3, 0, 0.5]])
DIAMOND = np.cos(np.sin(X)) + np.tanh(np.sin(X))


@pytest.mark.parametrize(("but", "count"), [((), 1), (("tanh",), 2), (("cos", "tanh"), 2), (("sin",), 1)])
def test_a_path_that_leaves_and_comes_back_splits_a_region(npu, but, count):
    regions = npu("*", but=but)
    predictor = lite.Predictor(model_of(diamond, x=floats("n", 3)), target=["npu", "cpu"], strict=True)
    assert_allclose(predictor.run(X)[0], DIAMOND, atol=1e-6)
    assert len(regions) == ops_of(predictor).count("region") == count


def test_a_region_gathers_nodes_from_all_over_the_list_and_has_several_outputs(npu):
    def branches(b, x):
        return tuple(b.unary("tanh", b.unary(op, x)) for op in ("sin", "cos", "abs"))

    regions = npu(("sin", "cos", "abs"))
    results = lite.Predictor(model_of(branches, x=floats("n", 3)), target="npu").run(X)
    assert regions == [["sin", "cos", "abs"]]
    assert_allclose(results, np.tanh([np.sin(X), np.cos(X), abs(X)]), atol=1e-6)


@pytest.mark.parametrize("but", [(), ("elementwise_add", "sizes", "softmax")])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "resnet_pir")) for n in corpus.NAMES]
)
def test_the_corpus_runs_in_regions(npu, name, but):
    npu("*", but=but)
    predictor = lite.load(corpus.path(name), target="npu")
    for case in corpus.cases(name):
        case.check(predictor)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "any"])
def test_regions_on_another_plugins_target_get_their_layout(npu, layout):
    seen = set()

    def compile(graph):
        seen.update(node.param.channels_last for node in graph.nodes if node.op == "conv2d")
        return interpreter(graph)

    npu(("conv2d", "relu", "elementwise_add"), compile, target="cpu", layout=layout)
    predictor = lite.load(corpus.path("resnet_pir"), strict=True)
    corpus.cases("resnet_pir")[0].check(predictor)
    assert seen == {layout != "NCHW"} and (layout == "NCHW" or "transpose" not in ops_of(predictor)[1:-3])


def test_a_size_that_depends_on_data_ends_a_region_and_is_checked(npu):
    def pairs(b, x):
        y = b.unary("abs", x)
        found = b.cast(b.apply(ops.NonzeroParam(), y), "float32")
        return b.reshape(found, (found.type.size // 4, 4)), b.unary("sin", y)

    regions = npu("*")
    predictor = lite.Predictor(model_of(pairs, x=floats("n", 3)), target="npu", strict=True)
    assert_array_equal(np.sort(predictor.run(X)[0], None), np.sort(np.argwhere(X), None))
    assert [region[:2] for region in regions] == [["abs", "where_index"], ["cast", "reshape"]]
    with pytest.raises(lite.ShapeError, match="cannot reshape"):
        predictor.run(X[:, ::-1] * np.float32([1, 1, 0]))


def test_a_region_cannot_resolve_the_size_that_it_finds(npu):
    npu("where_index", lambda graph: lambda resolve, x: np.zeros(resolve(graph.outputs[0].shape), np.int64))
    with pytest.raises(lite.PluginError, match="depends on the data"):
        lite.Predictor(testing.single_op(ops.NonzeroParam(), floats("n", 3)), target="npu").run(X)


def test_a_loops_body_has_regions_of_its_own(npu):
    def loop(b, x):
        step = lambda index, y: [b.constant(True), diamond(b, y)]  # noqa: E731
        return b.counted_loop(b.constant(20), [x], step)[0]

    regions, expected = npu("*", but=("tanh",)), X
    for _ in range(20):
        expected = np.cos(np.sin(expected)) + np.tanh(np.sin(expected))
    assert_allclose(lite.Predictor(model_of(loop, x=floats("n", 3)), target="npu").run(X)[0], expected, atol=1e-5)
    assert len(regions) == 2


def test_each_variant_has_regions_of_its_own_and_they_share_their_weights(npu, rng):
    weight = rng.normal(size=(64, 64)).astype(np.float32)

    def translate(b, types, weights):
        x = b.input(types["x"])
        y = b.unary("sin", b.linear(x, b.constant(weights["w"])))
        y = b.reshape(y, (64,)) if b.specialise(sizes.equal(x.shape[0], 1), 0, 1) else y
        return b.model([Port("x", x)], [Port("y", y)])

    regions = npu("*")
    predictor = lite.Predictor(
        specialisable(translate, {"w": weight}, [DeclaredInput("x", np.dtype(np.float32), floats("n", 64).shape)]),
        target="npu",
    )
    for rows in (3, 1, 2, 1):
        x = rng.normal(size=(rows, 64)).astype(np.float32)
        assert_allclose(predictor.run(x)[0], np.sin(x @ weight).squeeze(), atol=1e-5, strict=True)
    assert len(regions) == 2 and predictor.memory.weights < 2 * weight.nbytes


def test_strict_refuses_what_the_region_kernel_leaves(npu):
    npu("*", but=("tanh",))
    with pytest.raises(lite.PlacementError, match=r'(?s)Join "bottom".*npu Engine: not this one'):
        lite.Predictor(model_of(diamond, x=floats("n", 3)), target="npu", strict=True)


def test_placement_profile_pickles_and_threads(npu, rng):
    npu("*", but=("softmax", "exp"))
    predictor, x = lite.load(DIGITS, target="npu"), rng.normal(size=(6, 1, 8, 8)).astype(np.float32)
    assert [(p.op, p.plugin) for p in predictor.placement] == [("region", "test_plugin"), ("softmax", "cpu")]
    region, softmax = diagnostics.profile(predictor, x, 1).ops
    assert (region.kernel, softmax.target) == ("Engine", "cpu") and region.flops > 0 and len(region.origins) > 3
    [expected], twin = lite.load(DIGITS).run(x), pickle.loads(pickle.dumps(predictor))
    with ThreadPoolExecutor(3) as pool:
        for count, [y] in enumerate(pool.map(lambda count: twin.run(x[:count]), range(1, 7)), 1):
            assert_allclose(y, expected[:count], atol=1e-5)


def test_diff_finds_the_wrong_op_within_a_region(npu):
    def tanh_as_sine(graph):
        for node in graph.nodes:
            node.param = ops.UnaryParam(op="sin") if node.op == "tanh" else node.param
        return interpreter(graph)

    def chain(b, x):
        for op in ("cos", "exp", "tanh", "abs"):
            with b.source(op):
                x = b.unary(op, x)
        return x

    npu("*", tanh_as_sine)
    assert diagnostics.diff(model_of(chain, x=floats("n", 3)), X, {"target": "npu"}).first_op == "tanh"


def test_results_are_the_callers_own_though_the_engine_reuses_its_buffer(npu):
    buffer = np.empty_like(X)
    npu("sin", lambda graph: lambda resolve, x: np.sin(x, out=buffer))
    predictor = lite.Predictor(testing.single_op(ops.UnaryParam(op="sin"), floats(2, 3)), target="npu")
    [first], _ = predictor.run(X), predictor.run(X + 1)
    assert_array_equal(first, np.sin(X))


def test_a_kernel_may_take_tensors_on_its_device(npu, backend):
    def compile(graph):
        return lambda resolve, x: lite.Tensor.from_numpy(np.tanh(x.numpy()) * (x.target == backend))

    npu("tanh", compile, target=backend, tensors=True)
    assert_allclose(lite.Predictor(model_of(diamond, x=floats("n", 3)), target=backend).run(X)[0], DIAMOND, atol=1e-6)


@pytest.mark.parametrize(
    ("compile", "problem"),
    [
        (lambda graph: 1 / 0, "Engine.compile for the region from .*ZeroDivisionError"),
        (lambda graph: None, "gave NoneType, not a function"),
        (lambda graph: lambda resolve, x: {}[1], "Engine for the region from .*KeyError"),
        (lambda graph: lambda resolve, x: np.sin(x, out=x), "read-only"),
        (lambda graph: lambda resolve, x: None, "gave NoneType"),
        (lambda graph: lambda resolve, x: [x, x], "gave 2 results, not 1"),
        (lambda graph: lambda resolve, x: x.T, r"float32\[3, 2\].*not a tensor of float32\[2, 3\]"),
        (lambda graph: lambda resolve, x: x.astype(float), r"float64.*not a tensor of float32"),
    ],
)
def test_mistakes_name_the_plugin(npu, compile, problem):
    npu("*", compile)
    with pytest.raises(lite.PluginError, match=f'^plugin "test_plugin": .*{problem}'):
        lite.Predictor(model_of(diamond, x=floats("n", 3)), target="npu").run(X)


def test_the_weights_that_an_engine_has_copied_are_freed(npu):
    def compile(graph):
        weight = graph.nodes[0].inputs[1].constant.astype(np.float16)
        return lambda resolve, x: x @ weight.astype(np.float32)

    npu("fc", compile)
    weight = np.ones((512, 512), np.float32)
    model, original = testing.single_op(ops.FcParam(), floats("n", 512), weight), weakref.ref(weight)
    model.graph.is_disposable = True
    del weight
    gc.disable()
    try:
        predictor = lite.Predictor(model, target="npu")
        assert original() is None and predictor.memory.weights == 512 * 512 * 2
    finally:
        gc.enable()
    assert_array_equal(predictor.run(np.ones((1, 512), np.float32))[0], 512)


def test_launch_runs_a_region_of_one_op(npu):
    npu("softmax")
    reports = testing.check("npu", ops=["softmax"])
    assert reports and [str(report) for report in reports if not report.passed] == []
