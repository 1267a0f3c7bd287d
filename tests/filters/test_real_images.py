"""The default filter, with DINOv2, on CIFAR-10 and MNIST."""

import logging

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

import fedfilter
from fedfilter import hardware
from fedfilter.config import DEFAULT_ENCODER, Clients, Data
from fedfilter.encoders.batch import Batch
from fedfilter.encoders.hub import published_weights
from fedfilter.filters.methods.auto import SCOUT
from fedfilter.filters.stats.neighbours import unit
from fedfilter.images.cameras import photograph
from fedfilter.images.mixture import mix
from fedfilter.images.sources import as_images
from tests.helpers import first, needs_real_data

pytestmark = needs_real_data


@pytest.fixture(scope="module")
def cifar():
    mixture = mix(Data(reference=400, test=10), Clients(count=2, good=[200, 0], junk=[0, 200]), 5)
    return [(part.items, part.targets) for part in (mixture.reference, *mixture.clients)]


@pytest.fixture(scope="module")
def auto(cifar, tmp_path_factory):
    fedfilter.fit(cifar[0]).save(path := tmp_path_factory.mktemp("auto") / "f")
    assert path.stat().st_size < 55e6, "weights are stored in half precision"
    return fedfilter.load(path)


def joined(*parts):
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


@pytest.mark.parametrize("labels", [True, False])
def test_far_junk_is_settled_by_the_cheap_stage(auto, cifar, caplog, labels, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path))
    caplog.set_level(logging.INFO, "fedfilter")
    keep = auto.screen(joined(*cifar[1:]), use_labels=labels).keep
    assert keep[:200].mean() > 0.98
    assert not keep[200:].any()
    assert sum(record.args[0] for record in caplog.records if "embedded" in record.msg) < 400 + 100


def test_junk_with_the_filters_own_best_guess_still_goes(auto, cifar):
    stage, (batch, position) = auto.stages[-1], Batch.of(as_images(cifar[2][0]), 32)
    evidence = stage.scorer.weigh(batch.embed(stage.encoders)[0], batch.labels, per_image=True)
    guesses = evidence.probed.affinities.argmax(1)[position]
    keep = auto.screen(joined(cifar[1], (cifar[2][0], guesses))).keep
    assert keep[:200].mean() > 0.98
    assert keep[200:].mean() < 0.02


def test_wrong_labels_reach_the_costly_stage(auto, cifar):
    images, labels = cifar[1]
    result = auto.screen((images, (labels + (np.arange(200) < 40) * (1 + np.arange(200) % 9)) % 10))
    assert (result.reasons[:40] == "wrong-label").mean() > 0.75
    assert result.keep[40:].mean() > 0.95


def test_a_poor_camera_and_a_sharper_one_keep_their_images(auto, cifar):
    images, labels = first(cifar[1], 80)
    noisy = [photograph(image, "noise", np.random.default_rng(0)) for image in images]
    large = [Image.fromarray(image).resize((200, 150), Image.Resampling.LANCZOS) for image in images]
    assert all(auto.screen((own, labels)).keep.mean() > 0.97 for own in (noisy, large))


@pytest.mark.skipif(not hardware.has_int8(), reason="needs an x86 CPU and no GPU")
def test_int8_keeps_close_to_float32(auto, cifar, monkeypatch):
    images, found = as_images(np.concatenate([cifar[1][0][:12], cifar[2][0][:4]])), []
    for precision in ("int8", "float32"):
        monkeypatch.setenv("FEDFILTER_PRECISION", precision)
        found.append(unit(auto.stages[-1].encoders[-1].embed(images, 32)[0]))
    assert 0.997 < np.prod(found, 0).sum(1).mean() < 0.99999


def test_weights_from_files_need_no_download(cifar, tmp_path, monkeypatch):
    files = {name: published_weights(name) for name in (DEFAULT_ENCODER, SCOUT)}
    monkeypatch.setenv("FEDFILTER_DATA", str(tmp_path))
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", None)
    reference = first(cifar[0], 60)
    assert len(fedfilter.fit(reference, weights=files[DEFAULT_ENCODER]).stages) == 1
    for name, file in files.items():
        (tmp_path / f"{name}.safetensors").symlink_to(file)
    assert len(fedfilter.fit(reference).stages) == 2


def test_a_file_without_weights_gets_them_by_name_and_checks_them(auto, cifar, tmp_path, monkeypatch):
    auto.save(tmp_path / "f", weights=False)
    assert (tmp_path / "f").stat().st_size < 3e6
    client = first(cifar[1], 20)
    assert (fedfilter.load(tmp_path / "f").screen(client).scores == auto.screen(client).scores).all()
    weights = load_file(published_weights(SCOUT))
    save_file(weights | {"conv_stem.weight": -weights["conv_stem.weight"]}, tmp_path / f"{SCOUT}.safetensors")
    monkeypatch.setenv("FEDFILTER_DATA", str(tmp_path))
    with pytest.raises(fedfilter.FedFilterError, match="not those that the filter was fitted with"):
        fedfilter.load(tmp_path / "f")


def test_fast_drops_far_junk_that_is_filed_consistently_and_spares_a_clean_client():
    mixture = mix(Data(reference=2000, test=10), Clients(count=3, good=[600, 100, 0], junk=[0, 0, 900]), 5)
    fast, (clean, few, junk) = fedfilter.fit(mixture.reference, "fast"), mixture.clients
    assert fast.screen(clean).keep.mean() > 0.98
    keep = fast.screen(joined((few.items, few.targets), (junk.items, junk.targets))).keep
    assert keep[:100].mean() > 0.97
    assert keep[100:].mean() < 0.01
