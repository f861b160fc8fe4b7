"""The default selection, on pools whose true classes are known."""

from dataclasses import replace

import numpy as np
import pytest
from blobs import blobs, evidence
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax

import edge_teach
from edge_teach import EdgeTeachError, select
from edge_teach.selection import noise
from edge_teach.selection.coverage import cover


@pytest.mark.parametrize("flips", [0, 0.1, 0.4, 0.6])
def test_doubts_are_bayes_rule_with_the_noise_rate_that_was_never_given(flips):
    x, truth, labels = blobs((800,) * 5, flips, gap=2.5)
    result = select(scores=evidence(x, labels, gap=7.5), keep=0.1)  # three times too sure of itself
    joint = softmax(2.5 * x[:, :5], axis=1) * np.where(np.eye(5)[labels], 1 - flips, flips / 4)
    expected = 1 - joint[np.arange(len(x)), labels] / joint.sum(axis=1)
    assert np.abs(result.doubts - expected).mean() < 0.03
    assert (labels != truth)[result.rows].mean() <= 0.015
    assert (np.diff(result.doubts[result.suspects]) <= 0).all()
    assert not result.refit.used
    np.testing.assert_allclose(result.probabilities, softmax(7.5 * x[:, :5], axis=1), atol=1e-6)


def test_a_weak_teachers_own_mistakes_are_not_suspects():
    x, _, labels = blobs(gap=2)
    result = select(scores=evidence(x, labels, gap=2), keep=0.9)
    assert np.mean(result.predictions != labels) > 0.15 and len(result.suspects) < 0.02 * len(x)


@given(st.integers(0, 999), st.lists(st.integers(1, 90), min_size=3, max_size=6), st.floats(0.01, 0.7))
def test_exactly_the_budget_comes_back_evenly_shared(seed, sizes, share):
    x, _, labels = blobs([60, *sizes], 0.1, gap=5, seed=seed)
    budget = max(int(share * len(x)), 2)
    result = select(scores=evidence(x, labels, gap=5), keep=budget, seed=seed)
    assert result.rows.dtype == np.int64 and len(result.rows) == budget and (np.diff(result.rows) > 0).all()
    assert not set(result.rows) & set(result.suspects)
    for entry in result.record()["classes"]:  # a class has its even share, or all that it can give
        most = np.bincount(labels[result.rows]).max()
        assert entry["kept"] >= most - 1 or entry["kept"] == entry["rows"] - entry["suspects"]


def test_a_rare_class_survives_among_labels_that_are_mostly_wrong():
    x, truth, labels = blobs((2000, 2000, 1000, 40, 0), 0.3, gap=5)
    result = select(scores=evidence(x, labels, gap=5), keep=0.1)
    assert np.mean(truth[labels == 3] == 3) < 0.1 and result.unknown_classes == []
    assert np.sum(truth[result.rows] == 3) >= 0.9 * np.sum((truth == 3) & (labels == 3))
    assert np.mean((labels != truth)[result.rows]) < 0.02


