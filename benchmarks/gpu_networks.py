"""Networks of torchvision and transformers, with seeded weights, which Lite reads from PyTorch's own ONNX export."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import nn


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (3, 64, 128, 256, 512)) -> None:
        super().__init__()
        inputs, width, *deeper = widths
        self.down = self._two_layers(inputs, width)
        self.inner = self.up = None
        if deeper:
            self.inner = nn.Sequential(nn.MaxPool2d(2), UNet(widths[1:]), nn.ConvTranspose2d(deeper[0], width, 2, 2))
            self.up = self._two_layers(2 * width, width)

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        return x if self.inner is None else self.up(torch.cat([x, self.inner(x)], 1))

    @staticmethod
    def _two_layers(inputs: int, width: int) -> nn.Module:
        layers = ((nn.Conv2d(n, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for n in (inputs, width))
        return nn.Sequential(*(module for layer in layers for module in layer))


class FirstResult(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Any) -> Any:
        return self.inner(x)[0]


def build(name: str, x: Any) -> nn.Module:
    """On the device of `x`, with batch norms that are calibrated on it."""
    torch.manual_seed(0)
    with x.device:
        network = _untrained(name)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
        elif isinstance(module, nn.Linear) and not module.weight.any():
            module.reset_parameters()
    network(x)
    return network.eval()


def export(network: nn.Module, x: Any, path: Path) -> None:
    torch.backends.mha.set_fastpath_enabled(False)  # it has no ONNX form
    path.parent.mkdir(parents=True, exist_ok=True)
    axes = {"x": {0: "batch"}}
    torch.onnx.export(network, (x,), path, input_names=["x"], dynamic_axes=axes, opset_version=20, dynamo=False)
    torch.backends.mha.set_fastpath_enabled(True)


def _untrained(name: str) -> nn.Module:
    if name == "unet":
        return nn.Sequential(UNet(), nn.Conv2d(64, 2, 1))
    if name.startswith(("lstm", "gru")):
        kind, size = name.split("_")
        return FirstResult(getattr(nn, kind.upper())(int(size), int(size), batch_first=True, bidirectional=True))
    if name == "bert_base":
        from transformers import BertConfig, BertModel

        return FirstResult(BertModel(BertConfig(), add_pooling_layer=False))
    from torchvision import models

    return models.get_model(name)
