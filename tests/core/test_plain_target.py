"""A target with kernels only for plain core ops can use all of the toolkit's passes."""

import importlib
import pkgutil
from functools import partial

import numpy as np
import onnxruntime
import pytest

import lite_core as lite
from lite_core import ops, toolkit
from lite_core.backend import Device
from lite_core.sizes import minimum
from lite_core.testing.models import model_trials
from lite_core.toolkit import gpu, pipeline
from tests import assets, corpus
from tests.graphs import floats, graph_of, model_of, ops_of
from tests.random_graphs import random_model
from tests.rendering import ocr_inputs

CORE_PARAMS = [param for param in vars(ops).values() if isinstance(param, type) and issubclass(param, ops.Param)]
CORE_OPS = {op for param in CORE_PARAMS if not param.is_control for op in param.ops}
FOR_READERS_AND_KERNELS = ("host_ops", "deformable", "gpu.portable.sampling_layouts")


def usual_passes(graph, device):
    pipeline.lay_out(graph, "plain", group_moments=True)
    pipeline.simplify_layers(graph, "plain")
    pipeline.fuse(graph, "plain", lambda *_: True)


def gpu_passes(graph, device, count_terms=lambda pixels, channels: minimum(pixels, 3), **options):
    options |= {"takes_epilogue": lambda *_: True, "count_terms": count_terms, "blended_dtypes": ["float32"]}
    gpu.minimise_launches(graph, "plain", **options)


@pytest.fixture
def plain(register):
    """Registers the target. Its one kernel computes the ops as the core defines them, and knows no toolkit's Param."""

    def plain(passes, kernel_ops=CORE_OPS, refuses=lambda node: False):
        class Plain(lite.NumpyKernel, op=kernel_ops, place=lite.Place("plain")):
            @classmethod
            def refuses(cls, node):
                return "it is not plain" if refuses(node) else None

            def compute(self, param, *inputs):
                assert "*" in kernel_ops or type(param) in CORE_PARAMS
                return param.reference(*inputs)

        register(
            lite_targets=lambda: [lite.Target("plain", lambda options: Device("plain"), priority=-999)],
            lite_kernels=lambda target: [Plain],
            lite_passes=lambda target: [passes] if passes and target.name == "plain" else [],
        )

    return plain


def toolkit_params():
    """Each Param that the toolkit's passes make, with the modules that make it public."""
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(toolkit.__path__, "lite_core.toolkit.")]
    return {
        param: [public for public in modules if param.__name__ in getattr(public, "__all__", ())]
        for module in modules
        for param in vars(module).values()
        if isinstance(param, type) and issubclass(param, ops.Param) and param.__module__ == module.__name__
        if module.__name__.removeprefix("lite_core.toolkit.") not in FOR_READERS_AND_KERNELS
    }


def test_every_param_of_the_toolkits_passes_is_public_and_has_a_meaning_and_an_expansion():
    for param, public_in in toolkit_params().items():
        assert public_in and {"reference", "expand"} <= vars(param).keys(), param


def transposed_take(b, x):
    index = b.expand(b.constant([[3], [-4]], np.int64), (x.shape[0], 2, x.shape[2]))
    return b.transpose(b.apply(ops.TakeAlongAxisParam(1), x, index), (0, 2, 1))


