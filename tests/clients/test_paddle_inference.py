"""Scripts written for `paddle.inference`."""

import logging
import pickle
import subprocess
import sys

import numpy as np
import pytest

import lite_core as lite
from lite_paddle import inference
from lite_paddle.inference import PrecisionType
from tests import corpus
from tests.conftest import usable
from tests.graphs import DIGITS
from tests.paddle.programs import operator, pir_program, protobuf_program


def config_for(name):
    return inference.Config(str(corpus.path(name) / "model.json"), str(corpus.path(name) / "model.pdiparams"))


def in_memory(program):
    config = inference.Config()
    config.set_model_buffer(program, len(program), b"", 0)
    return config


def predictor_for(name):
    config = config_for(name)
    config.disable_gpu()
    config.set_cpu_math_library_num_threads(10)
    config.delete_pass("no_such_pass")
    config.enable_new_ir()
    return inference.create_predictor(config)


def test_handles_fetched_before_the_first_run_serve_every_run():
    predictor = predictor_for("bert_pir")
    outputs, results = [predictor.get_output_handle(name) for name in predictor.get_output_names()], []
    for case in corpus.cases("bert_pir"):
        for name, x in case.inputs.items():
            predictor.get_input_handle(name).reshape(x.shape)
            predictor.get_input_handle(name).copy_from_cpu(x)
            x[...] = 0
        predictor.run()
        predictor.try_shrink_memory()
        results += zip([handle.copy_to_cpu() for handle in outputs], case.outputs, strict=True)
    for got, want in results:
        corpus.assert_close(got, want)
    assert outputs[0].type() == inference.DataType.FLOAT32


def test_a_clone_runs_a_list_of_arrays():
    case = corpus.cases("resnet_pir")[0]
    corpus.assert_close(predictor_for("resnet_pir").clone().run(list(case.inputs.values()))[0], case.outputs[0])


def test_mistakes_raise_what_paddles_scripts_catch_and_a_lite_error():
    predictor = predictor_for("resnet_pir")
    for kind, mistake in [
        (RuntimeError, lambda: inference.Config("missing.json", "missing.pdiparams")),
        (RuntimeError, lambda: predictor.get_input_handle("nothing")),
        (RuntimeError, predictor.run),
        (TypeError, lambda: predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu([1.0])),
    ]:
        with pytest.raises(kind) as caught:
            mistake()
        assert isinstance(caught.value, lite.LiteError)
        assert type(pickle.loads(pickle.dumps(caught.value))) is caught.type  # as it leaves a worker process


def test_an_input_may_have_other_sizes_and_another_rank_than_its_file_declares(tmp_path, rng):
    mean = operator("reduce_mean", {"X": "x"}, {"Out": "y"}, dim=[-1], keep_dim=True)
    (file := tmp_path / "model.pdmodel").write_bytes(protobuf_program(mean, shape=(2, 3)))
    predictor = inference.create_predictor(inference.Config(str(tmp_path), "model"))
    with pytest.raises(lite.InputError, match="3 on axis 1"):
        lite.load(file).run(np.ones((2, 5), np.float32))
    file.unlink()
    for shape in [(2, 3), (2, 5), (4, 1), (2, 3), (2, 3, 4), (6,)]:
        x = rng.normal(size=shape).astype(np.float32)
        corpus.assert_close(predictor.run([x])[0], x.mean(-1, keepdims=True))


def test_all_sizes_that_differ_on_one_axis_share_a_plan():
    predictor = inference.create_predictor(in_memory(pir_program("1.relu")))
    variants = predictor._engine._predictor._variants
    for width in range(1, 30):
        assert predictor.run([np.ones((2, width), np.float32)])[0].shape == (2, width)
    assert len(variants._recent) == 2


def test_a_lod_goes_in_and_comes_out():
    predictor = inference.create_predictor(inference.Config(str(corpus.path("lac_fluid"))))
    case = corpus.cases("lac_fluid")[0]
    [(name, words)] = case.inputs.items()
    predictor.get_input_handle(name).copy_from_cpu(words.numpy())
    predictor.get_input_handle(name).set_lod(words.lod)
    predictor.run()
    scores = predictor.get_output_handle(predictor.get_output_names()[0])
    assert scores.lod() == words.lod
    corpus.assert_close(scores.copy_to_cpu(), case.outputs[0])


@pytest.mark.parametrize(
    "configure, softmaxes_run",
    [
        (lambda config: config.switch_ir_optim(), 1),
        (lambda config: config.switch_ir_optim(False), 2),
        (lambda config: config.set_optimization_level(1), 2),
        (lambda config: config.enable_custom_passes([], True), 2),
        (lambda config: config.pass_builder().set_passes([]), 2),
    ],
)
def test_turning_off_paddles_passes_turns_off_lites(configure, softmaxes_run):
    softmaxes = [operator("softmax", {"X": "x"}, {"Out": name}, axis=-1) for name in ("t", "u")]
    config = in_memory(protobuf_program(*softmaxes, operator("elementwise_add", {"X": "t", "Y": "u"}, {"Out": "y"})))
    configure(config)
    placement = inference.create_predictor(inference.Config(config))._engine._predictor.placement
    assert [placed.op for placed in placement].count("softmax") == softmaxes_run


def on_gpu(precision, *calls, name="resnet_pir"):
    config = config_for(name)
    config.enable_use_gpu(100, 0, precision)
    for method, *arguments in calls:
        getattr(config, method)(*arguments)
    return config


@pytest.fixture
def gpu_options(monkeypatch):
    """Gives the options with which a config opens `cuda`. The model then runs on the CPU."""
    asked, context = [], lite.Context

    def opened(config):
        monkeypatch.setattr(lite, "Context", lambda target, **options: asked.append(options) or context("cpu"))
        inference.loading._context(config._options)
        return asked.pop()

    return opened


