"""One cell of the selection experiments: a method picks rows, and a student learns from them."""

import numpy as np
import selection_pools as pools
import selection_students as students
import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy, one_hot

import edge_teach
from edge_teach.selection.choice import TooFewRows

METHODS = ("random", "imt", "nimt", "paper-count", "paper-width", "control", "default")
LEAST_PRUNED = 0.1
NUDGE = 1e-3


def run(settings, name, teacher, noise, keep, method, seed):
    case = pools.case(settings, name, teacher, noise, seed)
    x, labels = case.x, case.evidence.labels
    budget = int(keep * len(x))
    steps = settings.steps(name, budget)
    if method in ("imt", "nimt"):
        pick = _imt(settings, name, case) if method == "imt" else _nimt(case)
        module, rows = students.train(settings.student, x, labels, steps, seed, pick, keep)
    else:
        rows = _rows(case, method, budget, noise, seed)
        module, _ = students.train(settings.student, x[rows], labels[rows], steps, seed)
    return {
        "accuracy": students.accuracy(module, *pools.pictures(settings, name)[2:]),
        "wrong": float(np.mean(labels[rows] != case.truth[rows])),
        "is_short": len(rows) < budget,
    }


def _rows(case, method, budget, noise, seed):
    """Where a method has too few rows, the student gets all that it has."""
    evidence, rng = case.evidence, np.random.default_rng([seed, 1])
    if method == "random":
        return rng.permutation(len(case.x))[:budget]
    if method == "control":
        return rng.permutation(np.flatnonzero(evidence.logits.argmax(axis=1) == evidence.labels))[:budget]
    options = {"scores": evidence, "seed": seed}
    if method != "default":  # the paper's method is told the noise rate
        rate = (
            int(noise[len("flips") :]) / 100 if "flips" in noise else np.mean(evidence.labels != case.truth)
        )
        options.update(prune=max(rate, LEAST_PRUNED), strata=method.split("-")[1])
    try:
        return edge_teach.select(keep=budget, **options).rows
    except TooFewRows as error:
        return edge_teach.select(keep=error.supply, **options).rows


def _nimt(case):
    """Eq. 3: the rows on which the student's probabilities are furthest from the teacher's."""
    teacher = torch.tensor(case.evidence.logits).softmax(1)
    return lambda module, rows: (students.logits(module, case.x[rows]).softmax(1) - teacher[rows]).norm(dim=1)


def _imt(settings, name, case):
    """Eq. 2: the largest 2 <θ − θ*, ∇ℓ> − η ‖∇ℓ‖², with the norm taken over the last layer.

    That needs a θ* of the student's shape, so one is trained on all the clean rows, from seed 0's start.
    """
    count = len(pools.pictures(settings, name)[0])
    target = pools.trained(settings, name, settings.student, count, settings.steps(name, count))
    best = dict(target.named_parameters())

    def pick(module, rows):
        x, y = students.inputs(case.x[rows]), torch.tensor(case.evidence.labels[rows], device=students.DEVICE)
        nearer = {key: value.lerp(best[key], NUDGE) for key, value in module.named_parameters()}
        nearer.update((key, value.clone()) for key, value in module.named_buffers())
        features = module.train()[:-1](x)  # with running statistics, the student never leaves chance
        now, then = module[-1](features), functional_call(module, nearer, x)
        gain = (cross_entropy(now, y, reduction="none") - cross_entropy(then, y, reduction="none")) / NUDGE
        norm = (now.softmax(1) - one_hot(y, 10)).square().sum(1) * (features.square().sum(1) + 1)
        return 2 * gain - students.STEP_SIZE * norm

    return pick
