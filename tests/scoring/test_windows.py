"""Convolution and pooling, with drawn shapes and attributes."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx_cases import check_exact, oracle, rows, run_scorer, with_head

from edge_teach.graphs.rules import NORMS


@st.composite
def windows(draw, dilate=True, most_padding=None):
    """The input's size, the kernel, and the other attributes as text."""
    rank = draw(st.sampled_from([2, 1, 2, 3]))

    def each(high, low=1):
        return [draw(st.integers(low, high if rank < 3 else min(high, 2))) for _ in range(rank)]

    kernel, strides = each(3), each(3)
    padding = draw(st.sampled_from(["pads", "pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID"]))
    dilations = each(2) if dilate and padding in ("pads", "VALID") else [1] * rank
    size = [(k - 1) * d + 1 + extra for k, d, extra in zip(kernel, dilations, each(4, low=0))]
    pads = [draw(st.integers(0, most_padding or k - 1)) for k in kernel * 2]
    text = f"kernel_shape={kernel}, strides={strides}" + f", dilations={dilations}" * dilate
    return size, kernel, text + (f", pads={pads}" if padding == "pads" else f', auto_pad="{padding}"')


def only(op, method):
    offered = NORMS[op]
    return patch.dict(NORMS, {op: lambda *args: [norm for norm in offered(*args) if norm.method == method]})


@settings(max_examples=80)
@given(
    windows(most_padding=3),
    st.sampled_from([(1, 1, 1), (1, 3, 2), (1, 5, 2), (2, 3, 2), (3, 1, 1), (6, 1, 1), (2, 1, 3)]),
    st.booleans(),
    st.booleans(),
)
def test_every_norm_of_a_convolution_is_exact(window, channels, bias, batch_norm):
    (size, kernel, attributes), (groups, inputs, outputs) = window, channels
    each = (groups * outputs,)
    stored = {"w": (*each, inputs, *kernel), **({"b": each} if bias else {})}
    body = f"c = Conv<group={groups}, {attributes}>(h, w{', b' * bias}) "
    statistics = {"mean": each, "variance": np.linspace(0.5, 2, each[0])} if batch_norm else {}
    stored.update({"scale": each, "shift": each} if batch_norm else {})
    body += "z = BatchNormalization(c, scale, shift, mean, variance)" if batch_norm else "z = Identity(c)"
    shape = (groups * inputs, *size)
    model, x, y = with_head(body, shape, **stored, **statistics), rows(shape), np.arange(3)
    expected = oracle(model, x, y, ["first", *stored])
    for method in ("direct", "gram", "shifted gram", "outer"):
        with only("Conv", method):
            scores = run_scorer(model, x, y, ["first", *stored])[0]["score"]
        np.testing.assert_allclose(scores, expected, rtol=3e-4, atol=1e-9, err_msg=method)


@settings(max_examples=50)
@given(windows(), st.integers(0, 1))
def test_max_pooling_is_exact(window, ceil):
    size, _, attributes = window
    assume("pads" in attributes or not ceil)
    check_exact(with_head(f"z = MaxPool<ceil_mode={ceil}, {attributes}>(h)", (2, *size)), ["first"])


@settings(max_examples=50)
@given(windows(dilate=False), st.integers(0, 1), st.integers(0, 1))
def test_average_pooling_is_exact(window, ceil, counts):
    size, _, attributes = window
    assume("pads" in attributes or not ceil)
    body = f"z = AveragePool<ceil_mode={ceil}, count_include_pad={counts}, {attributes}>(h)"
    check_exact(with_head(body, (2, *size)), ["first"])


def test_a_blank_background_has_one_winner_a_window_and_overlaps_add_up():
    body = "c = Conv(x, w, b) z = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(c)"
    x = np.zeros((3, 1, 7, 7), np.float32)
    x[:, :, 3, 3] = [[1], [-2], [0]]
    check_exact(with_head(body, (1, 7, 7), w=(2, 1, 1, 1), b=(2,)), ["w", "b"], x)


def test_a_row_may_hold_several_pictures():
    body = """frames = Reshape(h, split) c = Conv<pads=[1, 1, 1, 1]>(frames, w) d = Conv<group=2>(c, v)
        p = MaxPool<kernel_shape=[2, 2]>(d) z = Reshape(p, join)"""
    stored = {"w": (2, 1, 3, 3), "v": (2, 1, 2, 2), "split": [-1, 1, 4, 4], "join": [-1, 24]}
    check_exact(with_head(body, (3, 4, 4), **stored), ["first", "w", "v"])


@pytest.mark.parametrize(
    ("channels", "side", "kernel", "method"),
    [(8, 32, 3, "direct"), (256, 8, 3, "shifted gram"), (256, 4, 1, "gram"), (64, 3, 3, "outer")],
)
def test_the_cost_model_picks_the_cheaper_side(channels, side, kernel, method):
    shape = (channels, side, side)
    model = with_head("z = Conv(h, w)", shape, w=(channels, channels, kernel, kernel))
    assert run_scorer(model, rows(shape, 1), [0])[1]["w"] == method
