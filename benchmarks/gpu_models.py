"""The GPU benchmark's cases. They need no download but PP-OCRv4: the others have seeded weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import lite_core as lite
from benchmarks import cpu_models
from lite_core import ops
from lite_core.graph import GraphBuilder, Model, Port, Value
from lite_core.sizes import symbol
from tests import assets

LAYERS, HEADS, WIDTH, INNER_WIDTH, VOCABULARY, POSITIONS = 6, 12, 384, 1536, 30522, 512  # all-MiniLM-L6-v2's


class Case(NamedTuple):
    model: str
    shape: tuple[int, ...]
    precision: str
    is_exported: bool = False
    """Whether it is one of gpu_networks.py's, whose ONNX file its peer writes."""

    def __str__(self) -> str:
        return f"{self.model} {'x'.join(map(str, self.shape))} {self.precision}"

    def inputs(self) -> dict[str, np.ndarray]:
        if not self.is_exported:
            return cpu_models.inputs(self.model, self.shape)
        rng, are_tokens = np.random.default_rng(1), len(self.shape) == 2
        return {"x": rng.integers(1000, 30000, self.shape) if are_tokens else rng.standard_normal(self.shape, "f")}

    @property
    def exported_file(self) -> Path:
        return assets.CACHE / f"exported_{self.model}_{self.precision}.onnx"

    def read(self) -> Model:
        if self.model == "minilm":
            return _bert()
        return lite.read_model(self.exported_file if self.is_exported else cpu_models.lite_file(self.model))


CASES = [
    Case("det", (1, 3, 640, 640), "float32"),
    Case("rec", (6, 3, 48, 320), "float32"),
    Case("det", (1, 3, 640, 640), "float16"),
    Case("rec", (6, 3, 48, 320), "float16"),
    Case("resnet50", (1, 3, 224, 224), "float16"),
    Case("minilm", (1, 128), "float16"),
    Case("resnet50", (32, 3, 224, 224), "float16"),
]
_CLASSIFIERS = ("vit_b_16", "swin_t", "convnext_tiny", "efficientnet_b0", "mobilenet_v3_large", "densenet121")
EXPORTED_CASES = [
    *(Case(name, (8, 3, 224, 224), "float16", is_exported=True) for name in _CLASSIFIERS),
    Case("unet", (8, 3, 256, 256), "float16", is_exported=True),
    Case("deeplabv3_resnet50", (8, 3, 520, 520), "float16", is_exported=True),
    Case("r2plus1d_18", (32, 3, 16, 112, 112), "float16", is_exported=True),
    Case("r3d_18", (8, 3, 16, 112, 112), "float16", is_exported=True),
    Case("vae_decoder", (8, 4, 32, 32), "float16", is_exported=True),
    Case("style_transfer", (8, 3, 256, 256), "float16", is_exported=True),
    Case("bert_base", (8, 128), "float16", is_exported=True),
    Case("deberta_v3_base", (32, 128), "float16", is_exported=True),
    Case("lstm_256", (6, 80, 256), "float32", is_exported=True),
    Case("gru_512", (16, 80, 512), "float32", is_exported=True),
    *(Case("lstm_1024", (32, 80, 1024), precision, is_exported=True) for precision in ("float32", "tf32", "float16")),
]


def bert_weights() -> dict[str, np.ndarray]:
    """By the names that transformers' BertModel gives them."""
    rng, weights = np.random.default_rng(0), {}
    for name, shape in _bert_shapes():
        is_norm = len(shape) == 1
        weights[f"{name}.weight"] = rng.normal(is_norm, 0.1 if is_norm else 1 / math.sqrt(shape[1]), shape).astype("f")
        if not name.endswith("embeddings"):
            weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0]).astype("f")
    return weights


def _bert_shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    for table, rows in (("word", VOCABULARY), ("position", POSITIONS), ("token_type", 2)):
        yield f"embeddings.{table}_embeddings", (rows, WIDTH)
    yield "embeddings.LayerNorm", (WIDTH,)
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            yield f"{layer}.attention.{part}", (WIDTH, WIDTH)
        yield f"{layer}.attention.output.LayerNorm", (WIDTH,)
        yield f"{layer}.intermediate.dense", (INNER_WIDTH, WIDTH)
        yield f"{layer}.output.dense", (WIDTH, INNER_WIDTH)
        yield f"{layer}.output.LayerNorm", (WIDTH,)


def _bert() -> Model:
    """The ops that MiniLM's ONNX file reads as, mask included."""
    b, weights, (batch, length) = GraphBuilder(), bert_weights(), (symbol("batch"), symbol("length"))
    names = ("input_ids", "attention_mask", "token_type_ids")
    tokens, mask, kinds = inputs = [b.input(lite.TensorType(np.int64, (batch, length))) for _ in names]

    def apply(param: Any, x: Value, name: str) -> Value:
        return b.apply(param, x, b.constant(weights[f"{name}.weight"].T), b.constant(weights[f"{name}.bias"]))

    def embed(table: str, index: Value) -> Value:
        return b.gather(b.constant(weights[f"embeddings.{table}_embeddings.weight"]), index)

    def heads(x: Value, name: str) -> Value:
        return b.transpose(b.reshape(apply(dense, x, name), (batch, length, HEADS, WIDTH // HEADS)), (0, 2, 1, 3))

    dense, norm = ops.FcParam(), ops.LayerNormParam(1e-12)
    bias = b.mul(b.sub(1, b.cast(b.unsqueeze(mask, [1, 2]), np.float32)), np.finfo(np.float32).min)
    x = b.add(b.add(embed("word", tokens), embed("token_type", kinds)), embed("position", b.arange(length)))
    x = apply(norm, x, "embeddings.LayerNorm")
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        q, k, v = (heads(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
        y = b.apply(ops.AttentionParam((WIDTH // HEADS) ** -0.5), q, k, v, bias)
        y = apply(dense, b.reshape(b.transpose(y, (0, 2, 1, 3)), x.shape), f"{layer}.attention.output.dense")
        x = apply(norm, b.add(y, x), f"{layer}.attention.output.LayerNorm")
        y = apply(dense, b.unary("gelu", apply(dense, x, f"{layer}.intermediate.dense")), f"{layer}.output.dense")
        x = apply(norm, b.add(y, x), f"{layer}.output.LayerNorm")
    return b.model(list(map(Port, names, inputs)), [Port("last_hidden_state", x)])