def test_the_same_seed_gives_the_same_rows():
    x, _, labels = blobs(flips=0.2)
    first, again, other = (select(scores=evidence(x, labels), keep=0.2, seed=n).rows for n in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_tied_scores_and_identical_rows_work():
    labels = np.repeat([0, 1], 1500)
    saved = replace(evidence(np.eye(2, dtype=np.float32)[labels], labels, gap=200), scores=np.zeros(3000))
    for features in saved.features, np.zeros((3000, 4), np.float32), None:
        result = select(scores=replace(saved, features=features), keep=0.2)
        assert np.bincount(labels[np.unique(result.rows)]).tolist() == [300, 300] and not len(result.suspects)


def test_a_pool_that_cannot_supply_the_budget_says_what_it_can():
    x, _, labels = blobs(flips=0.4)
    with pytest.raises(EdgeTeachError, match=r"cannot supply 1,600 rows.*wrongly labelled") as error:
        select(scores=evidence(x, labels), keep=0.8)
    most = int(str(error.value).split("--keep ")[1].split()[0])
    assert len(select(scores=evidence(x, labels), keep=most).rows) == most


@pytest.mark.parametrize(("rows", "count"), [(300, 30), (5000, 20), (5000, 400)])
def test_cover_is_nearer_to_every_row_than_random_picks(rows, count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(rows, 3)).astype(np.float32)
    picks = cover(points, count, rng)
    gaps = [
        cdist(points, points[p]).min(axis=1).mean() for p in (picks, *rng.integers(rows, size=(9, count)))
    ]
    assert len(set(picks)) == count and gaps[0] < 0.97 * min(gaps[1:])


def test_the_kept_rows_span_the_scores():
    x, _, labels = blobs(gap=6)
    saved = evidence(x, labels, gap=6)
    ranks = saved.scores.argsort().argsort()[select(scores=saved, keep=0.2).rows]
    assert np.bincount(ranks // 200, minlength=10).min() >= 25  # of 40 in each tenth


@pytest.mark.parametrize("prune", ["auto", 0.3])
@pytest.mark.parametrize("flips", [0, 0.4])
def test_mixed_up_classes_and_a_guessing_teacher_stop_the_run(prune, flips):
    x, _, labels = blobs(flips=flips)
    wrong = {
        "Read 'c1' as its 'c3', 'c3' as its 'c1', and": evidence(x, np.array([0, 3, 2, 1, 4])[labels]),
        "Read 'c1' as its 'c0', 'c2' as its 'c1'": evidence(x, labels + 1, 4 * x[:, :5]),
        "guessing would give 20.0%": evidence(x, np.random.default_rng(0).permutation(labels)),
        "guessing .*--scale": evidence(x, labels, np.tile(np.float32([1, 0, 0, 0, 0]), (len(x), 1))),
    }
    for message, saved in wrong.items():
        with pytest.raises(EdgeTeachError, match=message):
            select(scores=saved, keep=0.2, prune=prune)


def test_always_naming_the_commonest_class_is_guessing():
    x, _, labels = blobs((1900, 100))
    with pytest.raises(EdgeTeachError, match=r"guessing would give 95\.0%"):
        select(scores=evidence(x, labels, np.tile(np.float32([1, 0]), (2000, 1))), keep=0.2)


@pytest.mark.parametrize("prune", ["auto", 0.3])
@pytest.mark.parametrize("has_output", [False, True])
def test_a_class_that_the_teacher_does_not_know_is_never_pruned(prune, has_output):
    x, _, labels = blobs(flips=0.2)
    logits = np.column_stack([4 * x[:, :4], np.full(len(x), -50, np.float32)])[:, : 4 + has_output]
    result = select(scores=evidence(x, labels, logits), keep=0.2, prune=prune)
    assert result.unknown_classes == ["c4"] and 4 not in labels[result.suspects]
    assert np.sum(labels[result.rows] == 4) >= 75


def test_a_class_of_a_few_rows_is_known_if_the_teacher_names_it_most():
    x, _, labels = blobs((4,) * 5)
    x[:2] = x[[4, 8]]
    assert select(scores=evidence(x, labels), keep=0.5).unknown_classes == []


def test_a_pool_may_use_a_few_of_the_teachers_classes():
    x, truth, labels = blobs((300, 300), 0.2)
    result = select(scores=evidence(x, labels, np.hstack([4 * x, np.full((600, 300), -9)])), keep=0.3)
    assert (labels == truth)[result.rows].all() and result.probabilities.shape == (600, 308)


@pytest.mark.parametrize("most_rows", [20_000, 1000])
def test_a_weak_head_is_refitted(caplog, monkeypatch, most_rows):
    monkeypatch.setattr(noise, "MOST_ROWS", most_rows)
    x, truth, labels = blobs(flips=0.3)
    logits = x[:, :5] + 4 * x[:, [5, 6, 7, 5, 6]] * np.float32([1, 1, 1, -1, -1])
    result = select(scores=evidence(x, labels, logits), keep=0.2)
    assert np.mean(logits.argmax(axis=1) == truth) < 0.55 and np.mean(result.predictions == truth) > 0.93
    assert result.refit.used and "refitted" in caplog.text
    assert np.mean((labels != truth)[result.rows]) < 0.02


def test_a_head_that_can_only_learn_the_noise_by_heart_is_not_used():
    x, _, labels = blobs((40,) * 5, 0.4)
    features = np.random.default_rng(0).normal(size=(200, 128)).astype(np.float32)
    assert not select(scores=replace(evidence(x, labels), features=features), keep=0.2).refit.used


def test_cifar10_with_peoples_noise(data, tmp_path):
    pool = edge_teach.load_pool(data / "images/cifar10_20k.npz")
    x, truth = pool.x[:3000], pool.y[:3000]
    labels = np.load(data / "images/cifar10n_20k_labels.npz")["worse_label"][:3000]
    options = {"teacher": data / "models/mlperf_resnet8_cifar10.onnx", "layers": "last", "keep": 0.2}
    result, wrong = select((x, labels), scale=1, **options), labels != truth
    assert wrong[result.rows].mean() < 0.01
    assert 2 * wrong[result.suspects].sum() / (len(result.suspects) + wrong.sum()) > 0.92
    with pytest.raises(EdgeTeachError, match="guessing"):
        select((x[:500], labels[:500]), scale="1/255", **options)
    with pytest.raises(EdgeTeachError, match="Read '3' as its '5', '5' as its '3'"):
        select((x, np.array([0, 1, 2, 5, 4, 3, 6, 7, 8, 9])[labels]), scale=1, **options)
