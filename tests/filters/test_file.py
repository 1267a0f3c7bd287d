import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import fedfilter
from fedfilter import FedFilterError
from tests.helpers import ROOT, pixel_encoder, stripes


def flip(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda c: b"", lambda c: c[:-9], lambda c: flip(c, len(c) - 9), lambda c: flip(c, c.index(b"three"))]
)
def test_damage_is_noticed(filter_file, tmp_path, damage):
    (tmp_path / "f").write_bytes(damage(filter_file.read_bytes()))
    with pytest.raises(FedFilterError, match="damaged"):
        fedfilter.load(tmp_path / "f")


def test_a_file_that_is_overwritten_leaves_the_loaded_filter_as_it_was(fast, digits, tmp_path, monkeypatch):
    fast.save(path := tmp_path / "f")
    loaded = fedfilter.load(path)
    path.write_bytes(bytes(path.stat().st_size))
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path))
    assert (loaded.screen(digits.mixed).keep == fast.screen(digits.mixed).keep).all()


def test_a_newer_format_says_to_upgrade(filter_file, tmp_path):
    with safe_open(filter_file, "pt") as file:
        save_file(load_file(filter_file), tmp_path / "f", file.metadata() | {"format_version": "4"})
    with pytest.raises(FedFilterError, match="Upgrade"):
        fedfilter.load(tmp_path / "f")


def test_a_module_of_ones_own_must_be_the_same(on_pixels, tmp_path):
    on_pixels.save(tmp_path / "f")
    with pytest.raises(FedFilterError, match="encoder=module"):
        fedfilter.load(tmp_path / "f")
    with pytest.raises(FedFilterError, match="not the one"):
        fedfilter.load(tmp_path / "f", encoder=torch.nn.Sequential(torch.nn.Sigmoid(), pixel_encoder()))


def test_a_file_runs_no_code_unless_asked(digits, tmp_path):
    method = "experiments.own_ideas:centroid"
    fedfilter.fit(digits.reference, method, encoder=pixel_encoder(), size=8, loss_ratio=2).save(tmp_path / "f")
    with pytest.raises(FedFilterError, match="If you trust"):
        fedfilter.load(tmp_path / "f", encoder=pixel_encoder())
    loaded = fedfilter.load(tmp_path / "f", encoder=pixel_encoder(), method=method)
    keep = loaded.screen(digits.mixed).keep
    assert keep[:300].mean() > 0.9 > 0.1 > keep[300:].mean()
    assert loaded.defaults == {"loss_ratio": 2}
    assert loaded.gallery is None


@pytest.mark.parametrize("name", ["format-1", "format-2"])
@pytest.mark.parametrize("per_image", [False, True])
def test_a_released_file_decides_as_it_did(name, per_image, tmp_path):
    """The release that wrote each format fitted `fast` to `stripes(80, 0)`, and dropped just the six wrong labels."""
    fitted, (images, labels) = fedfilter.load(ROOT / f"tests/released/{name}.filter"), stripes(40, 1)
    labels[:6] ^= 1
    fitted.save(tmp_path / "f")
    for opened in (fitted, fedfilter.load(tmp_path / "f")):
        assert (opened.classes, opened.defaults) == (["across", "down"], {"loss_ratio": 2})
        assert opened.screen((images, labels), per_image=per_image).keep.tolist() == [False] * 6 + [True] * 34
    assert (fitted.gallery is not None) == (name == "format-2")


def test_a_released_file_of_forte_opens():
    """The release that wrote it kept 37 of these images one by one, and all 40 together."""
    fitted = fedfilter.load(ROOT / "tests/released/format-2-forte.filter", encoder=pixel_encoder())
    assert fitted.screen(stripes(40, 1)).keep.sum() >= 37


def test_a_released_file_of_msp_keeps_its_plain_softmax():
    """The release that wrote it gave these scores."""
    images, labels = stripes(40, 1)
    images[:6] = np.random.default_rng(0).integers(256, size=(6, 8, 8))
    result = fedfilter.load(ROOT / "tests/released/format-2-msp.filter").screen((images, labels))
    assert result.scores[:6] == pytest.approx([0.289, 0.438, 0.431, 0.424, 0.433, 0.391], abs=0.01)
