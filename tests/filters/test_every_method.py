"""What all four methods must do."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fedfilter
from fedfilter import FedFilterError
from tests.helpers import first, pixel_encoder


@pytest.fixture(scope="module", params=["auto", "fast", "forte", "msp"])
def fitted(request, digits):
    if request.param in ("auto", "fast"):
        return request.getfixturevalue("fast" if request.param == "fast" else "on_pixels")
    options = {"encoder": pixel_encoder()} if request.param == "forte" else {}
    return fedfilter.fit(digits.reference, request.param, size=8, **options)


def test_junk_scores_higher(fitted, digits):
    result = fitted.screen(digits.mixed)
    assert roc_auc_score(np.arange(500) >= 300, result.scores) > 0.95
    assert result.keep[:300].mean() > (0.93 if fitted.method == "msp" else 0.97)
    assert result.keep[300:].mean() < 0.1
    assert ((result.reasons == "") == result.keep).all()


@pytest.mark.parametrize("size", [0, 1, 3, 19, 900])
def test_a_clean_client_of_any_size_keeps_its_images(fitted, digits, size):
    result = fitted.screen(first(digits.good, size))
    assert len(result.keep) == len(result.scores) == len(result.p_values) == len(result.reasons) == size
    assert result.keep.sum() >= 0.99 * size
    assert np.isfinite(result.scores).all()
    assert ((result.p_values > 0) & (result.p_values <= 1)).all()


def test_identical_images_and_copies_of_the_reference_are_kept(fitted, digits):
    for data in (tuple(part[:1].repeat(50, axis=0) for part in digits.good), digits.reference):
        result = fitted.screen(data)
        assert result.keep.mean() > 0.99
        assert np.isfinite(result.scores).all()


def test_nan_pixels_are_unreadable_and_shift_no_other_row(fitted, digits):
    images, labels = digits.mixed
    with_nan = fitted.screen((np.insert(images / 255, 7, np.nan, axis=0), np.insert(labels, 7, 0)))
    assert (with_nan.reasons[7], with_nan.keep[7]) == ("unreadable", False)
    assert np.isfinite(with_nan.scores).all()
    assert (np.delete(with_nan.keep, 7) == fitted.screen(digits.mixed).keep).all()


def test_shuffling_changes_nothing(fitted, digits):
    order = np.random.default_rng(0).permutation(500)
    shuffled = fitted.screen(tuple(part[order] for part in digits.mixed))
    assert (shuffled.scores == fitted.screen(digits.mixed).scores[order]).all()


@pytest.mark.parametrize("seed", range(3))
def test_per_image_decisions_do_not_depend_on_the_other_images(fitted, digits, seed):
    rng, whole = np.random.default_rng(seed), fitted.screen(digits.mixed, per_image=True)
    order = rng.permutation(500)
    for count in (1, 2, size := int(rng.integers(3, 499)), size + 1):
        part = fitted.screen(tuple(column[order[:count]] for column in digits.mixed), per_image=True)
        assert (part.keep == whole.keep[order[:count]]).all()
        assert part.scores == pytest.approx(whole.scores[order[:count]], abs=1e-4)


def test_a_cap_only_spares_images(fitted, digits):
    free, capped = (fitted.screen(digits.mixed, threshold=0.999, **cap) for cap in ({}, {"max_good_dropped": 0.05}))
    assert (capped.keep >= free.keep).all()
    assert (capped.p_values[~capped.keep] <= 0.05).all()
    assert capped.keep[:300].mean() > 0.9
    with pytest.raises(FedFilterError, match="larger reference"):
        fitted.screen(digits.mixed, max_good_dropped=0.001)


def test_a_fixed_threshold_applies_to_the_score(fitted, digits):
    result = fitted.screen(digits.mixed, threshold=0.7)
    assert (result.keep == (1 - result.scores >= 0.7)).all()


def test_the_loss_ratio_trades_good_images_for_junk(fitted, digits):
    kept = [fitted.screen(digits.mixed, per_image=True, loss_ratio=ratio).keep.sum() for ratio in (0.1, 1, 100)]
    assert kept[0] < kept[1] < kept[2]


def test_a_saved_filter_decides_the_same(fitted, digits, tmp_path, monkeypatch):
    fitted.save(tmp_path / "f")
    expected = fitted.screen(digits.mixed)
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path))
    result = fedfilter.load(tmp_path / "f", encoder=pixel_encoder()).screen(digits.mixed)
    assert (result.keep == expected.keep).all()
    assert result.scores == pytest.approx(expected.scores, abs=0.01)


def test_float32_and_bfloat16_decide_alike(fitted, digits, tmp_path, monkeypatch):
    fitted.save(tmp_path / "f")
    keeps = []
    for precision in ("float32", "bfloat16"):
        monkeypatch.setenv("FEDFILTER_PRECISION", precision)
        monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path / precision))
        keeps.append(fedfilter.load(tmp_path / "f", encoder=pixel_encoder()).screen(digits.mixed).keep)
    assert np.mean(keeps[0] == keeps[1]) >= 0.995
