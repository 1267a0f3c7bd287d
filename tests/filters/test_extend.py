import logging

import numpy as np
import pytest

import fedfilter
from fedfilter import FedFilterError
from fedfilter.filters.methods import auto
from tests.helpers import NAMES, first, pixel_encoder


def named(data, rows):
    return data[0][rows], np.array(NAMES)[data[1][rows]]


def fitted_to(data, **options):
    return fedfilter.fit(data, encoder=pixel_encoder(), size=8, **options)


@pytest.fixture(scope="module")
def parts(digits):
    """The reference without the class that sorts first, and that class."""
    return tuple(named(digits.reference, (digits.reference[1] == 0) == zero) for zero in (False, True))


@pytest.mark.parametrize("kind", ["auto", "federated"])
def test_a_new_class_comes_last_and_only_its_images_are_embedded(parts, digits, kind, tmp_path, monkeypatch, caplog):
    old, new = parts
    before = (
        fitted_to(old, thumbnails=True)
        if kind == "auto"
        else fedfilter.fit_federated([old], encoder=pixel_encoder(), size=8)
    )
    before.save(tmp_path / "f")
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path / "empty"))
    with caplog.at_level(logging.INFO, "fedfilter"):
        fedfilter.extend(fedfilter.load(tmp_path / "f", encoder=pixel_encoder()), new).save(tmp_path / "f")
    assert [line for line in caplog.messages if "embedded" in line] == [f"fedfilter: embedded {len(new[0])} new images"]

    after = fedfilter.load(tmp_path / "f", encoder=pixel_encoder())
    assert (after.classes, list(after.labelling.numbers)) == ([*NAMES[1:], NAMES[0]], list(range(10)))
    assert after.quality.images[NAMES[0]] == len(new[0]) and after.quality.recall[NAMES[0]] > 0.9
    result = after.screen(named(digits.test, slice(None)))
    assert (result.label_numbers == (digits.test[1] - 1) % 10).all() and not result.summary.unknown_classes


def test_p_values_stay_valid_and_held_out_images_stay_held_out(parts, digits):
    before = fitted_to(parts[0])
    after = fedfilter.extend(before, parts[1])
    old, new = (fitted.stages[-1].scorer for fitted in (before, after))
    assert new.calibration_size == old.calibration_size + round(auto.HELD_OUT * len(parts[1][0]))
    p_values = after.screen(named(digits.good, slice(None)), per_image=True).p_values
    for level in (0.05, 0.2):  # three standard errors of the calibration set
        assert (p_values <= level).mean() < level + 3 * np.sqrt(level * (1 - level) / new.calibration_size)


def test_the_scout_and_the_encoders_shares_come_back_from_the_file(digits, small_encoders):
    before = fedfilter.fit(digits.reference)
    assert len(before.stages) == 2
    after = fedfilter.extend(before, first(digits.good, 1))
    for old, new in zip(before.stages, after.stages, strict=True):
        assert len(new.scorer.regression.points) == len(old.scorer.regression.points) + 1
        assert np.allclose(new.scorer.space.scale, old.scorer.space.scale, rtol=0.01)
        assert np.allclose(new.scorer.usual.affinities, old.scorer.usual.affinities, atol=0.02)


def test_images_that_it_has_are_not_added_twice(fast, digits):
    both = tuple(np.concatenate([own, more[:40]]) for own, more in zip(digits.reference, digits.good, strict=True))
    after = fedfilter.extend(fast, both)
    assert len(after.stages[0].scorer.regression.points) == len(after.gallery.labels) == 640
    with pytest.raises(FedFilterError, match="in the filter already"):
        fedfilter.extend(after, both)


def test_numbers_stand_for_themselves_and_a_filter_may_have_no_labels(digits):
    images, labels = digits.reference
    after = fedfilter.extend(
        fitted_to((images[labels != 3], labels[labels != 3])), (images[labels == 3], labels[labels == 3])
    )
    assert (after.screen(digits.test).label_numbers == digits.test[1]).all()
    assert not fedfilter.extend(fitted_to(images[:100]), images[100:130]).classes


def test_what_cannot_be_added(parts, on_pixels, digits, monkeypatch):
    images = digits.good[0][:4]
    with pytest.raises(FedFilterError, match='4 images of the new class "ten"'):
        fedfilter.extend(on_pixels, (images, ["ten"] * 4))
    with pytest.raises(FedFilterError, match="have no label"):
        fedfilter.extend(on_pixels, images)
    monkeypatch.setattr(auto, "MAX_ANCHORS", 100)
    with pytest.raises(FedFilterError, match="holds only 100 of its reference images"):
        fedfilter.extend(fitted_to(parts[0]), parts[1])
