"""What the cuda target would launch, and what it says when it cannot. None of this needs a GPU."""

import subprocess
import sys

import numpy as np
import pytest

import lite_core as lite
from lite_core.backend import DeviceOptions
from lite_cuda import discovery
from tests import corpus
from tests.cuda import emulator, layers
from tests.graphs import floats, graph_of, model_of, ops_of


def planned(model, precision="float32", chip=emulator.H100):
    return lite.Predictor(model, target=emulator.context(emulator.Planner, chip, precision), strict=True)


def launches(predictor, x):
    predictor.run(x)
    return predictor.context.device.last_run


def test_hundreds_of_sizes_share_a_few_graphs_and_need_no_new_kernel():
    predictor = planned(layers.model(layers.residual), "float16")
    device = predictor.context.device
    predictor.run(np.zeros((1, 3, 48, 320), np.float32))
    sources = list(device.sources)
    for width in range(100, 500):
        predictor.run(np.zeros((1, 3, 48, width), np.float32))
    assert list(device.sources) == sources
    assert len(device.graphs) <= 8


def test_the_kernels_of_nearer_sizes_are_compiled_first():
    predictor = planned(model_of(lambda b, x: layers.Weights(b).dense(x, 128), x=floats("n", 512)))
    needed = [launches(predictor, np.zeros((rows, 512), np.float32))[0].source for rows in (600, 1200, 300, 1)]
    assert list(predictor.context.device.sources)[:2] == list(dict.fromkeys(needed))[:2]


def deep(b, x):
    weights = layers.Weights(b)
    for _ in range(16):
        x = weights.conv(x, 16, 3)
    return x


def test_graphs_for_smaller_and_larger_inputs_are_built_ahead():
    predictor = planned(model_of(deep, x=floats(1, 16, "h", "w")))
    for height, width in [(100, 100), (40, 70), (64, 90), (150, 140), (300, 210)]:
        predictor.run(np.zeros((1, 16, height, width), np.float32))
    assert len(predictor.context.device.graphs) == 1
    assert len(predictor.context.device.prebuilt) <= 8


def test_a_shape_that_keeps_coming_loses_its_spare_blocks_and_others_keep_theirs():
    predictor = planned(model_of(lambda b, x: b.unary("relu", x), x=floats("n")))
    usual, other = (np.zeros(256 * blocks, np.float32) for blocks in (10, 11))
    grids = [launches(predictor, x)[0].blocks for x in [usual] * 300 + [other, usual]]
    assert (grids[0], *grids[-3:]) == (20, 10, 20, 10)


def test_a_repeated_call_on_the_same_buffers_copies_nothing(monkeypatch):
    predictor = planned(model_of(lambda b, x: b.unary("relu", x), x=floats("n")))
    device, x, written = predictor.context.device, lite.Tensor.from_numpy(np.ones(8, "f")).to(predictor.context), []
    room = device.allocate(64)
    monkeypatch.setattr(
        device, "allocate", lambda nbytes: room if nbytes <= 32 else type(device).allocate(device, nbytes)
    )
    predictor.run_tensors(x)
    monkeypatch.setattr(device, "write", lambda *arguments: written.append(arguments))
    predictor.run_tensors(x)
    assert written == []


def test_tiles_grow_with_the_batch():
    predictor = planned(model_of(lambda b, x: layers.Weights(b).dense(x, 128), x=floats("n", 512)))
    [small], [large] = (launches(predictor, np.zeros((rows, 512), np.float32)) for rows in (9, 20_000))
    assert "TILE_ROWS = 16;" in small.source.generated and "TILE_ROWS = 64;" in large.source.generated


def test_channel_scales_upsampling_and_their_concat_are_fused():
    ops = ops_of(planned(layers.model(layers.pyramid)))
    assert ops.count("channel_squeeze") == 3
    assert not {"resize", "concat", "elementwise_mul", "reduce_mean"} & set(ops)


def test_queries_keys_and_values_are_one_product_that_attention_reads_in_place():
    ops = ops_of(planned(layers.model(layers.transformer)))
    assert [op for op in ops if op.endswith(("fc", "attention"))] == ["fc", "strided_attention", "fused_fc", "fused_fc"]
    assert not {"transpose", "strided_copy"} & set(ops)


def test_a_shortcut_runs_concurrently_with_the_main_branch():
    predictor = planned(layers.model(layers.residual))
    calls = launches(predictor, layers.inputs(layers.residual)[0])
    assert [call.source.name for call in calls if emulator.is_concurrent(call)] == ["gemm"]


def test_float16_leaves_norms_masks_and_softmax_their_float32_inputs():
    for network in (layers.transformer, layers.residual):
        predictor = planned(layers.model(network), "float16")
        for node in graph_of(predictor).nodes:
            if node.op in ("layer_norm", "softmax"):
                assert node.inputs[0].dtype == np.float32
            if node.op == "strided_attention":
                assert [value.dtype.name for value in node.inputs] == ["float16"] * 3 + ["float32"]


