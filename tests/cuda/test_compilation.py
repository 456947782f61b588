"""NVRTC takes every kernel, for the oldest GPU and for Hopper. It needs no GPU."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest

import lite_core as lite
from lite_core.testing import conformance_cases, single_op
from lite_core.toolkit.gpu import portable
from lite_cuda.compiler import Compiler
from lite_cuda.kernels.attention import Attention
from lite_cuda.nvrtc_processes import NvrtcProcesses
from lite_cuda.source import FOLDER, Source
from tests.cuda import emulator, layers
from tests.cuda.test_quantised import Layer
from tests.cuda.test_relative_positions import FORMS
from tests.graphs import floats, model_of
from tests.onnx.decoders import decoder, tokens_after
from tests.onnx.graphs import saved
from tests.test_gpu_decoding import SHAPE

ELF = b"\x7fELF"
HOPPER_ONLY = {"hopper_gemm", "aligned_rows", "stem", "hopper_attention", "mask_tiles"}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LITE_CACHE_DIR", str(tmp_path))


def sources_of_cases(chip):
    context = emulator.context(emulator.Planner, chip)
    for case in (case for case in conformance_cases() if not case.param.takes_lod):
        with contextlib.suppress(lite.PlacementError):
            model = single_op(case.param, *(lite.TensorType(x.dtype, x.shape) for x in case.inputs))
            lite.Predictor(model, target=context, strict=True).run(*map(np.asarray, case.inputs))
    return list(context.device.sources)


def sources_of_networks(chip, precision):
    context = emulator.context(emulator.Planner, chip, precision)
    for network in layers.SIZES:
        lite.Predictor(layers.model(network), target=context, strict=True).run(layers.inputs(network)[0])
    [case] = Attention.check_cases()
    model = single_op(case.param, *(lite.TensorType(x.dtype, x.shape) for x in case.inputs))
    lite.Predictor(model, target=context, strict=True).run(*case.inputs)
    lite.Predictor(FORMS["as exported"](), target=context, strict=True).run(np.zeros((1, 2, 16), np.float32))
    wide = layers.recurrence("gru_reset_first", 400)
    lite.Predictor(wide, target=context, strict=True).run(*layers.sequences(wide, [1], np.random.default_rng(0)))
    long_rows = single_op(lite.ops.LayerNormParam(), floats(1, 2, "length"))
    lite.Predictor(long_rows, target=context, strict=True).run(np.zeros((1, 2, 9), np.float32))
    ragged = model_of(lambda b, x: layers.Weights(b).dense(b.unary("relu", x), 512), x=floats(2048, 301))
    lite.Predictor(ragged, target=context, strict=True).run(np.zeros((2048, 301), np.float32))
    return list(context.device.sources)


def sources_of_packed_weights(chip, precision):
    context, rng = emulator.context(emulator.Planner, chip, precision), np.random.default_rng(0)
    up, down = Layer("a codebook", 512, 1024, rng), Layer("int8 with zero points", 1024, 512, rng)
    model = model_of(lambda b, x: down(b, up(b, b.unary("relu", x))), x=floats("rows", 512))
    lite.Predictor(model, target=context, strict=True).run(np.zeros((1, 512), np.float32))
    return list(context.device.sources)


def sources_of_a_step(chip, folder):
    context, path = (
        emulator.context(emulator.Planner, chip, "float16"),
        saved(decoder("plain", SHAPE, np.float16), folder),
    )
    lite.load(path, target=context, state="auto").session().run(tokens_after([[1]], 0))
    return [node.source for node in context.device.last_run if node.source.name in ("gemv", "split_attention")]


@pytest.mark.slow
@pytest.mark.parametrize("chip", [emulator.T4, emulator.H100], ids=["sm_75", "sm_90"])
def test_every_kernel_compiles(chip, tmp_path):
    sources = sources_of_cases(chip) + sources_of_a_step(chip, tmp_path)
    chains = [source for source in sources if source.name == "elementwise"]
    if chip.capability < 80:  # the chains are the same for every GPU, so a sample will do the second time
        sources = [source for source in sources if source.name != "elementwise"] + chains[::10]
    sources += sources_of_networks(chip, "float16") + sources_of_packed_weights(chip, "float16")
    if chip.capability >= 80:
        for precision in ("tf32", "bfloat16"):
            sources += {source.name: source for source in sources_of_networks(chip, precision)}.values()
    unused = HOPPER_ONLY if chip.capability < 90 else set()
    files = [*FOLDER.glob("*.cu"), *(Path(portable.__file__).parent / "c").glob("*.c")]
    assert {source.name for source in sources} == {path.stem for path in files} - unused
    compiler = Compiler(chip.capability)
    for source in sources:
        assert source.shared_bytes <= chip.shared_bytes
        assert compiler.binary(source).startswith(ELF)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float16", "bfloat16", "tf32", "float32"])
def test_hopper_s_large_products_compile(precision):
    def network(b, x):
        w = layers.Weights(b)
        return b.add(x, w.dense(b.unary("gelu", w.dense(b.unary("relu", x), 1000)), 520))

    context = emulator.context(emulator.Planner, emulator.H100, precision)
    lite.Predictor(model_of(network, x=floats("rows", 520)), target=context).run(np.zeros((1, 520), np.float32))
    sources = [source for source in context.device.sources if source.name == "hopper_gemm"]
    assert [Compiler(90).binary(source)[:4] for source in sources] == [ELF, ELF]


@pytest.mark.slow
def test_hopper_s_large_products_compile_beside_a_packed_weight_s_constants(rng):
    context = emulator.context(emulator.Planner, emulator.H100, "float16")
    layer = Layer("4 bits", 1032, 264, rng)
    model = model_of(lambda b, x: layer(b, b.unary("relu", x)), x=floats("rows", 1032))
    lite.Predictor(model, target=context, strict=True).run(np.zeros((20_000, 1032), np.float32))
    [source] = [node.source for node in context.device.last_run if node.source.name == "hopper_gemm"]
    assert Compiler(90).binary(source).startswith(ELF)


def test_a_second_compiler_finds_the_kernel_on_disk_but_only_for_its_own_gpu():
    source = sources_of_networks(emulator.T4, "float16")[0]
    first, second, other = Compiler(90), Compiler(90), Compiler(75)
    assert first.binary(source) == second.binary(source) != other.binary(source)
    assert (first.compiled, second.compiled, other.compiled) == (1, 0, 1)


def compiler_without_threads():
    compiler = Compiler(90)
    compiler._processes = NvrtcProcesses(1, threads=0)
    return compiler


def test_another_process_makes_the_same_binary(monkeypatch, tmp_path):
    source = sources_of_networks(emulator.T4, "float16")[0]
    expected = Compiler(90).binary(source)
    monkeypatch.setenv("LITE_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setattr(Compiler, "_compile", lambda *_: pytest.fail("compiled in this process"))
    compiler = compiler_without_threads()
    assert compiler.binary(source) == expected and compiler.compiled == 1


@pytest.mark.parametrize("executable", ["/no/such/python", "/opt/frozen-app", None])
def test_this_process_compiles_if_no_other_can(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert compiler_without_threads().plugin_binary("empty", "__global__ void empty() {}")[:4] == ELF


def test_an_error_in_another_process_is_reported_with_its_log():
    with pytest.raises(lite.TargetError, match=r"(?s)could not compile elementwise\.cu.*Args"):
        compiler_without_threads().binary(Source("elementwise", "", 32, 0))


def test_a_gpu_newer_than_the_compiler_gets_ptx():
    assert b".entry" in Compiler(990).binary(sources_of_networks(emulator.T4, "float16")[0])


def test_a_kernel_that_does_not_compile_is_a_target_error_with_the_log():
    with pytest.raises(lite.TargetError, match=r"(?s)could not compile elementwise\.cu.*Args"):
        Compiler(90).binary(Source("elementwise", "", 32, 0))
