"""The scout and the costly stage, as two small encoders of the digits."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedfilter
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters.decision.looks import first_looks, further_looks, loses_a_class
from fedfilter.filters.evidence.imputation import imputed
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.methods import auto
from fedfilter.filters.stats.neighbours import nearest, unit
from tests.helpers import blobs, first, flipped


@pytest.fixture
def looks(small_encoders, tmp_path, monkeypatch):
    """Runs a function with an empty cache, and also returns how many images the costly encoder saw."""

    def run(function, *arguments, **options):
        monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path / str(len(list(tmp_path.iterdir())))))
        with mock.patch.object(Encoder, "_run", autospec=True, side_effect=Encoder._run) as spy:
            result = function(*arguments, **options)
        return result, sum(len(call.args[2]) for call in spy.mock_calls if call.args[0] is small_encoders[1])

    return run


@pytest.fixture
def staged(digits, small_encoders):
    return fedfilter.fit(digits.reference)


def test_the_scout_settles_a_clean_client(looks, staged, digits):
    result, seen = looks(staged.screen, digits.good)
    assert result.keep.mean() > 0.995
    assert 0 < seen < 60


def test_the_scout_settles_far_junk(looks, staged, digits):
    result, seen = looks(staged.screen, digits.mixed)
    assert result.keep[:300].mean() > 0.99
    assert not result.keep[300:].any()
    assert seen < 100


def test_wrong_labels_cost_a_few_looks_and_are_decided_as_by_a_full_one(looks, staged, digits):
    result, seen = looks(staged.screen, data := flipped(digits.good, 180))
    assert (result.reasons[:180] == "wrong-label").mean() > 0.9
    assert seen < 300
    assert (result.keep == replace(staged, stages=staged.stages[1:]).screen(data).keep).mean() > 0.99


@pytest.mark.parametrize("labelled", [False, True])
def test_a_scout_that_is_wrong_costs_no_good_image(staged, digits, labelled):
    images, labels = digits.reference
    muddled, partial = (images, np.where(labels > 6, 7 + (labels + 1) % 3, labels)), labels < 7
    told = muddled if labelled else (images[partial], labels[partial])
    blind = replace(staged, stages=[fedfilter.fit(told).stages[0], staged.stages[1]])
    assert blind.screen(digits.good if labelled else digits.good[0]).keep.mean() > 0.99


def test_a_client_that_is_partly_from_another_source_gets_a_full_look(looks, staged, digits):
    images, labels = first(digits.good, 400)
    result, seen = looks(staged.screen, (np.concatenate([images[:250], images[250:] // 2 + 100]), labels))
    assert seen == 400
    assert result.novelty[250:].mean() > np.quantile(result.novelty[:250], 0.9)


@pytest.mark.parametrize("options", [{"per_image": True}, {"max_good_dropped": 0.05}, {"threshold": 0.5}])
def test_exacting_options_skip_the_scout(looks, staged, digits, options):
    assert looks(staged.screen, first(digits.good, 200), **options)[1] == 200


def test_encoders_read_at_their_own_size(small_encoders):
    assert (small_encoders[0].reads(224), small_encoders[0].reads(4)) == (8, 4)


def test_the_costly_encoder_sees_part_of_a_large_reference(looks, digits, monkeypatch):
    monkeypatch.setattr(auto, "FEWEST", 100)
    fitted, seen = looks(fedfilter.fit, digits.good)
    assert seen == (1 + auto.HARD) * 10 * auto.FEWEST_IN_CLASS
    assert min(fitted.quality.images.values()) > 35
    result = fitted.screen(flipped(digits.reference, 100), per_image=True)
    assert result.keep[:100].mean() < 0.1 < 0.95 < result.keep[100:].mean()


def test_picking_hard_images_keeps_p_values_valid(monkeypatch):
    monkeypatch.setattr(auto, "FEWEST", 100)
    below = []
    for seed in range(30):
        points, labels = blobs(np.random.default_rng(seed), 600)
        own, classes, anchor = points[:400], labels[:400], np.arange(400) >= 80
        scout = KernelProbe.fit(own[:, :3], classes, anchor, [3], [1], limit=150)
        sampled, hard = auto.worth_embedding(scout, own[:, :3], classes, anchor)
        used = sampled | hard
        assert hard.any() and not (hard & (sampled | ~anchor)).any()
        probe = KernelProbe.fit(own[used], classes[used], anchor[used], [6], [1], limit=400, picked=hard[used])
        below.append((probe.weigh(points[400:], labels[400:], per_image=True).p_values <= 0.2).mean())
    assert np.mean(below) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(("classes", "easy"), [([0, 2, 4, 6, 7], True), (range(10), False)])
def test_a_federation_spares_plain_images_unless_the_task_is_hard(looks, digits, classes, easy):
    images, labels = map(np.concatenate, zip(digits.good, digits.reference, strict=True))
    images, labels = first((images[rows := np.isin(labels, classes)], np.searchsorted(classes, labels[rows])), 700)
    site = images, (labels + (np.arange(700) < 100) * (1 + np.arange(700) % 4)) % len(classes)

    def run():
        return (fitted := fedfilter.fit_federated([site])), fitted.screen(site).keep

    (fitted, keep), seen = looks(run)
    assert keep[:100].mean() < 0.1 < 0.96 < keep[100:].mean()
    assert seen < 400 if easy else seen == 700
    assert len(fedfilter.extend(fitted, first(site, 20)).stages) == 2


@given(st.integers(0, 999))
def test_looks_go_on_only_where_the_scout_is_overturned(seed):
    risk = np.random.default_rng(seed).beta(0.2, 0.4, 600)
    seen = first_looks(risk, 0.3)
    assert seen[(risk > 0.1) & (risk < 0.95)].all()
    assert not further_looks(risk, risk, seen, 0.3).any()
    assert (further_looks(risk, 0 * risk, seen, 0.3) == (~seen & (risk > 0.5))).all()


@given(st.integers(0, 999))
def test_imputed_embeddings_show_the_believed_class_and_do_not_crowd(seed):
    rng = np.random.default_rng(seed)
    costly, labels = blobs(rng, 300, width=30, gap=8)
    embeddings, seen = np.hstack([blobs(rng, 300)[0], costly]), np.arange(150) < 20
    probe = KernelProbe.fit(embeddings[150:], labels[150:], np.arange(150) > 29, [6, 30], auto.SHARES, limit=150)
    hidden = np.where(seen[:, None] | (np.arange(36) < 6), embeddings[:150], 0)
    filled = imputed(probe, hidden, seen, np.eye(3)[labels[:150]])
    assert (filled[seen] == hidden[seen]).all() and (filled[:, :6] == hidden[:, :6]).all()
    assert (filled[~seen, 6:].argmax(1) == labels[20:150]).mean() > 0.97
    gaps = [nearest(unit(part), unit(part), 1, own=True)[0].mean() for part in (filled[~seen, 6:], costly[20:150])]
    assert gaps[0] == pytest.approx(gaps[1], rel=0.25)


def test_a_class_that_would_go_from_an_otherwise_clean_client_gets_a_full_look():
    labels, fifth = np.repeat([0, 1, 2, 3], 50), np.arange(200) % 5 == 0
    assert loses_a_class(labels == 1, labels)
    assert loses_a_class((labels == 1) * (1 - 0.7 * fifth), labels)
    assert not loses_a_class((labels == 1) & ~fifth, labels), "junk under one label, beside its good images"
    assert not loses_a_class((labels == 1) | fifth, labels), "junk under every label, and no good image of one"
    assert not loses_a_class(~fifth, labels), "nearly all is junk"
    assert not loses_a_class(np.arange(200) < 3, np.arange(200) // 3), "a class of three"
