import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fedfilter.filters import forte
from fedfilter.filters.conformal import conformal_p_values
from fedfilter.filters.decision import judge
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.filters.geometry import KernelRidge, kernel
from fedfilter.filters.probe import Probe
from fedfilter.hardware import idle_blas

seeds = st.integers(0, 2**32 - 1)


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=30), st.floats(0, 1))
def test_conformal_p_values_are_valid_with_ties(scores, level):
    p = [conformal_p_values(np.array([score]), np.delete(scores, row))[0] for row, score in enumerate(scores)]
    assert np.mean(np.array(p) <= level) <= level


@given(seeds, st.sampled_from([0, 1, 18]))
def test_leave_one_out_equals_refitting_without_the_point_even_as_a_landmark(seed, first):
    rng = np.random.default_rng(seed)
    points, targets = rng.normal(size=(30, 4)) / 2, rng.normal(size=(30, 2))
    landmarks = first + np.arange(12)
    others = landmarks[landmarks > 0]
    refitted = kernel(points[:1], points[others]).numpy() @ KernelRidge(points[1:], others - 1, 0.3).weights(
        targets[1:]
    )
    assert KernelRidge(points, landmarks, 0.3).leave_one_out(targets)[:1] == pytest.approx(refitted, abs=1e-3)


@given(seeds, st.integers(1, 5))
def test_prdc_follows_its_definition(seed, k):
    points, anchors = np.split(np.random.default_rng(seed).normal(size=(50, 3)).astype(np.float32), [20])
    own, radii = (np.sort(cdist(part, part))[:, k] for part in (points, anchors))
    balls, recalled = cdist(points, anchors) < radii, cdist(points, anchors) < own[:, None]
    expected = np.column_stack([balls.any(1), recalled.mean(1), balls.mean(1) / k, recalled.any(1)])
    assert forte.prdc(points, anchors, forte.ball_radii(anchors, k), k) == pytest.approx(expected)


def blobs(rng, count):
    labels = rng.integers(3, size=count)
    return (rng.normal(size=(count, 6)) + 2 * np.eye(6)[labels] + 3).astype(np.float32), labels


def fit_probe(points, labels):
    held_out = np.arange(len(points)) % 3 == 0
    return Probe.fit(points, labels, ~held_out, held_out)


def fit_forte(points, labels):
    anchors, others = np.split(points, 2)
    return forte.Forte(
        anchors, forte.ball_radii(anchors, 5)[None], others, np.arange(len(others)) % 2 == 0, [6], 5, "kde"
    )


@idle_blas()
@pytest.mark.parametrize("fit", [fit_probe, fit_forte])
@pytest.mark.parametrize(("size", "trials"), [(1, 150), (8, 60), (150, 30)])
def test_p_values_are_valid_at_any_client_size_with_a_small_reference(fit, size, trials):
    rng, levels, rates = np.random.default_rng(size), np.array([0.07, 0.2, 0.5]), []
    for _ in range(trials):
        scorer, (points, labels) = fit(*blobs(rng, 60)), blobs(rng, size)
        evidence, baseline = scorer.weigh(points, per_image=False)
        p_values = judge(evidence, labels, baseline, per_image=False).rows["p_value"]
        rates.append((p_values[:, None] <= levels).mean(0))
    assert (np.mean(rates, 0) <= levels + 3 * np.std(rates, 0) / np.sqrt(trials)).all()
    assert np.mean(rates, 0)[-1] > 0.35


@given(seeds, st.sampled_from([0, 0.1, 0.5, 0.9, 1]))
def test_the_junk_share_is_estimated_from_none_to_all(seed, share):
    rng = np.random.default_rng(seed)
    baseline = Baseline.unlabelled(Evidence(rng.normal(size=(1000, 1))), np.arange(1000) % 2 == 0)
    novelty = rng.normal(size=1000) + 5 * (np.arange(1000) < 1000 * share)
    rows = judge(Evidence(novelty[:, None]), np.full(1000, -1), baseline, per_image=False).rows
    assert rows["junk"].mean() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_a_reference_with_more_anchors_than_landmarks_looks_like_a_clean_client(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(5, size=1500)
    points = (rng.normal(size=(1500, 100)) + 4 * np.eye(100)[labels]).astype(np.float32)
    held_out = np.arange(1000) % 5 == 0
    probe = Probe.fit(points[:1000], labels[:1000], ~held_out, held_out, landmarks=300)
    evidence, baseline = probe.weigh(points[1000:], per_image=False)
    assert abs(baseline.standardised(evidence).mean(0)).max() < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_near_copies_are_no_evidence_against_a_clean_client(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(5, size=750)
    points = (rng.normal(size=(750, 50)) + 2 * np.eye(50)[labels]).astype(np.float32)
    probe, bursts = fit_probe(points[:600], labels[:600]), points[600:].repeat(6, axis=0)
    evidence, baseline = probe.weigh(bursts + rng.normal(0, 0.15, bursts.shape).astype(np.float32), per_image=False)
    verdict = judge(evidence, labels[600:].repeat(6), baseline, per_image=False)
    assert verdict.rows["foreign"].mean() < 0.1
    assert (verdict.rows["risk"] < 0.5).mean() > 0.99


def test_wrong_labels_show_among_many_classes_that_come_in_lookalike_pairs():
    rng, classes = np.random.default_rng(0), np.arange(2000) % 80
    centres = rng.normal(size=(40, 64)).repeat(2, axis=0) + 0.1 * rng.normal(size=(80, 64))
    points = (centres[classes] + 1.3 * rng.normal(size=(2000, 64))).astype(np.float32)
    evidence, baseline = fit_probe(points[:1500], classes[:1500]).weigh(points[1500:], per_image=False)
    wrong = np.arange(500) < 100
    labels = (classes[1500:] + wrong * rng.integers(2, 79, 500)) % 80
    dropped = judge(evidence, labels, baseline, per_image=False).rows["risk"] > 0.5
    assert dropped[wrong].mean() > 0.93
    assert dropped[~wrong].mean() < 0.01
