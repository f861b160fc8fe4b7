"""The reference teachers and students. Each function is a factory for `edge-teach export`."""

from __future__ import annotations

import torch
from torch import nn


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _classifier(layers: list[nn.Module], width: int, classes: int) -> nn.Sequential:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(inputs, outputs, 3, stride), nn.ReLU(), _conv(outputs, outputs))
        self.skip = nn.Identity() if (inputs, 1) == (outputs, stride) else _conv(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def _resnet(widths: list[int], channels: int, classes: int) -> nn.Sequential:
    blocks = [Residual(a, b, 1 if a == b else 2) for a, b in zip(widths[:1] + widths, widths)]
    return _classifier([_conv(channels, widths[0]), nn.ReLU(), *blocks], widths[-1], classes)


def resnet18(channels: int = 3, classes: int = 10) -> nn.Module:
    """He et al. (2016), with the usual stem for small pictures: 3 × 3, and no pooling."""
    return _resnet([64, 64, 128, 128, 256, 256, 512, 512], channels, classes)


def resnet8(channels: int = 3, classes: int = 10) -> nn.Module:
    """The shape of MLPerf Tiny's image classifier."""
    return _resnet([16, 32, 64], channels, classes)


def mobilenet(channels: int = 3, classes: int = 10, width: float = 0.25) -> nn.Module:
    """MobileNetV1 (Howard et al. 2017). MLPerf Tiny uses this width, on 96 × 96 pictures."""
    widths = [int(width * full) for full in (32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)]
    layers = [_conv(channels, widths[0], 3, 2), nn.ReLU()]
    for block, (a, b) in enumerate(zip(widths, widths[1:])):
        layers += [_conv(a, a, 3, 2 if block and a != b else 1, a), nn.ReLU(), _conv(a, b, 1), nn.ReLU()]
    return _classifier(layers, widths[-1], classes)


def small_cnn(channels: int = 3, classes: int = 10) -> nn.Module:
    """A student of three convolution blocks."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 16), (16, 32), (32, 64)):
        layers += [_conv(inputs, outputs), nn.ReLU(), nn.MaxPool2d(2)]
    return _classifier(layers, 64, classes)


def mlp(features: int = 784, classes: int = 10) -> nn.Module:
    layers = [nn.Linear(features, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, classes)]
    return nn.Sequential(nn.Flatten(), *layers)
