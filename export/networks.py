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


def m5(channels: int = 1, classes: int = 10, width: int = 32) -> nn.Module:
    """A 1-D CNN for raw sound, in the shape of M5 (Dai et al. 2017). A row is 8,000 samples or more."""
    layers: list[nn.Module] = []
    widths = [channels, width, width, 2 * width, 2 * width]
    for a, b, kernel, stride in zip(widths, widths[1:], (80, 3, 3, 3), (16, 1, 1, 1)):
        layers += [nn.Conv1d(a, b, kernel, stride, bias=False), nn.BatchNorm1d(b), nn.ReLU(), nn.MaxPool1d(4)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(widths[-1], classes))


class Positions(nn.Module):
    """Adds a learned vector to each token."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(tokens, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.weight


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (q * q.shape[-1] ** -0.5 @ k.transpose(2, 3)).softmax(3)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), Attention(width, heads))
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attend(x)
        return x + self.mix(x)


class ViT(nn.Module):
    """A vision transformer (Dosovitskiy et al. 2021) of ViT-Tiny's width, which averages its tokens."""

    def __init__(
        self, channels: int = 3, classes: int = 10, side: int = 32, patch: int = 4, depth: int = 6
    ) -> None:
        super().__init__()
        width, heads = 192, 3
        self.patches = nn.Conv2d(channels, width, patch, patch)
        blocks = [Transformer(width, heads) for _ in range(depth)]
        self.body = nn.Sequential(Positions((side // patch) ** 2, width), *blocks, nn.LayerNorm(width))
        self.head = nn.Linear(width, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(self.patches(x).flatten(2).transpose(1, 2)).mean(1))
