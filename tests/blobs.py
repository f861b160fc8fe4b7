"""Pools of Gaussian blobs, whose best teacher is known."""

import numpy as np

from edge_teach.selection.evidence import Evidence


def blobs(sizes=(400,) * 5, flips=0.0, gap=4.0, seed=0):
    """Features, the true classes and the labels. Class n lies ``gap`` along axis n, so gap × x are logits."""
    rng, classes = np.random.default_rng(seed), len(sizes)
    truth = np.repeat(np.arange(classes), sizes)
    x = (rng.normal(size=(len(truth), 8)) + gap * np.eye(8)[truth]).astype(np.float32)
    others = (truth + rng.integers(1, classes, len(truth))) % classes
    return x, truth, np.where(rng.random(len(truth)) < flips, others, truth)


def evidence(x, labels, logits=None, gap=4.0):
    """What a pass of a linear teacher would save."""
    logits = gap * x[:, : labels.max() + 1] if logits is None else logits
    classes = max(labels.max() + 1, logits.shape[1])
    p = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    error = p / p.sum(axis=1, keepdims=True) - np.eye(classes)[labels, : logits.shape[1]]
    scores = np.square(error).sum(axis=1) * np.square(x).sum(axis=1)
    return Evidence(scores, labels, logits, x, [f"c{n}" for n in range(classes)])
