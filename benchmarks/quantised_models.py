"""The int8 files of the benchmarks, as ONNX Runtime's and Optimum's quantisers write them."""

from __future__ import annotations

import functools
from pathlib import Path

from benchmarks import cpu_models
from benchmarks.cpu_engines import Feeds
from tests import assets

NAMES = ("resnet50", "mobilenetv2", "minilm", "reranker")
_FOLDER = assets.CACHE / "networks"


def int8_file(name: str) -> Path:
    if name == "minilm":
        return assets.hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    return _reranker("model_quantized") if name == "reranker" else _statically_quantised(name)


def float_file(name: str) -> Path:
    return _reranker("model") if name == "reranker" else cpu_models.onnx_file(name)


def inputs(name: str) -> Feeds:
    return cpu_models.inputs("minilm", (16, 128)) if name == "reranker" else cpu_models.inputs(name)


def _statically_quantised(name: str) -> Path:
    import onnxruntime
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        get_next = functools.partial(next, iter([cpu_models.inputs(name)]), None)

    if not (path := _FOLDER / f"{name}-qdq.onnx").exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        folded = path.with_suffix(".float")
        # `quant_pre_process` of ONNX Runtime 1.30 leaves the batch norms unfolded.
        folding = onnxruntime.SessionOptions()
        folding.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        folding.optimized_model_filepath = str(folded)
        onnxruntime.InferenceSession(cpu_models.onnx_file(name), folding, providers=["CPUExecutionProvider"])
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(folded, path, Samples(), **options)
    return path


def _reranker(file: str) -> Path:
    """Optimum quantises the two products of attention as well as the layers."""
    from tests.clients.inputs import run_module

    folder = _FOLDER / "reranker"
    if not (folder / "model_quantized.onnx").exists():
        optimum = functools.partial(run_module, "torch", "optimum.commands.optimum_cli")
        task = ("--task", "text-classification", "--library-name", "transformers")
        optimum("export", "onnx", "--model", "cross-encoder/ms-marco-MiniLM-L6-v2", *task, folder)
        optimum("onnxruntime", "quantize", "--onnx_model", folder, "--avx512_vnni", "--per_channel", "-o", folder)
    return folder / f"{file}.onnx"
