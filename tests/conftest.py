import os
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import settings

import fedfilter
from fedfilter.config import DEFAULT_ENCODER, Clients, Data
from fedfilter.encoders.backbones import open_encoder
from fedfilter.filters import private_round
from fedfilter.filters.methods import auto
from fedfilter.images.mixture import GOOD, mix
from tests.helpers import NAMES, pixel_encoder, write_folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["FEDFILTER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def without_opacus():
    """The privacy tests import Opacus, which would switch every other test to per-image decisions."""
    with mock.patch.object(private_round, "sys", SimpleNamespace(modules={})):
        yield


@pytest.fixture(scope="session")
def digits():
    """A reference, good images, junk, and a client with 300 of the former and then 200 of the latter."""
    mixture = mix(Data(good="digits", junk="photos", reference=600, test=297), Clients(count=1, good=900, junk=300), 0)
    client, good = mixture.clients[0], mixture.truths[0].kinds == GOOD
    good, junk = ((client.items[rows], client.targets[rows]) for rows in (good, ~good))
    mixed = tuple(np.concatenate([own[:300], other[:200]]) for own, other in zip(good, junk, strict=True))
    reference, test = ((part.items, part.targets) for part in (mixture.reference, mixture.test))
    return SimpleNamespace(reference=reference, test=test, good=good, junk=junk, mixed=mixed)


@pytest.fixture(scope="session")
def fast(digits):
    return fedfilter.fit(digits.reference, "fast", classes=NAMES, thumbnails=True)


@pytest.fixture(scope="session")
def filter_file(fast, tmp_path_factory):
    fast.save(path := tmp_path_factory.mktemp("filter") / "task.filter")
    return path


@pytest.fixture(scope="session")
def folders(digits, tmp_path_factory):
    root = tmp_path_factory.mktemp("clients")
    clean = tuple(part[300:600] for part in digits.good)
    return {
        name: write_folder(root / name, *data)
        for name, data in {"clean": clean, "mixed": digits.mixed, "junk": digits.junk}.items()
    }


@pytest.fixture
def small_encoders(monkeypatch):
    """`auto` with a coarse view of the digits as its scout, and their pixels as the costly encoder."""
    scout, costly = (open_encoder(module, size=8) for module in (torch.nn.AvgPool2d(2), pixel_encoder()))
    scout.spec["name"], costly.spec["name"] = auto.SCOUT, DEFAULT_ENCODER
    monkeypatch.setattr(auto, "open_encoder", lambda *_, **__: scout)
    monkeypatch.setattr(auto, "open_encoders", lambda *_: [costly])
    return scout, costly


@pytest.fixture(scope="session")
def on_pixels(digits):
    """`auto` with no download."""
    return fedfilter.fit(digits.reference, encoder=pixel_encoder(), size=8, classes=NAMES)
