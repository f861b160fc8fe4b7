"""Products of a convolution's patches, from shifted copies of whole pictures.

With a stride of 1, a tap moves a flat picture by a fixed offset. Copying that takes one long run a channel,
where patches take one short run for each pixel. A mask blanks the pixels that would wrap into the next line.
"""

from __future__ import annotations

from itertools import product
from math import prod
from typing import Sequence

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.registry import PASS_COST
from edge_teach.graphs.rules.windows import Windows


def shifted_gradient(graph: Graph, node: Node, grad: str) -> str:
    """(1, outputs, inputs in a group, taps on the first axis, other taps)

    The gradient is shifted along the first axis and the input along the others: 3 + 3 copies, not 3 × 3.
    """
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    outputs, inputs = graph.shapes[node.inputs[1]][:2]
    line = np.maximum(windows.size, windows.count)[1:]

    def flat(tensor: str, size: np.ndarray) -> str:
        margins = {axis: (0, extra) for axis, extra in enumerate((line - size[1:]).tolist(), start=3)}
        return graph.reshape(graph.pad(tensor, margins), (*graph.shapes[tensor][:2], -1))

    x, grad = flat(x, windows.size), flat(grad, windows.count)
    pixels = np.indices((windows.size[0], *line)).reshape(len(line) + 1, -1).T[:, 1:]
    copies = []
    for tap in np.ndindex(*windows.kernel[1:]):
        move = windows.before[1:] - tap * windows.dilation[1:]
        mask = ((pixels + move >= 0) & (pixels + move < line)).all(axis=1)
        offset = sum(int(step * prod(line[axis + 1 :])) for axis, step in enumerate(move))
        copies.append((x if mask.all() else graph.op("Mul", x, mask.astype(np.float32)), offset))
    moves = [int(move * prod(line)) for move in windows.moves(0)]
    if inputs * len(copies) <= outputs // groups:  # the input is so small that it takes every shift
        copies = [(copy, offset - move) for move in moves for copy, offset in copies]
        frame, moves = range(graph.shapes[grad][2]), [0]
    else:
        offsets = [offset for _, offset in copies]
        frame = range(min(offsets), max(offsets) + len(pixels))
        whole = range(min(frame.start, *moves), max(frame.stop, max(moves) + graph.shapes[grad][2]))
        if (len(whole) - len(frame)) * inputs * len(copies) < PASS_COST * len(frame) / 2:
            frame = whole  # multiplying a few zeros is cheaper than cutting the gradient's copies
    a, g = _laid_out(graph, copies, frame), _laid_out(graph, [(grad, move) for move in moves], frame)
    a, g = (graph.reshape(tensor, (1, groups, -1, len(frame))) for tensor in (a, g))
    result = graph.op("MatMul", g, graph.swap(a))
    return graph.transpose(graph.reshape(result, (1, outputs, -1, inputs, len(copies))), [0, 1, 3, 2, 4])


def _laid_out(graph: Graph, copies: Sequence[tuple[str, int]], frame: range) -> str:
    """Join one frame for each (1, channels, pixels) tensor, which starts at its offset among zeros."""
    parts, gap = [], 0
    _, channels, length = graph.shapes[copies[0][0]]

    def zeros(count: int) -> list[str]:
        return [graph.zeros((1, channels, count))] if count else []

    for tensor, offset in copies:
        kept = range(max(frame.start - offset, 0), min(frame.stop - offset, length))
        if kept:
            parts += [*zeros(gap + kept.start + offset - frame.start), graph.slice(tensor, {2: kept})]
        gap = frame.stop - offset - kept.stop if kept else gap + len(frame)
    return graph.concat(parts + zeros(gap), 2)


def shifted_pairs(graph: Graph, windows: Windows, x: str, grad: str) -> list[tuple[str, str]]:
    """For each tap, the input and the gradient lined up. Both have their channels last."""
    channels, height, moves = graph.shapes[x][-1], int(windows.size[0]), windows.moves(0)
    x, grad = (
        graph.reshape(t, (-1, *size, channels)) for t, size in ((x, windows.size), (grad, windows.count))
    )
    before, after = max(moves[-1], 0), max(height - moves[0] - int(windows.count[0]), 0)
    x, grad = (
        graph.pad(x, dict(enumerate(windows.margins[1:], start=2))),
        graph.pad(grad, {1: (before, after)}),
    )
    cuts = product(*map(windows.cuts, range(1, len(windows.size))))
    inputs = [graph.slice(x, dict(enumerate(cut, start=2))) for cut in cuts]
    grads = [graph.slice(grad, {1: range(before - move, before - move + height)}) for move in moves]
    return [(a, g) for g in grads for a in inputs]


def shifted_gram(graph: Graph, windows: Windows, pixel_gram: str) -> str:
    """The Gram matrix of the patches of a convolution that keeps the size, from that of its pixels."""
    total, area = pixel_gram, graph.shapes[pixel_gram][2]
    for axis, places in enumerate(np.indices(windows.size.tolist())):
        moves, pitch = windows.moves(axis), int(prod(windows.size[axis + 1 :]))
        moves = [move for move in moves if abs(move) < windows.size[axis]]
        if not moves:
            return graph.zeros(graph.shapes[pixel_gram])
        before, after = max(-moves[0], 0) * pitch, max(moves[-1], 0) * pitch
        padded = graph.pad(total, {2: (before, after), 3: (before, after)})
        terms = []
        for move in moves:
            cut = range(before + move * pitch, before + move * pitch + area)
            term = graph.slice(padded, {2: cut, 3: cut}) if move else total
            if axis and move:
                inside = (places + move >= 0) & (places + move < windows.size[axis])
                term = graph.op("Mul", term, np.outer(inside, inside).astype(np.float32))
            terms.append(term)
        total = graph.add(terms)
    return total
