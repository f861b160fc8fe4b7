"""Algorithm 1 and the shift bound, against literal readings of the paper and brute force."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import edge_teach
from edge_teach import EdgeTeachError
from edge_teach.selection.shift import largest_radius, worst_case


def literal_quotas(strata, budget):
    """Step 3 of the pseudo-code."""
    waiting, quotas = list(strata), []
    while waiting:
        smallest = min(waiting, key=len)
        quotas.append((len(smallest), min(len(smallest), budget // len(waiting))))
        waiting.remove(smallest)
        budget -= quotas[-1][1]
    return sorted(quotas)


@given(st.integers(0, 999), st.integers(10, 700), st.integers(0, 50), st.sampled_from(["width", "count"]))
def test_strata_get_the_pseudo_codes_quotas(seed, rows, percent, reading):
    rng = np.random.default_rng(seed)
    scores, pruned = rng.lognormal(size=rows), rows * percent // 100
    budget = int(rng.integers(2, rows - pruned + 1))
    result = edge_teach.select(scores=scores, keep=budget, prune=percent / 100, strata=reading, seed=seed)
    order = sorted(range(rows), key=scores.__getitem__)
    rest = order[: rows - pruned]
    if reading == "width":
        low, high = scores[rest[0]], scores[rest[-1]]
        strata = [
            [r for r in rest if min(int(50 * (scores[r] - low) / (high - low)), 49) == n] for n in range(50)
        ]
    else:
        strata = [part.tolist() for part in np.array_split(rest, 50)]
    kept = set(result.rows.tolist())
    assert len(kept) == len(result.rows) == budget
    assert sorted((len(s), len(kept & set(s))) for s in strata) == literal_quotas(strata, budget)
    assert result.suspects.tolist() == order[::-1][:pruned]


@pytest.mark.parametrize("reading", ["width", "count"])
def test_ties_do_not_follow_the_pools_order(reading):
    result = edge_teach.select(scores=np.zeros(1000), keep=0.29, prune=0.5, strata=reading)
    assert len(set(result.rows)) == 290
    assert np.bincount(result.rows // 250).min() > 50


def test_a_budget_beyond_the_unpruned_rows_is_refused():
    with pytest.raises(EdgeTeachError, match=r"cannot supply 70 rows: 40 of its 100 are pruned.*--keep 60"):
        edge_teach.select(scores=np.arange(100), keep=0.7, prune=0.4)


def true_worst(p, losses, radius):
    """The largest mean loss in the ball. By Lagrange, the worst q is proportional to p / (t − loss)²."""

    def bound(t):  # the dual of the problem, in which any t above the losses gives an upper limit
        return t - (1 - radius**2) ** 2 / np.sum(p / (t - losses))

    t = minimize_scalar(bound, bounds=(losses.max() + 1e-12, 1e4), options={"xatol": 1e-12}).x
    q = p / (t - losses) ** 2 / np.sum(p / (t - losses) ** 2)
    assert 1 - np.sqrt(p * q).sum() <= radius**2 + 1e-5 and q @ losses == pytest.approx(bound(t), abs=1e-4)
    return bound(t)


@given(st.integers(0, 9999), st.integers(2, 6), st.floats(0.05, 0.99))
def test_the_lemma_is_the_papers_and_holds_over_the_true_worst_case(seed, size, reach):
    rng = np.random.default_rng(seed)
    p, losses = rng.dirichlet(np.full(size, 3)), rng.random(size)
    mean = p @ losses
    variance = p @ (losses - mean) ** 2
    limit = math.sqrt(1 - (1 + (1 - mean) ** 2 / variance) ** -0.5)
    e = reach * limit
    printed = mean + 2 * math.sqrt(e**2 * (2 - e**2) * (1 - e**2) ** 2 * variance)
    printed += e**2 * (2 - e**2) * (1 - mean - variance / (1 - mean))
    assert largest_radius(mean, variance**0.5) == pytest.approx(limit)
    assert worst_case(mean, variance**0.5, e) == pytest.approx(printed)
    assert printed >= true_worst(p, losses, e) - 1e-6
    assert worst_case(mean, variance**0.5, 1.001 * limit) is None


@pytest.mark.parametrize(("error", "radius"), [(0.1, 0.1), (0.3, 0.4), (0.01, 0.02)])
def test_the_lemma_is_tight_for_an_error_rate(error, radius):
    q = np.linspace(0, 1, 200_001)
    inside = 1 - np.sqrt(q * error) - np.sqrt((1 - q) * (1 - error)) <= radius**2
    assert worst_case(error, math.sqrt(error * (1 - error)), radius) == pytest.approx(
        q[inside].max(), abs=1e-5
    )


def test_the_certificate_splits_its_risk_and_keeps_its_confidence():
    rng, p, losses = np.random.default_rng(0), np.array([0.7, 0.2, 0.1]), np.array([0, 0.5, 1])
    samples = [rng.choice(losses, 300, p=p) for _ in range(200)]
    bounds = [edge_teach.shift_bound(sample, 0.1, 0.8).worst_error for sample in samples]
    assert np.mean(np.array(bounds) >= true_worst(p, losses, 0.1)) >= 0.8
    first = samples[0]
    pairs = np.square(first[:, None] - first).sum() / 2 / (300 * 299)
    mean, deviation = first.mean() + (math.log(10) / 600) ** 0.5, pairs**0.5 + (2 * math.log(10) / 299) ** 0.5
    assert bounds[0] == pytest.approx(worst_case(mean, deviation, 0.1))


def test_there_is_no_certificate_beyond_its_radius():
    beyond = edge_teach.shift_bound(np.arange(100) < 30, 0.9)
    assert beyond.worst_error is None and 0 < beyond.largest_radius < 0.9
    assert edge_teach.shift_bound([1, 1, 1], 0).worst_error is None
    for arguments in ([0, 2], 0.1), ([0], 0.1), ([0, 1], -0.1), ([0, 1], 0.1, 95), ([0, np.nan], 0.1):
        with pytest.raises(EdgeTeachError):
            edge_teach.shift_bound(*arguments)
