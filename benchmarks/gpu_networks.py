"""Networks of torchvision and transformers, with seeded weights, which Lite reads from PyTorch's own ONNX export."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.generators import GENERATORS


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (3, 64, 128, 256, 512), axes: int = 2) -> None:
        super().__init__()
        inputs, width, *deeper = widths
        names = ("Conv", "BatchNorm", "MaxPool", "ConvTranspose")
        conv, norm, pool, transposed = (getattr(nn, f"{name}{axes}d") for name in names)

        def two_layers(inputs: int) -> nn.Module:
            layers = ((conv(n, width, 3, padding=1), norm(width), nn.ReLU()) for n in (inputs, width))
            return nn.Sequential(*(module for layer in layers for module in layer))

        self.down = two_layers(inputs)
        self.inner = self.up = None
        if deeper:
            self.inner = nn.Sequential(pool(2), UNet(widths[1:], axes), transposed(deeper[0], width, 2, 2))
            self.up = two_layers(2 * width)

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        return x if self.inner is None else self.up(torch.cat([x, self.inner(x)], 1))


class FirstResult(nn.Module):
    def __init__(self, inner: nn.Module, key: int | str = 0) -> None:
        super().__init__()
        self.inner, self.key = inner, key

    def forward(self, x: Any) -> Any:
        return self.inner(x)[self.key]


def build(name: str, x: Any) -> nn.Module:
    """On the device of `x`, with batch norms that are calibrated on it."""
    torch.manual_seed(0)
    with x.device:
        network = _untrained(name)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.momentum = 1
        elif isinstance(module, nn.Linear) and not module.weight.any():
            module.reset_parameters()
    network(x)
    return network.eval()


def keep_positions(network: nn.Module) -> None:
    """DeBERTa works out its relative positions with copies from the host, which a CUDA graph cannot capture."""
    for module in network.modules():
        if hasattr(module, "get_rel_pos"):
            module.get_rel_pos = _first_result_of(module.get_rel_pos)


def _first_result_of(function: Callable[..., Any]) -> Callable[..., Any]:
    results = []

    def kept(*arguments: Any) -> Any:
        if not results:
            results.append(function(*arguments))
        return results[0]

    return kept


def export(network: nn.Module, x: Any, path: Path) -> None:
    torch.backends.mha.set_fastpath_enabled(False)  # it has no ONNX form
    path.parent.mkdir(parents=True, exist_ok=True)
    axes = {"x": {0: "batch"}}
    torch.onnx.export(network, (x,), path, input_names=["x"], dynamic_axes=axes, opset_version=20, dynamo=False)
    torch.backends.mha.set_fastpath_enabled(True)


def export_calibrated(name: str, shape: tuple[int, ...], path: str) -> None:
    """For an input of this shape. The batch norms see two smaller ones, since one of them may follow a global pool."""
    with torch.no_grad():
        network = build(name, torch.randn(2, shape[1], *(min(size, 64) for size in shape[2:])))
        export(network, torch.randn(shape), Path(path))


def export_as_seeded(name: str, example: str, path: str) -> None:
    """A network without batch norms, for inputs like the one in a NumPy file."""
    with torch.no_grad():
        x = torch.from_numpy(np.load(example))
        export(build(name, x), x, Path(path))


def _untrained(name: str) -> nn.Module:
    if name in GENERATORS:
        return GENERATORS[name]()
    if name == "unet":
        return nn.Sequential(UNet(), nn.Conv2d(64, 2, 1))
    if name == "unet_3d":
        return nn.Sequential(UNet((1, 16, 32, 64, 128), axes=3), nn.Conv3d(16, 2, 1))
    if name.startswith(("lstm", "gru")):
        kind, size = name.split("_")
        return FirstResult(getattr(nn, kind.upper())(int(size), int(size), batch_first=True, bidirectional=True))
    if name == "bert_base":
        from transformers import BertConfig, BertModel

        return FirstResult(BertModel(BertConfig(), add_pooling_layer=False))
    if name == "deberta_v3_base":
        from transformers import DebertaV2Config, DebertaV2Model

        sizes = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
        positions = {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
        positions |= {"position_biased_input": False, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
        return FirstResult(DebertaV2Model(DebertaV2Config(**sizes, **positions)))
    from torchvision import models

    if name.startswith("deeplab"):
        return FirstResult(models.get_model(name, weights_backbone=None), "out")
    return models.get_model(name)
