"""The decision step on embeddings whose truth is known, and its rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedfilter.filters.decision.rules import another_look, protected, tempered
from fedfilter.filters.decision.verdicts import judge, verdicts
from fedfilter.filters.evidence.constants import CLASS_LOSS, CLIENT_LOSS, LIKELY, SURE
from fedfilter.filters.evidence.evidence import Evidence
from tests.helpers import blobs, kernel_probe

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.floats(0, 1))
def test_tempering_keeps_the_order_and_pursues_only_rarer_junk(seed, share):
    junk = np.random.default_rng(seed).random(50)
    assert (np.argsort(tempered(junk, share)) == np.argsort(junk)).all()
    assert (tempered(junk, share / 3) > junk).all()
    assert (tempered(junk, share, 0.3) < tempered(junk, share)).all()
    assert tempered(junk, 0.5 + share / 2) == pytest.approx(junk)


@given(seeds)
def test_no_client_or_class_is_expected_to_lose_much_to_uncertain_junk(seed):
    rng = np.random.default_rng(seed)
    junk, labels = rng.random(300) ** rng.uniform(0.1, 3), rng.integers(-1, 3, 300)
    spared = protected(junk, 0 * junk, labels)
    assert not spared[junk >= SURE].any()
    assert (1 - junk[~spared & (junk < LIKELY)]).sum() <= CLIENT_LOSS * (1 - junk).sum()
    for own in (labels == label for label in range(-1, 3)):
        assert (1 - junk[own & ~spared & (junk < SURE)]).sum() <= 2 + CLASS_LOSS * (1 - junk[own]).sum()
        assert junk[own & spared].max(initial=0) <= junk[own & ~spared].min(initial=1)


def test_a_doubtful_label_stays_where_nearly_all_junk_is_found():
    junk = np.repeat([0.0, 0.6, 0.99], [800, 5, 200])
    assert protected(junk, 0 * junk, np.zeros(1005, int))[800:805].all()
    assert not protected(junk[:805], np.zeros(805), np.zeros(805, int))[800:].any()


def test_labels_that_agree_far_from_the_reference_are_another_site_and_no_junk():
    labels, yes, flat = np.repeat([0, 1, 2], 40), np.ones(120, bool), np.zeros((120, 3)) + np.array([0, 0, 0.1])
    assert another_look(yes, labels, yes, ~yes, flat).all(), "a whole site"
    assert (another_look(labels == 2, labels, yes, labels < 2, flat) == (labels == 2)).all(), "one class"
    assert not another_look(labels == 1, labels, yes, labels != 1, flat).any(), "the reference leans to another"
    assert (another_look(0.4 * (labels == 1), labels, yes, labels != 1, flat) == (labels == 1)).all(), "but unsure"
    assert not another_look(yes, labels, np.arange(120) % 3 == 0, ~yes, flat).any(), "random labels"
    assert not another_look(yes, labels, yes, np.arange(120) % 8 == 0, flat).any(), "beside typical images"


def test_a_whole_class_with_middling_chances_stays():
    assert protected(np.full(200, 0.8), np.full(200, 0.8), np.zeros(200, int)).mean() > 0.8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_the_junk_share_is_estimated_from_novelty_alone(seed, share):
    rng = np.random.default_rng(seed)
    novelty = rng.normal(size=1000) + 5 * (np.arange(1000) < 1000 * share)
    evidence = Evidence.of_novelty(novelty, rng.normal(size=1000), np.arange(1000) % 2 == 0)
    assert verdicts(evidence, np.full(1000, -1), per_image=False)["junk"].mean() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_near_copies_are_no_evidence_against_a_clean_client(seed):
    rng = np.random.default_rng(seed)
    points, labels = blobs(rng, 750, width=50, classes=5)
    probe, bursts = kernel_probe(points[:600], labels[:600]), points[600:].repeat(6, axis=0)
    rows = judge(probe, bursts + rng.normal(0, 0.15, bursts.shape), labels[600:].repeat(6), per_image=False)
    assert (rows["risk"] < 0.5).mean() > 0.99


def test_wrong_labels_show_among_many_classes_that_come_in_lookalike_pairs():
    rng, classes = np.random.default_rng(0), np.arange(2000) % 80
    centres = rng.normal(size=(40, 64)).repeat(2, axis=0) + 0.1 * rng.normal(size=(80, 64))
    points = (centres[classes] + 1.3 * rng.normal(size=(2000, 64))).astype(np.float32)
    wrong = np.arange(500) < 100
    labels = (classes[1500:] + wrong * rng.integers(2, 79, 500)) % 80
    dropped = judge(kernel_probe(points[:1500], classes[:1500]), points[1500:], labels, per_image=False)["risk"] > 0.5
    assert dropped[wrong].mean() > 0.93
    assert dropped[~wrong].mean() < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_the_chances_of_wrong_labels_add_up_to_their_number(seed):
    rng = np.random.default_rng(seed)
    points, truth = blobs(rng, 1400, width=40, classes=5, gap=3.5)
    labels = (truth + (np.arange(1400) >= 1200) * rng.integers(1, 5, 1400)) % 5
    rows = judge(kernel_probe(points[:600], truth[:600]), points[600:], labels[600:], per_image=False)
    assert rows["junk"].sum() == pytest.approx(200, abs=25)
    sure = rows["shows_rival"] > 0.9
    assert sure.sum() > 100
    assert (rows["rival"] == truth[600:])[sure].mean() > 0.95
