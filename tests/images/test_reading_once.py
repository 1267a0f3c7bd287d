"""An unchanged image is hashed once, and a large file decoded once. Neither changes a result."""

import hashlib
import os
import time
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import fedfilter
from fedfilter.images import collection, decode, digests, reduced_copies
from fedfilter.images.decode import full_size, to_pixels, to_rgb
from fedfilter.images.sources import as_images
from tests.helpers import pixel_encoder
from tests.images.scans import dicom, saved, twelve_bits

X = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def hashed():
    with mock.patch.object(collection, "digest", wraps=digests.digest) as spy:
        yield spy


@pytest.fixture
def decoded():
    with mock.patch.object(decode, "_decoded", wraps=decode._decoded) as spy:
        yield spy


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "a.png").write_bytes(b"first")
    return path


def digest_of(file):
    return as_images(file.parent).digests(8)[0]


def test_a_file_is_hashed_again_only_once_it_has_changed(file, hashed, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_NS", 0)
    if not digests.stamp(file, 8):
        pytest.skip("this file system keeps no fine time of change")
    assert digest_of(file) == digest_of(file) == hashlib.sha256(b"first").digest()
    assert hashed.call_count == 1
    before = file.stat()
    time.sleep(0.02)
    file.write_bytes(b"other")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest_of(file) == hashlib.sha256(b"other").digest()


@pytest.mark.parametrize("settings", [{"SETTLED_NS": 10**12}, {"SETTLED_NS": 0, "COARSE_NS": 1}])
def test_a_new_file_or_a_coarse_clock_is_not_trusted(file, hashed, settings):
    with mock.patch.multiple(digests, **settings):
        assert digest_of(file) == digest_of(file)
    assert hashed.call_count == 2


def test_a_link_that_moves_while_it_is_hashed_is_not_remembered(file, hashed, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_NS", 0)
    first, other = file.rename(file.with_name(".first")), file.with_name(".other")
    other.write_bytes(b"other")

    def point_at(target):
        file.unlink(missing_ok=True)
        file.symlink_to(target)
        return mock.DEFAULT

    point_at(first)
    hashed.side_effect = lambda *_: point_at(other)
    digest_of(file)
    hashed.side_effect = None
    point_at(first)
    assert digest_of(file) == hashlib.sha256(b"first").digest()


@pytest.mark.parametrize("form", [np.copy, lambda x: torch.tensor(x).permute(0, 3, 1, 2) / 255])
def test_an_array_is_resized_for_its_digest_once(form, hashed):
    first, array = as_images(form(X)).digests(4), form(X)
    array[7, 0, 0, 0] = 0 if array[7, 0, 0, 0] else 1
    assert as_images(array).digests(4)[8:] == first[8:] == [digests.digest(image, 4) for image in X[8:]]
    assert hashed.call_count == len(X) + 1
    assert as_images(array).digests(6)[8:] != first[8:]


def enlarged(image, size):
    return Image.fromarray(image).resize(size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.dcm"])
def test_a_held_copy_gives_the_pixels_of_the_file(name, tmp_path, decoded):
    picture = enlarged(X[0], (1400, 1000)).convert("L")
    path = tmp_path / name
    saved(dicom(twelve_bits(np.asarray(picture))), path) if name.endswith("dcm") else picture.save(path)
    images, sides = as_images(tmp_path), (112, 140, 32, 224)
    expected = [images.pixels(side)[0] for side in sides]
    assert np.abs(expected[0][0].astype(int) - to_pixels(picture, 112)).mean() < 1
    assert (to_pixels(path.read_bytes(), 112) == expected[0][0]).all()
    decoded.reset_mock()
    with reduced_copies.decoding_once():
        assert all((images.slices(side)[0] == own).all() for side, own in zip(sides, expected, strict=True))
        assert (images.pixels(112)[0] == expected[0]).all()
    assert decoded.call_count == 1


def test_fit_and_screen_decode_a_large_file_once(tmp_path, decoded, monkeypatch):
    for number, image in enumerate(X):
        enlarged(image, (1100, 30)).save(tmp_path / f"{number}.jpg")
    fitted = fedfilter.fit(tmp_path, "forte", encoder=[pixel_encoder(), torch.nn.Tanh()], size=8, k=3)
    assert decoded.call_count == len(X)
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path / ".other"))
    monkeypatch.setattr(reduced_copies, "MAX_COPIES", 40)
    fitted.screen(tmp_path)
    assert 2 * len(X) < decoded.call_count <= 2 * len(X) + 20, "those that are not held"


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_jpegs_header_tells_its_upright_size(orientation, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    enlarged(X[0], (30, 20)).save(path := tmp_path / "a.jpg", exif=exif)
    assert full_size(path) == to_rgb(path).size
