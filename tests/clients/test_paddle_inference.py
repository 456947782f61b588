"""Scripts written for `paddle.inference`."""

import subprocess
import sys

import pytest

import lite_core as lite
from lite_paddle import inference
from tests import corpus


def predictor_for(name):
    config = inference.Config(str(corpus.path(name) / "model.json"), str(corpus.path(name) / "model.pdiparams"))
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


def test_paddles_names_mean_lite_only_after_stand_in():
    script = """
import importlib.util, lite_paddle, lite_paddle.inference
assert importlib.util.find_spec("paddle") is None
lite_paddle.stand_in()
import paddle
from paddle.inference import Config
from paddlelite.lite import *
assert importlib.util.find_spec("paddle") and not paddle.device.is_compiled_with_rocm()
print(Config.__module__, CxxConfig.__module__)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("lite_paddle.") == 2
