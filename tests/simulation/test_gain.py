import numpy as np
import pytest

from fedfilter.report import plots
from fedfilter.report.answer import sentences
from fedfilter.simulation.gain import Gain, paired_gain


@pytest.mark.parametrize(("seeds", "shared", "seed_spread"), [(1, True, 0), (3, True, 0.03), (3, False, 0.03)])
def test_the_interval_covers_the_true_gain(seeds, shared, seed_spread):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(400):
        images = [np.arange(200) + 200 * seed * (not shared) for seed in range(seeds)]
        of_image = rng.choice([-1, 0, 1], 200 * seeds, p=[0.05, 0.85, 0.1])
        gain = paired_gain([of_image[own] + rng.normal(0, seed_spread) for own in images], images)
        covered.append(gain.low <= 0.05 <= gain.high)
        widths.append(gain.high - gain.low)
    assert np.mean(covered) > 0.92
    assert np.mean(widths) < 0.2


def test_more_seeds_on_the_same_test_images_do_not_hide_how_few_they_are():
    differences, images = np.tile([1.0, 0, 0, -1, 1], 10), np.arange(50)
    one, ten = (paired_gain([differences] * seeds, [images] * seeds) for seeds in (1, 10))
    assert (ten.low, ten.high, ten.test_images) == pytest.approx((one.low, one.high, 50))


def test_agreement_on_a_few_images_proves_nothing():
    few, many = ({"filter": paired_gain([np.zeros(count)], [np.arange(count)])} for count in (20, 2000))
    assert "too small to tell" in sentences(few)[0]
    assert "less than a point" in sentences(many)[0]
    assert "harm" in sentences({"filter": Gain(-0.05, -0.08, -0.02, 1, 500)})[0]


def test_no_axis_of_shares_runs_past_the_whole():
    axes = plots.per_round({"none": {"rounds": [{"round": 1, "share": 0}, {"round": 2, "share": 1}]}}, "share", "")
    plots.png(axes)
    assert axes.get_ylim() == (0, 1)