@pytest.mark.parametrize(
    ("precision", "chip", "arithmetic"),
    [("float16", emulator.H100, "TF32"), ("float16", emulator.T4, "FLOAT32"), ("float32", emulator.H100, "FLOAT32")],
)
def test_a_convolution_between_float32_tensors_uses_tf32_only_where_it_may(precision, chip, arithmetic):
    model = model_of(lambda b, x: layers.Weights(b).conv(x, 16, 3), x=floats(1, 3, 8, 8))
    calls = launches(planned(model, precision, chip), np.zeros((1, 3, 8, 8), np.float32))
    assert f"ARITHMETIC = {arithmetic};" in calls[0].source.generated


@pytest.mark.parametrize("precision", ["tf32", "float16", "bfloat16"])
def test_the_placement_shows_what_each_product_is_multiplied_in(precision):
    context = emulator.context(emulator.Planner, precision=precision, keep_float32=["fc"])
    placement = lite.Predictor(layers.model(layers.residual), target=context).placement
    assert {placed.precision for placed in placement if "conv2d" in placed.op} == {precision}
    assert {placed.precision for placed in placement if placed.op in ("fc", "softmax")} == {"float32"}


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", ["resnet_pir", "bert_pir"])
def test_every_variant_fits_the_oldest_gpu(name, precision):
    predictor = planned(lite.read_model(corpus.path(name)), precision, emulator.T4)
    predictor.run(corpus.cases(name)[0].inputs)
    assert max(source.shared_bytes for source in predictor.context.device.sources) <= emulator.T4.shared_bytes


def test_importing_the_plugin_and_listing_its_kernels_leaves_cupy_alone():
    code = "import sys, lite_core; assert lite_core.KernelRegistry.default().create('conv2d', 'cuda')\n"
    subprocess.run([sys.executable, "-c", code + "assert 'cupy' not in sys.modules"], check=True)


class Driver:
    """Answers as libcuda does for one GPU."""

    def __init__(self, version=13000, status=0, capability=(9, 0)):
        self.version, self.status, self.attributes = version, status, dict(zip((75, 76), capability))

    def cuDriverGetVersion(self, version):
        version._obj.value = self.version

    def cuInit(self, flags):
        return self.status

    def cuDeviceGetCount(self, count):
        count._obj.value = 1

    def cuDeviceGetName(self, name, length, index):
        name.value = b"Some GPU"

    def cuDeviceGetAttribute(self, value, number, index):
        value._obj.value = self.attributes.get(number, 1)


@pytest.fixture
def choose(monkeypatch):
    def with_driver(driver, **options):
        monkeypatch.setattr(discovery, "driver", lambda: driver)
        return discovery.choose_gpu(DeviceOptions(**options))

    monkeypatch.setattr(discovery, "_has_started", False)
    return with_driver


@pytest.mark.parametrize(
    ("driver", "options", "message"),
    [
        (Driver(version=11080), {}, r"supports CUDA 11\.8.*Update the driver"),
        (Driver(version=12040), {}, r"installed CuPy needs 13.*cu12"),
        (Driver(status=100), {}, "sees no GPU.*CUDA_VISIBLE_DEVICES"),
        (Driver(status=3), {}, "forked.*spawn"),
        (Driver(capability=(7, 0)), {}, r"capability 7\.0.*opencl"),
        (Driver(capability=(7, 5)), {"precision": "tf32"}, r"tf32 needs 8\.0"),
        (Driver(capability=(7, 5)), {"precision": "bfloat16"}, r"7\.5, and bfloat16 needs 8\.0"),
        (Driver(), {"selector": "1"}, r'no GPU "cuda:1"; this machine has cuda:0 \(Some GPU\)'),
    ],
)
def test_an_unusable_gpu_is_explained(choose, driver, options, message):
    with pytest.raises(lite.TargetError, match=message):
        choose(driver, **options)


def test_without_cupy_the_error_names_the_extra(choose, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    with pytest.raises(lite.TargetError, match=r"CuPy did not load.*lite_cuda\[cu13\]"):
        choose(Driver())


def test_tiles_that_no_batch_can_reach_are_not_compiled():
    def kernels(height):
        context = emulator.context(emulator.Planner)
        model = model_of(lambda b, x: layers.Weights(b).conv(x, 64, 3), x=floats("n", 32, height, 128))
        predictor = lite.Predictor(model, target=context, strict=True)
        predictor.run(np.zeros((1, 32, 128, 128), np.float32))
        return len(context.device.sources), [node.source.threads for node in context.device.last_run]

    (fixed, chosen), (opened, also_chosen) = kernels(128), kernels("height")
    assert fixed < opened
    assert chosen == also_chosen
