"""Networks that make images, with group and instance norms and transposed convolutions."""

from __future__ import annotations

import itertools
from typing import Any

from torch import nn


class Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def vae_decoder() -> nn.Module:
    """As in latent diffusion, but half as wide and without attention."""

    def layer(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))

    layers: list[nn.Module] = [nn.Conv2d(4, 256, 3, padding=1)]
    for width, narrower in itertools.pairwise((256, 256, 128, 64)):
        block = Residual(layer(width, width), layer(width, width))
        layers += [block, nn.Upsample(scale_factor=2), nn.Conv2d(width, narrower, 3, padding=1)]
    return nn.Sequential(*layers, layer(64, 3))


def style_transfer() -> nn.Module:
    def layer(inputs: int, outputs: int, window: int = 3, stride: int = 1) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, padding_mode="reflect")
        return nn.Sequential(convolution, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU())

    down = layer(3, 32, 9), layer(32, 64, stride=2), layer(64, 128, stride=2)
    blocks = (Residual(layer(128, 128), layer(128, 128)) for _ in range(5))
    up = (nn.Sequential(nn.Upsample(scale_factor=2), layer(width, width // 2)) for width in (128, 64))
    return nn.Sequential(*down, *blocks, *up, nn.Conv2d(32, 3, 9, padding=4))


def dcgan() -> nn.Module:
    layers: list[nn.Module] = [nn.ConvTranspose2d(100, 512, 4)]
    for inputs, outputs in itertools.pairwise((512, 256, 128, 64, 3)):
        layers += [nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Tanh())


GENERATORS = {make.__name__: make for make in (vae_decoder, style_transfer, dcgan)}
