import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file

from fedfilter import FedFilterError, cache
from fedfilter.encoders.backbones import open_encoder
from fedfilter.encoders.contrast import GRAIN, GRID, contrast
from fedfilter.encoders.inputs import enlarge
from fedfilter.images.sources import as_images
from tests.helpers import pixel_encoder, python

X = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)


@pytest.fixture
def embed(tmp_path, monkeypatch, caplog):
    """Returns the embeddings, and how many were computed."""
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path))
    caplog.set_level(logging.INFO, "fedfilter")

    def run(images, module=None):
        caplog.clear()
        vectors = open_encoder(module or pixel_encoder(), size=8).embed(as_images(images), 8)[0]
        return vectors, sum(record.args[0] for record in caplog.records if "embedded" in record.msg)

    return run


def test_only_new_images_and_new_encoders_cost(embed):
    cold, computed = embed(X[:30])
    warm, added = embed(X[::-1])
    assert (computed, added) == (30, 10)
    assert (warm[::-1][:30] == cold).all()
    assert embed(X, torch.nn.Sequential(torch.nn.Tanh(), pixel_encoder()))[1] == 40


def test_an_unwritable_cache_only_costs_time(embed, tmp_path, monkeypatch):
    expected = embed(X)[0]
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path / "embeddings.sqlite" / "under a file"))
    assert (embed(X)[0] == expected).all()


def test_a_damaged_cache_starts_afresh(embed, tmp_path):
    (tmp_path / "embeddings.sqlite").write_bytes(b"damaged" * 1000)
    assert [embed(X)[1], embed(X)[1]] == [40, 0]


def test_the_cache_is_bounded_and_drops_the_oldest(embed, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 500_000)
    for batch in range(20):
        cache.store({bytes([batch, number]): bytes(1000) for number in range(100)})
    assert (tmp_path / "embeddings.sqlite").stat().st_size < 700_000
    assert list(cache.fetch([bytes([0, 0]), bytes([19, 0])])) == [bytes([19, 0])]


def test_several_processes_and_a_kill_mid_write(embed, tmp_path):
    write = """
import sys
from fedfilter import cache
for n in range(30):
    cache.store({(sys.argv[1] + str(n)).encode(): b"v"})
"""
    killed = """
import os
from fedfilter import cache
with cache._database() as database:
    database.executemany("INSERT INTO embeddings VALUES (?, ?, 0)", [(str(n), bytes(9999)) for n in range(999)])
    os._exit(9)
"""
    with ThreadPoolExecutor() as pool:
        assert not any(done.returncode for done in pool.map(lambda name: python("-c", write, name), "abc"))
    assert python("-c", killed).returncode == 9
    assert cache.fetch([b"a0", b"c29"]) == {b"a0": b"v", b"c29": b"v"}
    assert sqlite3.connect(tmp_path / "embeddings.sqlite").execute("SELECT count(*) FROM embeddings").fetchone() == (
        90,
    )


def test_enlarge_is_pillows_lanczos():
    image = X[0] // 2 + 64
    ours = enlarge(torch.tensor(image).permute(2, 0, 1) / 255, 28).permute(1, 2, 0).numpy() * 255
    assert np.abs(ours - Image.fromarray(image).resize((28, 28), Image.Resampling.LANCZOS)).max() < 1.5


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_local_weights_give_timms_own_embeddings(name, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILTER_PRECISION", "float32")
    network = timm.create_model(name).eval()
    save_file(network.state_dict(), tmp_path / "weights.safetensors")
    network.reset_classifier(0)
    ours = open_encoder(f"{name}@160", weights=tmp_path / "weights.safetensors").embed(as_images(X[:4]), 8)[0]
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    theirs = network((enlarge(torch.tensor(X[:4]).permute(0, 3, 1, 2) / 255, 160) - mean) / std)
    assert ours == pytest.approx(theirs.detach().numpy(), abs=0.02)


def test_errors_name_the_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILTER_DATA", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(FedFilterError, match="no model named"):
        open_encoder("dino")
    with pytest.raises(FedFilterError, match=f"cannot download .* as {tmp_path}/test_vit.safetensors"):
        open_encoder("test_vit")


@given(st.integers(1, 12), st.integers(0, 60), st.integers(0, 2**32 - 1))
def test_contrast_is_the_larger_deviation_of_blocks_or_of_pixels(block, noise, seed):
    rng, side = np.random.default_rng(seed), GRID * block
    levels = rng.integers(20, size=(20, GRID, 1, GRID, 1, 3))
    pixels = 150 + levels + rng.integers(noise + 1, size=(20, GRID, block, GRID, block, 3))
    pixels[0] = (255, 3, 77)
    expected = np.maximum(pixels.mean((2, 4)).std((1, 2)), pixels.std((1, 2, 3, 4)) / GRAIN).max(1)
    found = contrast(pixels.reshape(-1, side, side, 3).astype(np.uint8))
    assert found == pytest.approx(expected, abs=1e-3) and found[0] == 0
