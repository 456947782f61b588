"""Time the `cpu` target against ONNX Runtime on networks that it was not tuned on.

    python -m benchmarks.networks [NAME ...] [--threads 1 2]

The first run exports the models, in environments of their own, which takes several minutes and 3 GB.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import cpu_engines, cpu_models, quantised_models, turns
from benchmarks.cpu_engines import Feeds
from tests import assets

FOLDER = assets.CACHE / "networks"
_PADDLE_VISION = (
    "LeNet alexnet densenet121 googlenet inception_v3 mobilenet_v1 mobilenet_v3_large mobilenet_v3_small resnet18 "
    "resnext50_32x4d shufflenet_v2_swish shufflenet_v2_x1_0 squeezenet1_1 wide_resnet50_2"
)
_rng = np.random.default_rng(0)


class Network(NamedTuple):
    onnx: Path
    feeds: Feeds
    paddle: Path | None = None
    """What Lite reads in place of the ONNX file."""
    tolerance: float = 2e-3
    """Of the mean difference, relative to the mean size. A tie may round either way in a quantised model."""


def _floats(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, np.float32)


def _paddle_vision(name: str) -> Network:
    folder, converted = FOLDER / f"{name}_legacy", FOLDER / f"{name}.onnx"
    if not converted.exists():
        python = assets.python_with("paddlepaddle==2.6.2", "numpy<2", "setuptools", "paddle2onnx==1.3.1")
        generator = Path(assets.__file__).parent / "corpus" / "generators" / "families.py"
        subprocess.run([python, generator, FOLDER, name], check=True, capture_output=True)
        script = "import sys, paddle2onnx; paddle2onnx.export(*sys.argv[1:], opset_version=14, verbose=False)"
        files = [folder / "model.pdmodel", folder / "model.pdiparams", converted]
        subprocess.run([python, "-c", script, *files], check=True, capture_output=True)
    return Network(converted, {"x": np.load(folder / "case.npz")["in:x"]}, folder)


def _exported(name: str, **feeds: np.ndarray) -> Network:
    from tests.onnx.test_exports import exported

    return Network(exported(name, "torchscript"), feeds)


def _call_gpu_networks(call: str) -> None:
    python = assets.python_with("torch==2.14.1", "torchvision==0.29.1", "transformers", "onnx")
    script = f"from benchmarks import gpu_networks; gpu_networks.{call}"
    subprocess.run([python, "-c", script], check=True, capture_output=True, cwd=Path(__file__).parents[1])


def _pytorch(name: str, *shape: int) -> Network:
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        _call_gpu_networks(f"export_calibrated{name, shape, str(path)}")
    return Network(path, {"x": _floats(*shape)})


def _sequence_model(name: str, x: np.ndarray) -> Network:
    path, example = FOLDER / f"{name}.onnx", FOLDER / f"{name}.npy"
    if not path.exists():
        np.save(example, x)
        _call_gpu_networks(f"export_as_seeded{name, str(example), str(path)}")
    return Network(path, {"x": x})


def _distilgpt2(new: int, past: int) -> Network:
    cache = {f"past.{layer}.{part}": _floats(1, 12, past, 64) for layer in range(6) for part in ("key", "value")}
    mask = np.ones((1, past + new), np.int64)
    return _exported("distilgpt2", input_ids=_rng.integers(50257, size=(1, new)), attention_mask=mask, **cache)


def _minilm(file: str, *shape: int, tolerance: float = 2e-3) -> Network:
    path = assets.hub_file("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    return Network(path, cpu_models.inputs("minilm", shape), tolerance=tolerance)


def _int8(name: str) -> Network:
    return Network(quantised_models.int8_file(name), quantised_models.inputs(name), tolerance=0.05)


def _piper() -> Network:
    path = assets.hub_file("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.float32([0, 1, 0])
    return Network(
        path, {"input": _rng.integers(60, size=(1, 60)), "input_lengths": np.int64([60]), "scales": without_noise}
    )


def _perceptron(*widths: int) -> Network:
    net, x, path = cpu_models.Network(), "x", FOLDER / f"mlp-{'-'.join(map(str, widths))}.onnx"
    for inputs, outputs in itertools.pairwise(widths):
        x = net.op("Gemm", x if x == "x" else net.op("Relu", x), _floats(inputs, outputs) / inputs, _floats(outputs))
    net.save(net.op("Softmax", x), ["n", widths[0]], path)
    return Network(path, {"x": _floats(1, widths[0])})


def _silero_vad(name: str, rate: int) -> Network:
    """One chunk of 32 ms, after 4 ms of context."""
    feeds = {"input": _floats(1, rate * 36 // 1000) / 4, "state": _floats(2, 1, 128) / 4, "sr": np.array(rate)}
    return Network(assets.silero_vad(name), feeds)


def _whisper_vad(chunks: int) -> Network:
    state = np.zeros((1, 1, 128), np.float32)
    return Network(assets.whisper_vad(), {"input": _floats(chunks, 576) / 4, "h": state, "c": state})


def _quantised_lstm(batch: int) -> Network:
    """A bidirectional layer of 256 units, over 100 steps."""
    import onnx
    from onnxruntime import quantization

    from tests.onnx.graphs import parsed

    shapes, path = {"w": (2, 1024, 256), "r": (2, 1024, 256), "b": (2, 2048)}, FOLDER / "lstm-int8.onnx"
    source = '(float[t,n,256] x) => (float y) { y = LSTM<hidden_size=256, direction="bidirectional">(x, w, r, b) }'
    model = parsed(source, opset=17, **{name: _floats(*shape) / 16 for name, shape in shapes.items()})
    model.graph.output[0].ClearField("type")
    # Without VNNI, ONNX Runtime's sums saturate unless the weights have 7 bits.
    quantization.quantize_dynamic(onnx.shape_inference.infer_shapes(model), path, reduce_range=True)
    return Network(path, {"x": _floats(100, batch, 256)}, tolerance=0.05)


NETWORKS: dict[str, Callable[[], Network]] = {
    **{name: functools.partial(_paddle_vision, name) for name in _PADDLE_VISION.split()},
    "timm-resnet18-batch8": lambda: _exported("resnet18", image=_floats(8, 3, 224, 224)),
    "deeplabv3-resnet50": lambda: _pytorch("deeplabv3_resnet50", 1, 3, 520, 520),
    "deeplabv3-mobilenetv3": lambda: _pytorch("deeplabv3_mobilenet_v3_large", 1, 3, 520, 520),
    "r2plus1d-18": lambda: _pytorch("r2plus1d_18", 1, 3, 16, 112, 112),
    "r3d-18": lambda: _pytorch("r3d_18", 1, 3, 16, 112, 112),
    "unet-3d": lambda: _pytorch("unet_3d", 1, 1, 64, 64, 64),
    "vae-decoder": lambda: _pytorch("vae_decoder", 1, 4, 32, 32),
    "style-transfer": lambda: _pytorch("style_transfer", 1, 3, 256, 256),
    "dcgan": lambda: _pytorch("dcgan", 4, 100, 1, 1),
    "vit-b16": lambda: _sequence_model("vit_b_16", _floats(1, 3, 224, 224)),
    "deberta-v3-base": lambda: _sequence_model("deberta_v3_base", _rng.integers(30_000, size=(4, 128))),
    "lstm-1024": lambda: _sequence_model("lstm_1024", _floats(32, 80, 1024)),
    "distilgpt2-prompt": lambda: _distilgpt2(64, 0),
    "distilgpt2-step": lambda: _distilgpt2(1, 64),
    "whisper-encoder": lambda: _exported("whisper_encoder", features=_floats(1, 80, 3000)),
    "piper": _piper,
    "minilm-1x12": lambda: _minilm("model", 1, 12),
    "minilm-16x64": lambda: _minilm("model", 16, 64),
    "minilm-int8": lambda: _minilm("model_quantized", 1, 128, tolerance=0.2),
    "minilm-int8-1x12": lambda: _minilm("model_quantized", 1, 12, tolerance=0.2),
    "resnet50-int8": lambda: _int8("resnet50"),
    "mobilenetv2-int8": lambda: _int8("mobilenetv2"),
    "lstm-int8": lambda: _quantised_lstm(1),
    "lstm-int8-batch16": lambda: _quantised_lstm(16),
    "ddddocr-int8": lambda: Network(assets.quantised_crnn(), {"input1": _floats(1, 1, 64, 160)}, tolerance=0.05),
    "silero-vad": lambda: _silero_vad("silero_vad", 16000),
    "silero-vad-8k": lambda: _silero_vad("silero_vad", 8000),
    "silero-vad-op15": lambda: _silero_vad("silero_vad_16k_op15", 16000),
    "whisper-vad": lambda: _whisper_vad(1),
    "whisper-vad-30s": lambda: _whisper_vad(938),
    "mlp-784-256-10": lambda: _perceptron(784, 256, 10),
    "mlp-16-32-4": lambda: _perceptron(16, 32, 4),
}


def _time(name: str, threads: int, rounds: int) -> turns.Row:
    network = NETWORKS[name]()
    runners = {
        "lite": cpu_engines.lite(network.paddle or network.onnx, threads, network.feeds, strict=False),
        "onnxruntime": cpu_engines.onnxruntime(network.onnx, threads, network.feeds),
    }
    ours = runners["lite"](network.feeds)
    theirs = cpu_engines.onnxruntime_session(network.onnx, threads, is_exact=True).run(None, network.feeds)[0]
    if ours.shape != theirs.shape or not np.abs(ours - theirs).mean() <= network.tolerance * np.abs(theirs).mean():
        raise SystemExit(f"{name}: ONNX Runtime and Lite give different results")
    return {"network": name, "threads": threads, **turns.in_turns(runners, network.feeds, rounds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NETWORKS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = [_time(name, threads, options.rounds) for name in options.names or NETWORKS for threads in options.threads]
    turns.print_table("Median ms", rows)


if __name__ == "__main__":
    main()
