import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import gains, random_problem

from edge_teach.teaching import simhash
from edge_teach.teaching.kernels.gains import exp, gain_bound
from edge_teach.teaching.kernels.lanes import load, store
from edge_teach.teaching.kernels.quantised import quantise, quantised_products
from edge_teach.teaching.loop import Loop
from edge_teach.teaching.losses import LOSSES
from edge_teach.teaching.methods import lst_paper


@numba.njit
def exp_of(x, out):
    for at in range(0, len(x), 16):
        store(out, at, exp(load(x, at)))


@numba.njit
def bounds_of(loss, lr, q, error, t, y, norms, out):
    store(out, 0, gain_bound(loss, lr, load(q, 0), load(error, 0), load(t, 0), load(y, 0), load(norms, 0)))


@numba.njit
def products_of(small, vector, out):
    quantised_products(small, vector, out)


@numba.njit
def proposals_of(index, delta, aim):
    simhash.aim_at(index, delta, aim)
    return [simhash.propose(index, block, 0) for block in range(len(index.rows))]


def test_exp_is_accurate_and_saturates():
    x = np.linspace(-60, 60, 1600, dtype=np.float32)
    out = np.empty_like(x)
    exp_of(x, out)
    np.testing.assert_allclose(out, np.clip(np.exp(x.astype(float)), 2.0**-60, 2.0**60), rtol=4e-6)


@given(st.integers(0, 1000), st.sampled_from(LOSSES[:3]), st.sampled_from([0, 0.01, 1]))
def test_the_bound_covers_the_gain_for_any_error_within_it(seed, loss, size):
    problem, rng = random_problem(seed, loss, n=16, d=5), np.random.default_rng(seed)
    w = rng.standard_normal((1, 5))
    error = np.full(16, size, np.float32)
    q = (problem.x @ (w - problem.teacher)[0] + error * rng.uniform(-1, 1, 16)).astype(np.float32)
    out, t = np.empty(16, np.float32), problem.x @ problem.teacher[0]
    bounds_of(LOSSES.index(loss), problem.lr, q, error, t, problem.y, problem.norms, out)
    assert (out >= gains(problem, w) - 1e-4).all()
    if not size:
        np.testing.assert_allclose(out, gains(problem, w), atol=1e-4)


@given(st.integers(0, 1000), st.integers(1, 130), st.integers(1, 40))
def test_int8_products_stay_within_their_error(seed, n, d):
    rng = np.random.default_rng(seed)
    x = (rng.standard_cauchy((n, d)) * (rng.random((n, 1)) < 0.9)).astype(np.float32)
    vector, small = rng.standard_normal((1, d)).astype(np.float32), quantise(x)
    out = np.empty(len(small.scales), np.float32)
    products_of(small, vector, out)
    lengths = np.linalg.norm(x, axis=1)
    assert (
        np.abs(out[:n] - x @ vector[0]) <= (small.errors[:n] + 1e-6 * lengths) * np.linalg.norm(vector)
    ).all()
    assert (small.errors[:n] <= 0.03 * lengths).all()


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_the_index_proposes_rows_that_rank_high_by_brute_force(loss):
    problem, high = random_problem(0, loss, n=6400, d=96, spectrum=0.7), []
    for seed in range(10):
        index, aim = simhash.build_index(problem, np.random.default_rng(seed)), np.zeros_like(problem.teacher)
        first = np.array(proposals_of(index, -problem.teacher, aim))
        np.testing.assert_allclose(aim, -problem.teacher @ index.whitener, rtol=1e-3, atol=1e-3)
        along = -problem.x @ aim.T
        along = (
            along[np.arange(6400), problem.y.astype(int)] if loss == "softmax" else along[:, 0] * problem.y
        )
        high += list(along[first] > np.quantile(along, 0.9))
        again = proposals_of(index, -problem.teacher, aim)
        assert len(set(first) & set(again)) <= 3  # but for the rows that fill a last block
    assert np.mean(high) > 0.4  # uniform draws would give 0.1


def test_an_index_over_its_budget_holds_part_of_the_pool(monkeypatch):
    monkeypatch.setattr(simhash, "_MOST_MULTIPLICATIONS", 1)
    loop = Loop(random_problem(0, "squared", n=9000), "lst")
    assert loop.method.parameters["indexed_rows"] == 4096
    assert loop.advance(2000, until=0.1) == "distance"


@numba.njit
def query_of(task, delta, form, query):
    lst_paper._embed_student(task, delta, form, query)


def test_equation_9_gives_the_gain_and_its_diagonal_form_keeps_the_diagonal():
    problem = random_problem(1, "squared", d=4)
    problem.x[:] /= np.linalg.norm(problem.x, axis=1, keepdims=True)
    problem.norms[:] = 1
    w = np.array([[1, -2, 0.5, 3]], np.float32)
    full, diagonal, task = np.zeros(21, np.float32), np.zeros(9, np.float32), Loop(problem, "sgd")._task
    query_of(task, (w - problem.teacher)[0], lst_paper.FULL, full)
    query_of(task, (w - problem.teacher)[0], lst_paper.DIAGONAL, diagonal)
    f = lst_paper.embed(problem, lst_paper.FULL)
    np.testing.assert_allclose(2 * problem.lr * f @ full, gains(problem, w), atol=1e-4)
    kept = [0, 5, 10, 15, 16, 17, 18, 19, 20]
    np.testing.assert_allclose(lst_paper.embed(problem, lst_paper.DIAGONAL), f[:, kept])
    np.testing.assert_allclose(diagonal, full[kept] * ([4] * 4 + [1] * 5), rtol=1e-5)


@pytest.mark.parametrize("csr", [False, True])
def test_lst_paper_draws_from_the_bucket_of_equation_19(csr):
    problem = random_problem(2, "logistic", n=400, d=10, csr=csr)
    loop = Loop(problem, "lst-paper", bits=3, tables=1)
    x, planes = problem.x.toarray() if csr else problem.x, loop.method._tables.planes
    z = x * problem.y[:, None] / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30)
    codes = (z - z.mean(0)) @ planes.T >= 0
    for _ in range(40):
        query = planes @ (problem.teacher - loop.weights)[0] >= 0
        loop.advance(1)
        np.testing.assert_array_equal(codes[loop.last_row], query)
