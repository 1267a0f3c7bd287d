"""What `msp` and `forte` add to their papers, and what they keep of them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedfilter
from fedfilter.config_files import load_config
from fedfilter.filters.methods.forte import Forte, novelty_alone
from fedfilter.filters.methods.msp import REACH, log_odds, shrink
from fedfilter.filters.rescreening import with_network
from fedfilter.images.labels import labelled
from fedfilter.training import networks
from fedfilter.training.loop import predict
from tests.helpers import blobs, pixel_encoder


@pytest.fixture(scope="module")
def msp(digits):
    return {
        kind: fedfilter.fit(digits.reference, "msp", size=8, epochs=8, softmax=kind) for kind in ("shrunk", "plain")
    }


def outputs(fitted, images):
    return fitted.stages[0].encoders[0].embed(labelled(*images), fitted.side)[0]


@given(st.integers(0, 2**32 - 1), st.integers(2, 20))
def test_the_top_softmax_falls_with_distance_from_sure_to_even(seed, classes):
    logits = np.random.default_rng(seed).normal(size=(1, classes)).astype(np.float32)
    distances = np.array([-1e6, 0, REACH, 5, 1e6], np.float32)
    top = 1 / (1 + np.exp(-log_odds(shrink(logits, distances))))
    assert (np.diff(top) <= 0).all()
    assert top[[0, 2, 4]] == pytest.approx([1, torch.from_numpy(logits).softmax(1).max().item(), 1 / classes])


def test_the_papers_threshold_works_on_the_shrunk_softmax(msp, digits):
    keep = msp["shrunk"].screen(digits.mixed, threshold=0.7).keep
    assert keep[:300].mean() > 0.97
    assert keep[300:].mean() < 0.03


def test_the_paper_preset_has_the_plain_softmax_of_the_same_network(msp, digits):
    assert load_config("paper").filter.softmax == "plain"
    logits = outputs(msp["plain"], digits.test)
    assert outputs(msp["shrunk"], digits.test)[:, -10:] == pytest.approx(logits, abs=0.02)
    top = torch.from_numpy(logits).softmax(1).amax(1).numpy()
    assert 1 - msp["plain"].screen(digits.test).scores == pytest.approx(top, abs=1e-5)


def test_rescreening_with_the_filters_own_network_changes_nothing(msp, digits):
    network = msp["plain"].stages[0].encoders[0].network
    again, before = with_network(msp["shrunk"], network, labelled(*digits.reference)), msp["shrunk"]
    assert again.screen(digits.test).novelty == pytest.approx(before.screen(digits.test).novelty, abs=0.1)
    assert again.screen(digits.test).p_values == pytest.approx(before.screen(digits.test).p_values, abs=0.03)


def test_rescreening_takes_its_softmax_from_the_new_network(msp, digits):
    network, reference = networks.cnn(10, 8), labelled(*digits.reference)
    top = predict(network, torch.from_numpy(labelled(*digits.test).pixels(8)[0])).softmax(1).amax(1).numpy()
    assert 1 - with_network(msp["plain"], network, reference).screen(digits.test).scores == pytest.approx(top, abs=0.01)
    for weight in network.head.parameters():
        torch.nn.init.zeros_(weight)
    assert with_network(msp["shrunk"], network, reference).screen(digits.test).scores == pytest.approx(0.9)


@pytest.mark.parametrize("density", ["gmm", "kde", "svm"])
def test_a_crowd_is_novel_to_forte_only_away_from_the_reference(density):
    rng = np.random.default_rng(0)
    reference, points = np.split(blobs(rng, 700, width=20)[0], [600])
    forte = Forte.fit(reference, np.arange(600) % 2 == 0, [20], 10, density)
    crowds = points.repeat(12, axis=0) + rng.normal(0, 0.1, (1200, 20))
    inside, outside = (forte.evidence(novelty_alone(forte, crowds + gap)) for gap in (0, 2))
    published = forte.weigh(crowds, np.zeros(1200, int), per_image=False)
    assert inside.p_values.mean() > max(0.4, published.p_values.mean()), "uniform ones have the mean 0.5"
    assert np.median(outside.p_values) < 0.05


def test_forte_keeps_one_class_and_a_poor_camera_and_finds_wrong_labels(digits):
    fitted, (images, labels) = fedfilter.fit(digits.reference, "forte", encoder=pixel_encoder(), size=8), digits.good
    assert fitted.screen((images[labels == 8], labels[labels == 8])).keep.mean() > 0.97
    assert fitted.screen(((images * 0.6 + 20).astype(np.uint8), labels)).keep.mean() > 0.97
    wrong = np.arange(len(labels)) < 150
    reasons = fitted.screen((images, (labels + wrong * np.random.default_rng(0).integers(1, 10, 900)) % 10)).reasons
    assert (reasons[wrong] == "wrong-label").mean() > 0.9
    assert (reasons[~wrong] == "").mean() > 0.97


def test_forte_takes_a_reference_with_a_class_of_one_image(digits):
    images, labels = digits.reference
    rows = (labels != 8) | (np.cumsum(labels == 8) == 1)
    fitted = fedfilter.fit((images[rows], labels[rows]), "forte", encoder=pixel_encoder(), size=8)
    assert fitted.screen(digits.good).keep[digits.good[1] == 8].mean() > 0.9
