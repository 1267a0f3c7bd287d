import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.sums import Sums, features
from fedfilter.filters.methods import forte
from fedfilter.filters.methods.msp import ShrunkMsp
from fedfilter.filters.stats.conformal import conformal_p_values
from fedfilter.filters.stats.neighbours import nearest, squared_distances
from fedfilter.filters.stats.ridge import gaussian_kernel, leave_one_out, ridge_root
from fedfilter.hardware import idle_blas
from tests.helpers import blobs, kernel_probe

seeds = st.integers(0, 2**32 - 1)


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=30), st.floats(0, 1))
def test_conformal_p_values_are_valid_with_ties(scores, level):
    p = [conformal_p_values(np.array([score]), np.delete(scores, row))[0] for row, score in enumerate(scores)]
    assert np.mean(np.array(p) <= level) <= level


@given(seeds)
def test_leave_one_out_equals_refitting_without_the_point(seed):
    rng = np.random.default_rng(seed)
    points, targets, noise = rng.normal(size=(30, 4)) / 2, rng.normal(size=(30, 2)), rng.uniform(0.1, 2, 30)
    kernel = gaussian_kernel(squared_distances(points, points))
    means, variances = leave_one_out(ridge_root(kernel, noise), targets, noise)
    weights = np.linalg.solve(kernel[1:, 1:].numpy() + np.diag(noise[1:]), kernel[0, 1:].numpy())
    assert means[0] == pytest.approx(weights @ targets[1:], abs=1e-3)
    assert variances[0] == pytest.approx(1 - weights @ kernel[0, 1:].numpy(), abs=1e-3)


@given(seeds, st.integers(1, 40))
def test_nearest_finds_the_nearest_others(seed, k):
    points = np.random.default_rng(seed).normal(size=(30, 4))
    assert nearest(points, points, k, own=True)[0] == pytest.approx(
        np.sort(cdist(points, points))[:, 1 : k + 1], abs=1e-3
    )


def sums_of(points, labels, weights):
    return Sums.of(features(points, [points.shape[1]]), labels, weights, 3)


@given(seeds, st.integers(0, 50))
def test_sums_add_up(seed, cut):
    rng = np.random.default_rng(seed)
    columns = (*blobs(rng, 50), rng.random(50))
    whole, parts = sums_of(*columns), sums_of(*(c[:cut] for c in columns)) + sums_of(*(c[cut:] for c in columns))
    assert parts.gram == pytest.approx(whole.gram, abs=1e-4)
    assert parts.by_class == pytest.approx(whole.by_class, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_linear_probe_takes_an_image_out_of_its_sums(seed):
    rng = np.random.default_rng(seed)
    (points, labels), weights = blobs(rng, 200, width=60), rng.uniform(0.5, 1, 200)
    with_it, without = (
        LinearProbe([60], [1], sums_of(points[rows], labels[rows], weights[rows]), True)
        for rows in (slice(None), slice(1, None))
    )
    taken_out = with_it.weigh(points[:1], labels[:1], per_image=True, summed=weights[:1]).probed
    never_in = without.weigh(points[:1], labels[:1], per_image=True).probed
    assert taken_out.affinities == pytest.approx(never_in.affinities, abs=0.005)
    assert taken_out.variances == pytest.approx(never_in.variances, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["kernel", "limited", "linear"])
def test_what_a_probe_calls_usual_is_what_new_images_give(kind, seed):
    rng = np.random.default_rng(seed)
    (points, labels), (new, truth) = blobs(rng, 600, width=100), blobs(rng, 1500, width=100)
    if kind == "linear":
        probe = LinearProbe([100], [1], sums_of(points, labels, np.ones(600)), True)
    else:
        probe = KernelProbe.fit(
            points, labels, np.arange(600) % 5 > 0, [100], [1], limit=300 if kind == "limited" else 600
        )
    probed, usual = probe.weigh(new, truth, per_image=True).probed, probe.usual
    means = np.stack([probed.affinities[truth == label].mean(0) for label in range(3)])
    assert usual.affinities == pytest.approx(means, abs=0.07)
    assert usual.spread == pytest.approx(np.sqrt(np.square(probed.affinities - means[truth]).sum(1).mean()), rel=0.12)
    assert usual.variance == pytest.approx(probed.variances.mean(), rel=0.05)
    assert usual.recalls.mean() == pytest.approx((probed.affinities.argmax(1) == truth).mean(), abs=0.07)


@given(seeds, st.integers(1, 5))
def test_prdc_follows_its_definition(seed, k):
    points, anchors = np.split(np.random.default_rng(seed).normal(size=(50, 3)).astype(np.float32), [20])
    own, radii = (np.sort(cdist(part, part))[:, k] for part in (points, anchors))
    balls, recalled = cdist(points, anchors) < radii, cdist(points, anchors) < own[:, None]
    expected = np.column_stack([balls.any(1), recalled.mean(1), balls.mean(1) / k, recalled.any(1)])
    assert forte.prdc(points, anchors, forte.ball_radii(anchors, k), k) == pytest.approx(expected)


def fit_forte(points, labels):
    anchors, others = np.split(points, 2)
    return forte.Forte(
        anchors, forte.ball_radii(anchors, 5)[None], others, np.arange(len(others)) % 2 == 0, [6], 5, "kde"
    )


def fit_probed_forte(points, labels):
    return forte.ProbedForte(fit_forte(points, labels), kernel_probe(points, labels))


def fit_shrunk_msp(points, labels):
    """The last three coordinates stand for logits."""
    return ShrunkMsp.fit(points, labels, np.arange(len(points)) % 3 > 0, 3)


@idle_blas()
@pytest.mark.parametrize("fit", [kernel_probe, fit_forte, fit_probed_forte, fit_shrunk_msp])
@pytest.mark.parametrize(("size", "trials"), [(1, 150), (8, 60), (150, 30)])
def test_p_values_are_valid_at_any_client_size_with_a_small_reference(fit, size, trials):
    rng, levels, rates = np.random.default_rng(size), np.array([0.07, 0.2, 0.5]), []
    for _ in range(trials):
        scorer, (points, labels) = fit(*blobs(rng, 60)), blobs(rng, size)
        p_values = scorer.weigh(points, labels, per_image=False).p_values
        rates.append((p_values[:, None] <= levels).mean(0))
    assert (np.mean(rates, 0) <= levels + 3 * np.std(rates, 0) / np.sqrt(trials)).all()
    assert np.mean(rates, 0)[-1] > 0.35