def test_meanings_and_expansions_of_all_those_params_give_the_models_answers_at_open_sizes(plain, rng):
    made = set()
    for passes in (usual_passes, partial(gpu_passes, reads_planar=True)):
        for name in ("bert_pir", "mobilenetv3_pir", "shufflenet_pir", "unet_pir"):
            plain(passes, ["*"])
            by_meanings = lite.load(corpus.path(name), target="plain", strict=True)
            plain(passes, refuses=lambda node: isinstance(node.param, gpu.PlanarConvParam))
            by_expansions = lite.load(corpus.path(name), target="plain", strict=True)
            for case in corpus.cases(name):
                case.check(by_meanings)
                case.check(by_expansions)
            params = [node.param for node in graph_of(by_meanings).nodes]
            made.update(map(type, params), (type(param.layer) for param in params if hasattr(param, "layer")))
    for kernel_ops in (CORE_OPS, ["*"]):
        plain(gpu_passes, kernel_ops)
        model, x = model_of(transposed_take, x=floats("n", 4, "width")), rng.standard_normal((2, 4, 5), np.float32)
        predictor = lite.Predictor(model, target="plain", strict=True)
        np.testing.assert_array_equal(predictor.run(x)[0], x[:, [3, 0]].mT)
        made.update(type(node.param) for node in graph_of(predictor).nodes)
    for trial in model_trials():
        for kernel_ops in (
            (CORE_OPS, ["*"]) if trial.name in ("a rotary embedding", "group norms between layers") else ()
        ):
            plain(usual_passes, kernel_ops)
            predictor = lite.Predictor(trial.build(), target="plain", strict=True)
            for call in trial.calls:
                corpus.assert_close(*predictor.run(*call.inputs), *call.expected)
            made.update(type(node.param) for node in graph_of(predictor).nodes)
    assert made >= toolkit_params().keys()


@pytest.mark.parametrize("passes", [usual_passes, gpu_passes])
@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 3)) for seed in range(60)])
def test_random_graphs_follow_their_shapes(plain, passes, seed, rng):
    plain(passes)
    model = random_model(seed)
    predictor, baseline = lite.Predictor(model, target="plain", strict=True), lite.Predictor(model, target="host")
    for shape in [(1, 3, 7, 9), (3, 3, 16, 15), (2, 3, 1, 2), (0, 3, 5, 5)]:
        x = rng.normal(size=shape).astype(np.float32)
        for got, want in zip(predictor.run(x), baseline.run(x), strict=True):
            corpus.assert_close(got, want)


def test_a_kernel_that_refuses_channels_last_gets_its_images_channels_first(plain):
    plain(usual_passes, refuses=lambda node: getattr(node.param, "channels_last", False))
    for name in ("mobilenetv3_pir", "unet_pir"):
        corpus.cases(name)[0].check(lite.load(corpus.path(name), target="plain", strict=True))


def load_with_no_further_kernels(plain, path):
    """With the usual passes, on a target that has only the ops which the model needs without them."""
    plain(None)
    plain(usual_passes, {"transpose", "reshape", *ops_of(lite.load(path, target="plain", strict=True))})
    return lite.load(path, target="plain", strict=True)


@pytest.mark.parametrize("name", ["bert_pir", "mobilenetv3_pir", "shufflenet_pir"])
def test_the_usual_passes_need_no_kernel_that_the_model_does_not(plain, name):
    corpus.cases(name)[0].check(load_with_no_further_kernels(plain, corpus.path(name)))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["det", "rec", "cls"])
def test_ocr_models_load_strictly_and_match_onnx_runtime(plain, model):
    x = ocr_inputs(model)[0]
    [want] = onnxruntime.InferenceSession(assets.ocr_model(model, "onnx")).run(None, {"x": x})
    predictors = [load_with_no_further_kernels(plain, assets.ocr_model(model))]
    plain(gpu_passes)
    for predictor in (*predictors, lite.load(assets.ocr_model(model), target="plain", strict=True)):
        np.testing.assert_allclose(predictor.run(x)[0], want, rtol=0, atol=1e-3)


def test_a_quantised_model_needs_only_float_kernels(register):
    names = [*ops.ElementwiseParam.ops, *ops.UnaryParam.ops, *ops.ReduceParam.ops]
    names += ["clip", "conv2d", "matmul", "pool2d", "reshape", "transpose"]
    kernel = type("Floats", (lite.NumpyKernel,), {}, op=names, place=lite.Place("floats", "float32"))
    register(
        lite_targets=lambda: [lite.Target("floats", lambda options: Device("floats"), priority=-999)],
        lite_kernels=lambda target: [kernel] if target.name == "floats" else [],
    )
    corpus.cases("int8qdq_legacy")[0].check(lite.load(corpus.path("int8qdq_legacy"), target="floats", strict=True))