def test_the_precision_follows_every_option_that_sets_it(gpu_options):
    tensorrt = ["enable_tensorrt_engine", 1 << 30, 1, 3, PrecisionType.Half]
    for config, precision in [
        (on_gpu(PrecisionType.Half), "float16"),
        (on_gpu(PrecisionType.Bfloat16), "float32"),
        (on_gpu(PrecisionType.Half, ["delete_pass", "auto_mixed_precision_pass"]), "float32"),
        (on_gpu(PrecisionType.Float32, tensorrt), "float16"),
    ]:
        assert gpu_options(config)["precision"] == precision


@pytest.mark.parametrize("name", ["resnet_pir", "resnet_legacy"])
@pytest.mark.parametrize("spelling", ["conv2d", "pd_op.conv2d"])
def test_operators_that_are_kept_in_float32_are_named_as_the_model_names_them(name, spelling, gpu_options):
    origins = {o.op for node in lite.read_model(corpus.path(name)).graph.nodes for o in node.origins}
    tensorrt = ["enable_tensorrt_engine", 1 << 30, 1, 3, PrecisionType.Half]
    for config in [
        on_gpu(PrecisionType.Half, ["exp_disable_mixed_precision_ops", {spelling}]),
        on_gpu(PrecisionType.Float32, tensorrt, ["exp_disable_tensorrt_ops", [spelling]]),
    ]:
        [kept] = origins & gpu_options(config)["keep_float32"]
        assert kept.endswith("conv2d")


def test_nothing_is_kept_in_float32_where_that_could_only_cost_time(gpu_options):
    for precision, names in [(PrecisionType.Half, {"feed", "fetch"}), (PrecisionType.Float32, {"conv2d"})]:
        assert not gpu_options(on_gpu(precision, ["exp_disable_mixed_precision_ops", names]))["keep_float32"]


@pytest.mark.gpu
def test_half_precision_on_a_gpu_spares_the_operators_that_are_named():
    usable("cuda")
    case = corpus.cases("resnet_pir")[0]
    every = {o.op for node in lite.read_model(corpus.path("resnet_pir")).graph.nodes for o in node.origins}
    for calls, dtype, tolerance in [
        ([], np.float32, 2e-2),
        ([["exp_disable_mixed_precision_ops", every]], np.float32, 1e-4),
        ([["enable_low_precision_io"]], np.float16, 2e-2),
    ]:
        [y] = inference.create_predictor(on_gpu(PrecisionType.Half, *calls)).run(list(case.inputs.values()))
        assert y.dtype == dtype
        corpus.assert_close(y.astype(np.float32), case.outputs[0], tolerance)


def test_low_precision_io_takes_and_gives_float16():
    predictor, x = inference.create_predictor(in_memory(pir_program("1.relu"))), np.float16([[-1, 0.5, 2]])
    predictor._engine.use_float16_at(inputs=True, outputs=True)
    assert predictor.clone().get_input_handle("x").type() == inference.DataType.FLOAT16
    corpus.assert_close(predictor.run([x])[0], np.maximum(x, 0))


def test_without_a_gpu_a_model_runs_on_the_cpu_with_a_warning():
    if inference.loading.has_cuda():
        config = config_for("resnet_pir")
        config.enable_use_gpu(100, 99)
        with pytest.raises(lite.TargetError):
            inference.create_predictor(config)
        return
    with pytest.warns(UserWarning, match="runs on the CPU") as caught:
        predictor = inference.create_predictor(on_gpu(PrecisionType.Half, ["enable_low_precision_io"]))
    assert [warning.filename for warning in caught] == [__file__]
    case = corpus.cases("resnet_pir")[0]
    corpus.assert_close(predictor.run(list(case.inputs.values()))[0], case.outputs[0])


def test_an_error_names_every_missing_operator_and_the_way_out():
    with pytest.raises(NotImplementedError, match=r"pd_op\.first, pd_op\.second.*fallback=True") as caught:
        inference.create_predictor(in_memory(pir_program("1.second", "1.first")))
    assert isinstance(caught.value, lite.UnsupportedError)


def test_a_predictor_is_warmed_up_and_logged_as_it_is_made(caplog, monkeypatch):
    warmed = []
    monkeypatch.setattr(lite.Predictor, "warm_up", lambda predictor: warmed.append(predictor))
    with caplog.at_level(logging.INFO, "lite_core"):
        predictor_for("resnet_pir")
    assert len(warmed) == 1
    assert f"loaded {corpus.path('resnet_pir') / 'model.json'} on cpu" in caplog.text


def test_paddles_names_mean_lite_only_after_stand_in():
    script = """
import importlib.util, sys, lite_paddle, lite_paddle.inference
assert importlib.util.find_spec("paddle") is None
lite_paddle.stand_in()
import paddle
from paddle.inference import Config
from paddlelite.lite import *
assert importlib.util.find_spec("paddle") and not paddle.device.is_compiled_with_rocm()
assert paddle.version.full_version == paddle.__version__ and not hasattr(paddle, "nn")
with paddle.no_grad():
    predictor = paddle.inference.create_predictor(Config(sys.argv[1], "inference"))
    [y] = predictor.run([paddle.to_tensor([[[[0.0] * 8] * 8]])])
assert isinstance(y, paddle.Tensor) and y.name == "fetch_name_0" and abs(y.numpy().sum() - 1) < 1e-5
print(Config.__module__, CxxConfig.__module__)
"""
    assert subprocess.check_output([sys.executable, "-c", script, DIGITS], text=True).count("lite_paddle.") == 2
