"""How likely each label is to be wrong, with no noise rate given.

A row's true class follows the teacher's logits, with a temperature and an offset for each class. Its label
then passes through a matrix of flips. Fitting both to the pool sets the teacher's mistakes, which come where
it is unsure, apart from the labels', which come anywhere. Refitting the head adds weights on the features.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from scipy.special import softmax

MOST_ROWS = 20_000  # that are fitted to: more would not move so few parameters
_FOLDS = 4
_SIGNIFICANT = 2.5  # standard errors


@dataclass(frozen=True)
class Refit:
    """The teacher's own head and a refitted one, on rows that the latter was not fitted to."""

    used: bool
    rows: int
    agreement_before: float
    agreement_after: float


class Beliefs(NamedTuple):
    probabilities: np.ndarray  # (rows, classes) of the true class, from the row alone
    doubts: np.ndarray  # (rows,) that the label is wrong, from the row and the label
    refit: Refit | None


class _Model(NamedTuple):
    sharpness: np.ndarray  # (1,) the inverse temperature
    trust: np.ndarray  # (1,) the log-odds of keeping a label against any one flip
    flips: np.ndarray  # (classes, classes) each flip's departure from that
    offsets: np.ndarray  # (classes,)
    weights: np.ndarray  # (classes, features)


# The priors' standard deviations. They matter only to a small pool or a rare class.
_SPREADS = (1.0, 3.0, 1.0, 2.0, 0.3)


def judge(
    logits: np.ndarray, labels: np.ndarray, features: np.ndarray | None, rng: np.random.Generator
) -> Beliefs:
    """``features`` are white. With them the head is refitted, if held-out rows show that this helps."""
    z = np.ascontiguousarray((logits - logits.max(axis=1, keepdims=True)).T, np.float32)
    classes, none = len(z), np.empty((len(labels), 0), np.float32)
    sample = rng.permutation(len(labels))[:MOST_ROWS]
    zeros = (np.zeros(shape) for shape in ((classes, classes), classes, (classes, 0)))
    prior = _Model(np.ones(1), np.log([10.0 * classes]), *zeros)
    plain = _fit(z.take(sample, 1), none[sample], labels[sample], prior, prior)
    p, joint = _joint(plain, z, none, labels)
    refit = None
    if features is not None and len(sample) >= 10 * _FOLDS:
        likelihoods, zero = joint.sum(axis=0), np.zeros((classes, features.shape[1]))
        prior, start = prior._replace(weights=zero), plain._replace(weights=zero)
        refit, refitted = _refit(z, features, labels, sample, likelihoods, prior, start)
        p, joint = refitted or (p, joint)
    total = joint.sum(axis=0)
    joint[labels, np.arange(len(labels))] = 0  # so that a tiny doubt does not round to zero
    return Beliefs(p.T, joint.sum(axis=0) / total, refit)


def _refit(
    z: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    sample: np.ndarray,
    likelihoods: np.ndarray,
    prior: _Model,
    start: _Model,
) -> tuple[Refit, tuple[np.ndarray, np.ndarray] | None]:
    """Cross-fit a head, which must beat the teacher's agreement and the present labels' ``likelihoods``."""
    folds, models, outputs = [sample[n::_FOLDS] for n in range(_FOLDS)], [], []
    for n, held in enumerate(folds):
        rows = np.delete(sample, np.s_[n::_FOLDS])
        models.append(_fit(z.take(rows, 1), x[rows], y[rows], prior, start))
        outputs.append(_joint(models[-1], z[:, held], x[held], y[held]))
        rows, (p, joint) = np.concatenate(folds[: n + 1]), map(np.hstack, zip(*outputs))
        gains = np.log(joint.sum(axis=0) / likelihoods[rows])
        if _is_positive(-gains):  # the usual case, which needs no more folds
            break
    before, after = z[:, rows].argmax(axis=0) == y[rows], p.argmax(axis=0) == y[rows]
    used = _is_positive(gains) and _is_positive(after.astype(float) - before)
    refit = Refit(used, len(rows), float(before.mean()), float(after.mean()))
    if not used:
        return refit, None
    everywhere = _joint(_Model(*(np.mean(part, axis=0) for part in zip(*models))), z, x, y)
    everywhere[0][:, rows], everywhere[1][:, rows] = p, joint  # no row is judged by a head that saw its label
    return refit, everywhere


def _is_positive(gains: np.ndarray) -> bool:
    return bool(gains.mean() > _SIGNIFICANT * gains.std() / np.sqrt(len(gains)))


def _flip_matrix(model: _Model) -> np.ndarray:
    """The probability of each label, for each true class."""
    return np.maximum(softmax(model.flips + model.trust * np.eye(len(model.flips)), axis=1), 1e-12)


def _joint(model: _Model, z: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """P(class | row) and P(class, label | row). Classes are the first axis, as in z: that is much faster."""
    p = np.float32(model.sharpness[0]) * z + model.offsets.astype(np.float32)[:, None]
    if x.shape[1]:
        p += model.weights.astype(np.float32) @ x.T
    p -= p.max(axis=0)
    np.exp(np.maximum(p, -40, out=p), out=p)  # denormal numbers are slow
    p /= p.sum(axis=0)
    return p, p * _flip_matrix(model).astype(np.float32).take(y, 1)


def _flat(model: _Model) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in model])


def _fit(z: np.ndarray, x: np.ndarray, y: np.ndarray, prior: _Model, start: _Model) -> _Model:
    """The most probable model."""
    sizes = [part.size for part in prior]
    centre, spreads = _flat(prior), np.repeat(_SPREADS, sizes)
    units = np.repeat([1 / max(float(z.std()), 1.0), 1, 5, 2, 1], sizes)  # even out the curvature
    one_hot = csr_matrix((np.ones(len(y), np.float32), y, np.arange(len(y) + 1)), (len(y), len(z)))

    def model_of(point: np.ndarray) -> _Model:
        parts = np.split(point * units, np.cumsum(sizes)[:-1])
        return _Model(*(part.reshape(like.shape) for part, like in zip(parts, prior)))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        model = model_of(point)
        p, posterior = _joint(model, z, x, y)
        likelihoods = posterior.sum(axis=0)
        posterior /= likelihoods
        p -= posterior
        counts = posterior @ one_hot
        flips = _flip_matrix(model) * counts.sum(axis=1, keepdims=True) - counts
        gradient = _Model(np.vdot(p, z), np.trace(flips), flips, p.sum(axis=1), p @ x)
        away = (point * units - centre) / spreads
        value = away @ away / 2 - np.log(likelihoods).sum(dtype=np.float64)
        return value, (_flat(gradient) + away / spreads) * units

    options = {"maxiter": 150, "ftol": 1e-8}
    return model_of(minimize(objective, _flat(start) / units, jac=True, method="L-BFGS-B", options=options).x)
