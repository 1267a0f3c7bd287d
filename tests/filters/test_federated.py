"""A filter that the clients fit themselves."""

import numpy as np
import pytest

import fedfilter
from fedfilter import FedFilterError
from fedfilter.filters.decision.contribution import withheld
from fedfilter.filters.file_format import read
from tests.helpers import NAMES, first, flipped, pixel_encoder


def federated(clients, classes=NAMES, **options):
    return fedfilter.fit_federated(clients, classes, encoder=pixel_encoder(), size=8, **options)


@pytest.fixture(scope="module")
def sites(digits):
    """Three sites of 300 digits: a clean one, one with 90 wrong labels first, and one with 100 photos last."""
    clean, wrong, other = (tuple(part[start : start + 300] for part in digits.good) for start in (0, 300, 600))
    return clean, flipped(wrong, 90), tuple(map(np.concatenate, zip(other, first(digits.junk, 100), strict=True)))


@pytest.fixture(scope="module")
def fitted(sites):
    return federated(sites)


def test_it_screens_the_sites_that_took_part(fitted, sites):
    clean, wrong, other = (fitted.screen(site) for site in sites)
    assert min(clean.keep.mean(), wrong.keep[90:].mean(), other.keep[:300].mean()) > 0.97
    assert (wrong.reasons[:90] == "wrong-label").mean() > 0.9
    assert (other.reasons[300:] == "off-topic").mean() > 0.95


@pytest.mark.parametrize("per_image", [False, True])
def test_it_screens_a_new_client_from_its_file(fitted, digits, tmp_path, per_image):
    fitted.save(tmp_path / "f")
    keep = (
        fedfilter.load(tmp_path / "f", encoder=pixel_encoder())
        .screen(flipped(digits.test, 60), per_image=per_image)
        .keep
    )
    assert keep[60:].mean() > 0.94
    assert keep[:60].mean() < 0.15


def test_its_file_does_not_grow_with_the_images(fitted, sites, tmp_path):
    shapes = []
    for made in (fitted, federated(sites[:1])):
        made.save(tmp_path / "f")
        shapes.append({tensor.shape for tensor in read(tmp_path / "f")[2].values()})
    assert shapes[0] == shapes[1]


def test_one_site_alone_cleans_itself(sites):
    keep = federated([sites[1]], None).screen(sites[1]).keep
    assert keep[90:].mean() > 0.93
    assert keep[:90].mean() < 0.15


def test_a_few_trusted_images_expose_junk_that_all_sites_file_alike(digits):
    images, labels = digits.reference
    trusted = np.concatenate([np.flatnonzero(labels == label)[:5] for label in range(10)])
    negatives = 255 - images[100:400], (labels[100:400] + 3) % 10
    sites = [
        tuple(np.concatenate([own[n::2], other[n::2]]) for own, other in zip(digits.good, negatives, strict=True))
        for n in range(2)
    ]
    keep = federated(sites, reference=(images[trusted], labels[trusted])).screen(sites[0]).keep
    assert keep[:450].mean() > 0.97
    assert keep[450:].mean() < 0.05


def test_too_small_or_too_noisy_a_federation_says_so(digits):
    with pytest.raises(FedFilterError, match="too small"):
        federated([first(digits.good, 30), first(digits.test, 0)])
    with pytest.raises(FedFilterError, match="too noisy"):
        federated([(digits.good[0], np.random.default_rng(0).integers(10, size=900))])


def test_mistakes_in_the_call_are_named(fitted, sites):
    with pytest.raises(FedFilterError, match=r"\[data\]"):
        federated("photos/")
    with pytest.raises(FedFilterError, match="2 to 2,000 classes"):
        federated([sites[0][0]], None)
    with pytest.raises(FedFilterError, match="trusted images"):
        fitted.screen(sites[0], max_good_dropped=0.05)


def test_a_site_withholds_a_class_or_itself_where_few_images_count():
    labels, weights = np.array([0] * 12 + [1] * 2 + [2] * 4), np.array([1.0] * 16 + [0.1] * 2)
    assert withheld(weights, labels, 3).tolist() == [1] * 12 + [0] * 6
    assert not withheld(weights[3:], labels[3:], 3).any()
