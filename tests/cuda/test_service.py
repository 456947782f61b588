"""Warming up, counting memory and logging on `cuda`."""

import logging

import pytest

import lite_core as lite
from lite_cuda.compiler import Compiler
from tests import corpus
from tests.conftest import usable
from tests.cuda import emulator, layers


@pytest.mark.parametrize("network", layers.SIZES)
def test_a_warm_up_loads_the_kernels_of_every_shape(network):
    context = emulator.context(emulator.Planner, emulator.H100)
    predictor = lite.Predictor(layers.model(network), target=context, strict=True)
    predictor.warm_up()
    sources, weights = set(context.device.sources), predictor.memory.weights
    for x in layers.inputs(network):
        predictor.run(x)
    assert set(context.device.sources) == sources
    assert predictor.memory.weights == weights > 0


@pytest.mark.slow
def test_a_compilation_is_logged_unless_the_kernel_is_on_disk(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("LITE_CACHE_DIR", str(tmp_path))
    context = emulator.context(emulator.Planner, emulator.H100)
    lite.Predictor(layers.model(layers.residual), target=context).warm_up()
    source = next(iter(context.device.sources))
    caplog.set_level(logging.INFO, "lite_core")
    assert Compiler(90).binary(source) == Compiler(90).binary(source)
    [record] = caplog.records
    assert record.name == "lite_core.cuda" and source.name in record.getMessage()


@pytest.mark.gpu
def test_nothing_is_still_compiling_after_a_warm_up():
    predictor = lite.load(corpus.path("resnet_pir"), target=usable("cuda"))
    predictor.warm_up()
    assert all(kernel.loaded for kernel in list(predictor.context.device._loader.kernels._kernels.values()))
    for case in corpus.cases("resnet_pir"):
        case.check(predictor)
