"""The geometry of sliding windows, for convolution and pooling."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node


@dataclass(frozen=True, eq=False)
class Windows:
    """Each field has one entry for each spatial axis."""

    size: np.ndarray  # of the input
    count: np.ndarray  # windows, which is the size of the output
    kernel: np.ndarray
    stride: np.ndarray
    dilation: np.ndarray
    before: np.ndarray  # padding

    @classmethod
    def of(cls, graph: Graph, node: Node) -> Windows:
        size, count = graph.shapes[node.inputs[0]][2:], graph.shapes[node.output][2:]
        attrs, rank = node.attrs, len(size)
        settings = (
            attrs["kernel_shape"],
            attrs["strides"],
            attrs.get("dilations", [1] * rank),
            attrs["pads"][:rank],
        )
        return cls(*map(np.array, (size, count, *settings)))

    @property
    def extent(self) -> np.ndarray:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after(self) -> np.ndarray:
        """How far the last window reaches past the input. Negative where it stops short."""
        return (self.count - 1) * self.stride + self.extent - self.before - self.size

    def pixels(self) -> np.ndarray:
        """(windows, taps): the flat position that each tap reads, or -1 in the padding."""
        numbers = np.arange(prod(self.size), dtype=np.int64).reshape(self.size)
        padded = np.pad(numbers, list(zip(self.before, np.maximum(self.after, 0))), constant_values=-1)
        views = np.lib.stride_tricks.sliding_window_view(padded, tuple(self.extent))
        picked = views[tuple(slice(None, None, step) for step in (*self.stride, *self.dilation))]
        return picked[tuple(map(slice, self.count))].reshape(prod(self.count), -1)


def convolve_back(graph: Graph, windows: Windows, grad: str, weights: np.ndarray, groups: int) -> str:
    """The gradient at a convolution's input. ONNX Runtime runs Conv much faster than ConvTranspose."""
    margins = windows.extent - 1 - windows.before, windows.extent - 1 - windows.after
    common = {
        "group": groups,
        "dilations": windows.dilation.tolist(),
        "kernel_shape": windows.kernel.tolist(),
    }
    if (windows.stride == 1).all() and np.min(margins) >= 0:
        outputs, inputs, *kernel = weights.shape
        mirrored = weights.reshape(groups, outputs // groups, inputs, -1).swapaxes(1, 2)[..., ::-1]
        mirrored = mirrored.reshape(groups * inputs, -1, *kernel)
        return graph.op("Conv", grad, mirrored, pads=np.ravel(margins).tolist(), **common)
    return graph.op(
        "ConvTranspose",
        grad,
        weights,
        strides=windows.stride.tolist(),
        pads=[*windows.before.tolist(), *np.maximum(windows.after, 0).tolist()],
        output_padding=np.maximum(-windows.after, 0).tolist(),
        **common,
    )
