"""The geometry of sliding windows, for convolution and pooling."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node

SHORT_RUN = 4  # floats; Gather copies runs up to this long no faster than single numbers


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

    @property
    def margins(self) -> list[tuple[int, int]]:
        """The padding before and after each axis that some window reads."""
        return list(zip(self.before.tolist(), np.maximum(self.after, 0).tolist()))

    @property
    def keeps_size(self) -> bool:
        return bool((self.stride == 1).all() and (self.count == self.size).all())

    def along(self, axis: int) -> Windows:
        return Windows(*(values[axis : axis + 1] for values in astuple(self)))

    def moves(self, axis: int) -> list[int]:
        """Where each tap of the first window lies in the input."""
        return [cut.start - int(self.before[axis]) for cut in self.cuts(axis)]

    def cuts(self, axis: int) -> list[range]:
        """The positions that each tap reads in the padded input."""
        stride, count = int(self.stride[axis]), int(self.count[axis])
        starts = range(0, self.extent[axis], self.dilation[axis])
        return [range(start, start + (count - 1) * stride + 1, stride) for start in starts]

    def pixels(self, pictures: int = 1) -> np.ndarray:
        """(pictures × windows, taps): the flat position that each tap reads, or -1 in the padding."""
        numbers = np.arange(pictures * prod(self.size), dtype=np.int64).reshape(pictures, *self.size)
        padded = np.pad(numbers, [(0, 0), *self.margins], constant_values=-1)
        views = np.lib.stride_tricks.sliding_window_view(padded, (1, *self.extent))
        picked = views[tuple(slice(None, None, step) for step in (1, *self.stride, 1, *self.dilation))]
        return picked[tuple(map(slice, (pictures, *self.count)))].reshape(-1, prod(self.kernel))


def by_group(graph: Graph, x: str, groups: int) -> str:
    """(1, groups, channels in a group, positions)"""
    pictures, channels = graph.shapes[x][:2]
    first = graph.transpose(graph.reshape(x, (pictures, channels, -1)), [1, 0, 2])
    return graph.reshape(first, (1, groups, channels // groups, -1))


def channels_last(graph: Graph, x: str, groups: int) -> str:
    """(1, groups, positions, channels in a group)"""
    if groups > 1:
        return graph.swap(by_group(graph, x, groups))
    last = graph.transpose(x, [0, *range(2, len(graph.shapes[x])), 1])  # a form that ONNX Runtime fuses
    return graph.reshape(last, (1, 1, -1, graph.shapes[x][1]))


def channels_first(graph: Graph, x: str) -> str:
    """From (pictures, *size, channels)."""
    last = len(graph.shapes[x]) - 1
    return graph.transpose(x, [0, last, *range(1, last)])


def gather_runs(graph: Graph, x: str, picks: np.ndarray) -> str:
    """Pick whole runs along the third of four axes, and join those of each row of picks. -1 picks zeros."""
    if not np.array_equal(picks.ravel(), np.arange(graph.shapes[x][2])):
        x = graph.pad(x, {2: (0, int(picks.min() < 0))})
        x = graph.op("Gather", x, picks.astype(np.int64) % graph.shapes[x][2], axis=2)
    return graph.reshape(x, (*graph.shapes[x][:2], len(picks), -1))


def convolve_back(graph: Graph, windows: Windows, grad: str, weights: np.ndarray, groups: int) -> str:
    """The gradient at a convolution's input. ONNX Runtime runs Conv much faster than ConvTranspose."""
    margins = windows.extent - 1 - windows.before, windows.extent - 1 - windows.after
    common = {
        "group": groups,
        "dilations": windows.dilation.tolist(),
        "kernel_shape": windows.kernel.tolist(),
    }
    outputs, inputs, *kernel = weights.shape
    is_strided = (windows.stride > 1).any()
    if np.min(margins) >= 0 and (not is_strided or inputs == 1 < groups):
        grad = _spread(graph, grad, windows) if is_strided else grad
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


def _spread(graph: Graph, grad: str, windows: Windows) -> str:
    """Put zeros where the stride skipped. That wastes multiplications, which a depthwise layer has few of."""
    pictures, channels = graph.shapes[grad][:2]
    sources = np.full((pictures, *(windows.count - 1) * windows.stride + 1), -1)
    kept = sources[(slice(None), *(slice(None, None, stride) for stride in windows.stride))]
    kept[:] = np.arange(kept.size).reshape(kept.shape)
    spread = gather_runs(graph, channels_last(graph, grad, 1), sources.reshape(-1, 1))
    return channels_first(graph, graph.reshape(spread, (*sources.shape, channels)))
