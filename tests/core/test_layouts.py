"""A kernel gets the layout that its `Place` names, and its plugin's own fusion still works."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special

import lite_core as lite
from lite_core import ops, testing
from lite_core.graph import matching, rewrite
from lite_core.toolkit import pipeline
from tests.corpus import assert_close
from tests.graphs import floats, model_of, ops_of
from tests.random_graphs import random_model

_rng = np.random.default_rng(0)
WEIGHT = _rng.normal(size=(6, 6, 3, 3)).astype(np.float32) / 4
SCALES = _rng.normal(size=(6, 1, 1)).astype(np.float32)
X = _rng.normal(size=(2, 6, 9, 11)).astype(np.float32)
FIRST, LAST = (2, 6, 7, 9), (2, 7, 9, 6)  # after one convolution


def correlate(x):
    return np.stack([[signal.correlate(image, weight, "valid")[0] for weight in WEIGHT] for image in x])


def conv(b, x):
    return b.apply(ops.ConvParam(), x, b.constant(WEIGHT))


@attrs.frozen
class MirrorParam(ops.SpatialParam):
    ops = ("mirror",)

    def infer(self, x):
        return x

    def on_planes(self, x):
        return x[..., ::-1]


@attrs.frozen
class ScaledTanhParam(lite.Param):
    ops = ("scaled_tanh",)
    is_elementwise = True

    def infer(self, x, scale):
        return x

    def reference(self, x, scale):
        return np.tanh(x) * scale


MIDDLES = {
    "tanh": (lambda b, x: b.unary("tanh", x), np.tanh),
    "elementwise_max": (lambda b, x: b.binary("elementwise_max", x, SCALES), lambda x: np.maximum(x, SCALES)),
    "softmax": (lambda b, x: b.apply(ops.SoftmaxParam(axis=1), x), lambda x: special.softmax(x, 1)),
    "cumsum": (lambda b, x: b.apply(ops.CumsumParam(axis=-1), x), lambda x: x.cumsum(-1)),
    "top_k": (lambda b, x: b.apply_all(ops.TopKParam(6, axis=1), x)[0], lambda x: -np.sort(-x, 1)),
    "pool2d": (lambda b, x: b.apply(ops.PoolParam("max", (1, 1), strides=(2, 2)), x), lambda x: x[..., ::2, ::2]),
    "mirror": (lambda b, x: b.apply(MirrorParam(), x), lambda x: x[..., ::-1]),
    "scaled_tanh": (lambda b, x: b.apply(ScaledTanhParam(), x, b.constant(SCALES)), lambda x: np.tanh(x) * SCALES),
}
OPS = [pytest.param(op, marks=[pytest.mark.slow] * (op not in ("tanh", "mirror", "scaled_tanh"))) for op in MIDDLES]


def spy(op, target, *layout, refuses=lambda node: None, priority=10):
    """A kernel that notes the shape of its first input."""

    class Spy(lite.NumpyKernel, op=op, place=lite.Place(target, "float32", *layout), priority=priority):
        shapes = []  # noqa: RUF012

        def compute(self, param, *inputs):
            self.shapes.append(inputs[0].shape)
            return param.reference(*inputs)

    Spy.refuses = staticmethod(refuses)
    return Spy


def check_between_layers(op, target):
    middle, expected = MIDDLES[op]
    model = model_of(lambda b, x: conv(b, middle(b, conv(b, x))), x=floats("n", 6, "h", "w"))
    predictor = lite.Predictor(model, target=target, strict=True)
    assert_allclose(predictor.run(X)[0], correlate(expected(correlate(X))), atol=1e-4)
    return predictor


@pytest.mark.parametrize("layout", ["NHWC", "any"])
@pytest.mark.parametrize("op", OPS)
def test_a_kernel_gets_the_backends_layout_without_transposes(register, op, layout):
    kernel = spy(op, "cpu", layout)
    register(lite_kernels=lambda target: [kernel])
    names = ops_of(check_between_layers(op, "cpu"))
    assert kernel.shapes == [LAST] and "transpose" not in names[1:-1]


def test_so_it_does_on_every_backend(register, backend):
    kernel = spy("softmax", backend, "any")
    register(lite_kernels=lambda target: [kernel])
    check_between_layers("softmax", backend)
    assert kernel.shapes == [LAST]


@pytest.mark.parametrize(("target", "layout", "shape"), [("host", "NHWC", LAST), ("cpu", "NCHW", FIRST)])
@pytest.mark.parametrize("op", OPS)
def test_a_named_layout_holds_whatever_the_target_prefers(register, op, target, layout, shape):
    kernel = spy(op, target, layout)
    register(lite_kernels=lambda target: [kernel])
    check_between_layers(op, target)
    assert kernel.shapes == [shape]


@pytest.mark.parametrize("op", OPS)
def test_without_a_layout_a_kernel_gets_channels_first_unless_it_cannot_tell(register, op):
    kernel = spy(op, "cpu")
    register(lite_kernels=lambda target: [kernel], lite_passes=lambda target: [lay_out])
    check_between_layers(op, "cpu")
    assert kernel.shapes == [LAST if op == "tanh" else FIRST]


def lay_out(graph, device):
    pipeline.lay_out(graph, device.target)


def test_a_place_without_a_layout_still_reads_and_matches_as_any():
    place = lite.Place("cpu")
    assert place.layout == "any" and place == lite.Place("cpu", "any", "any")
    assert place.matches(lite.Place("cpu", "float32", "NHWC")) and "layout='any'" in repr(place)


def test_a_kernel_is_asked_about_the_form_that_it_would_get(register):
    first_only = spy("softmax", "cpu", "any", refuses=lambda node: None if node.param.axis == 1 else "only axis 1")
    last_only = spy("pool2d", "cpu", "NHWC", refuses=lambda node: None if node.param.channels_last else "only NHWC")
    register(lite_kernels=lambda target: [first_only, last_only])
    check_between_layers("softmax", "cpu")
    check_between_layers("pool2d", "cpu")
    assert (first_only.shapes, last_only.shapes) == ([FIRST], [LAST])


def test_neighbours_share_their_transposes_on_a_target_that_does_not_lay_out(register):
    kernels = [spy("conv2d", "host", "NHWC"), spy("softmax", "host", "any")]
    register(lite_kernels=lambda target: kernels)
    assert ops_of(check_between_layers("softmax", "host")) == ["transpose", "conv2d", "softmax", "conv2d", "transpose"]


def test_a_targets_own_kernel_keeps_channels_first_through_its_own_passes(register):
    kernels = [spy("*", "plain", priority=0), spy("pool2d", "plain", "NCHW")]
    register(
        lite_targets=lambda: [lite.Target("plain", lambda options: lite.backend.Device("plain"))],
        lite_kernels=lambda target: kernels,
        lite_passes=lambda target: [lay_out],
    )
    check_between_layers("pool2d", "plain")
    assert kernels[1].shapes == [FIRST] and (2, 9, 11, 6) in kernels[0].shapes


def test_a_model_that_is_channels_last_itself_gets_no_more_transposes(register):
    kernel = spy("tanh", "host", "NHWC")
    register(lite_kernels=lambda target: [kernel])
    model = model_of(lambda b, x: b.unary("tanh", b.transpose(conv(b, x), (0, 2, 3, 1))), x=floats(*X.shape))
    lite.Predictor(model, target="host").run(X)
    assert kernel.shapes == [LAST]


def test_an_op_that_has_only_channels_first_is_refused(register):
    kernel = spy("grid_sampler", "cpu", "NHWC")
    register(lite_kernels=lambda target: [kernel])
    model = testing.single_op(ops.GridSampleParam(), floats(1, 2, 3, 4), floats(1, 5, 5, 2))
    assert lite.Predictor(model).placement[0].refusals == ("cpu Spy: takes NHWC, but grid_sampler has only NCHW",)


def test_so_is_a_plugins_op_whose_result_is_no_image(register):
    class FlatParam(MirrorParam):
        def infer(self, x):
            return x.with_shape([x.size])

    kernel = spy("mirror", "cpu", "NHWC")
    register(lite_kernels=lambda target: [kernel])
    [placed] = lite.Predictor(testing.single_op(FlatParam(), floats(1, 2, 3, 4))).placement
    assert placed.refusals == ("cpu Spy: takes NHWC, but mirror has only NCHW",)


def test_an_unknown_layout_is_reported(register, caplog):
    kernel = spy("tanh", "cpu", "nhwc")
    register(lite_kernels=lambda target: [kernel])
    check_between_layers("tanh", "cpu")
    assert 'kernel Spy has the layout "nhwc". The layouts are NCHW, NHWC, any' in caplog.text and not kernel.shapes


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("layout", [("NHWC",), ("NCHW",), ()])
def test_launch_takes_the_params_layout_and_gives_the_kernel_its_own(register, layout, channels_last):
    kernel = spy("conv2d", "bare", *layout)
    register("owner", lite_targets=lambda: [lite.Target("bare", lambda options: lite.backend.Device("bare"))])
    register(lite_kernels=lambda target: [kernel])
    [handle] = lite.KernelRegistry.default().create("conv2d", "bare", "float32", *layout)
    handle.set_param(ops.ConvParam(channels_last=channels_last))
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    assert_allclose(handle.launch(X.transpose(order), WEIGHT).numpy(), correlate(X).transpose(order), atol=1e-4)
    assert kernel.shapes == [(2, 9, 11, 6) if layout == ("NHWC",) else X.shape]


def scaled_tanh(b, x):
    return b.mul(b.unary("tanh", x), SCALES)


def fuse_scaled_tanh(graph, device):
    @matching.for_ops("elementwise_mul")
    def fuse(b, node):
        tanh = b.producer(node.inputs[0], "tanh")
        return tanh and b.apply(ScaledTanhParam(), tanh.inputs[0], node.inputs[1])

    rewrite(graph, fuse, target=device.target)


def run_layers(middle, expected, target="cpu"):
    model = model_of(lambda b, x: b.sub(middle(b, conv(b, x)), conv(b, b.unary("abs", x))), x=floats("n", 6, "h", "w"))
    predictor = lite.Predictor(model, target=target, strict=True)
    assert_allclose(predictor.run(X)[0], expected(correlate(X)) - correlate(abs(X)), atol=1e-4)
    return [(placed.op, placed.plugin) for placed in predictor.placement]


def test_a_plugins_pass_fuses_the_nodes_that_its_kernels_have_claimed(register, backend):
    kernels = [spy("tanh", backend), spy("scaled_tanh", backend, "any")]
    register(lite_kernels=lambda target: kernels, lite_passes=lambda target: [fuse_scaled_tanh])
    assert ("scaled_tanh", "test_plugin") in run_layers(scaled_tanh, MIDDLES["scaled_tanh"][1], backend)
    assert [kernel.shapes for kernel in kernels] == [[], [LAST]]


def test_another_plugins_pass_leaves_them_alone(register):
    kernel = spy("tanh", "cpu")
    register(lite_kernels=lambda target: [kernel])
    register("other", lite_passes=lambda target: [fuse_scaled_tanh])
    assert ("tanh", "test_plugin") in run_layers(scaled_tanh, MIDDLES["scaled_tanh"][1])


def usual_passes(graph, device):
    pipeline.lay_out(graph, device.target)
    pipeline.fuse(graph, device.target, lambda layer, chain, kinds: True)


def only_fusion(graph, device):
    pipeline.fuse(graph, device.target, lambda layer, chain, kinds: True)


@pytest.mark.parametrize("passes", [[], [usual_passes], pytest.param([only_fusion], marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "layout", [("NHWC",), (), *(pytest.param((x,), marks=pytest.mark.slow) for x in ("NCHW", "any"))]
)
@pytest.mark.parametrize("names", [("conv2d", "fused_conv2d"), ("fused_conv2d",)])
def test_a_kernel_for_a_fused_layer_gets_it(register, names, layout, passes):
    kernel = spy(names, "cpu", *layout)
    register(lite_kernels=lambda target: [kernel], lite_passes=lambda target: passes)
    assert ("fused_conv2d", "test_plugin") in run_layers(lambda b, x: b.unary("tanh", x), np.tanh)
    is_last = layout in (("NHWC",), ("any",)) or (not layout and len(names) == 1 and passes == [usual_passes])
    assert set(kernel.shapes) == {(2, 9, 11, 6) if is_last else X.shape}


def test_every_backend_offers_its_fused_layers(register, backend):
    kernel = spy("fused_conv2d", backend, "NHWC")
    register(lite_kernels=lambda target: [kernel])
    assert ("fused_conv2d", "test_plugin") in run_layers(lambda b, x: b.unary("tanh", x), np.tanh, backend)
    assert set(kernel.shapes) == {(2, 9, 11, 6)}


@pytest.mark.parametrize("passes", [[usual_passes], [only_fusion]])
def test_a_fusion_that_the_plugin_has_no_kernel_for_is_undone(register, passes):
    kernel = spy("conv2d", "cpu")
    register(lite_kernels=lambda target: [kernel], lite_passes=lambda target: passes)
    run_layers(scaled_tanh, MIDDLES["scaled_tanh"][1])
    assert kernel.shapes == [X.shape] * 2


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 2)) for seed in range(120)])
def test_random_guests_with_random_layouts_and_passes_give_the_unoptimised_answer(register, seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    plain, target = lite.Predictor(model, target="host", optimize=False), "host" if seed % 4 == 3 else "cpu"
    names = sorted({node.op for node in model.graph.nodes} | {"fused_conv2d", "elementwise_chain", "transpose"})
    for guest in (1, 2):
        layouts = [("NHWC",), ("NCHW",), ("any",), ()]
        kernels = [spy(rng.choice(names, 2).tolist(), target, *layout, priority=guest) for layout in layouts]
        for kernel in kernels:
            kernel.alias = f"{guest} {kernel.place.stated_layout}"
        passes = [[], [], [usual_passes], [only_fusion]][rng.integers(4)]
        hooks = {"lite_kernels": lambda *, k=kernels: k, "lite_passes": lambda *, p=passes: p}
        register(f"guest{guest}", **hooks)
    predictor = lite.Predictor(model, target=target)
    for shape in [(2, 3, 17, 12), (1, 3, 1, 2)]:
        x = rng.normal(size=shape).astype(np.float32)
        for got, want in zip(predictor.run(x), plain.run(x), strict=True):
            assert_close(got, want)
