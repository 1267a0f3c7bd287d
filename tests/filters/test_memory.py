"""Decisions are remembered, and never in place of another question's answer."""

from unittest import mock

import pytest

import fedfilter
from experiments import own_ideas
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters import memory
from fedfilter.images import decode
from tests.helpers import first, pixel_encoder, python, write_folder


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path))
    with mock.patch.object(memory, "run_stages", wraps=memory.run_stages) as spy:
        yield spy


def test_the_same_file_and_images_are_decided_once(filter_file, digits, runs):
    cold = fedfilter.load(filter_file).screen(digits.mixed)
    warm = fedfilter.load(filter_file).screen(tuple(part[::-1] for part in digits.mixed))
    assert runs.call_count == 1
    assert (warm.scores[::-1] == cold.scores).all()
    assert warm.summary.reasons == cold.summary.reasons


def test_a_remembered_client_needs_no_embedding(fast, digits, runs):
    images, labels = digits.mixed
    (images := images.copy())[0] = 7
    cold = fast.screen((images, labels))
    with mock.patch.object(Encoder, "embed", autospec=True, side_effect=Encoder.embed) as embed:
        warm = fast.screen((images, labels))
    assert not any(len(call.args[1]) for call in embed.mock_calls)
    assert warm.blank[0]
    assert (warm.blank == cold.blank).all()


def test_an_unreadable_image_is_tried_again(fast, digits, runs, tmp_path):
    folder, sound = write_folder(tmp_path / "client", *first(digits.good, 30)), decode._decoded

    def without_a_decoder(raw, side):
        if raw.endswith("0003.png"):
            raise ImportError("no decoder")
        return sound(raw, side)

    with mock.patch.object(decode, "_decoded", without_a_decoder):
        for _ in range(2):
            result = fast.screen(folder, per_image=True)
            assert (result.readable.sum(), runs.call_count) == (29, 1)
            assert "no decoder" in str(result.summary)
    assert fast.screen(folder, per_image=True).readable.all()


def test_a_new_process_screens_with_no_heavy_import(filter_file, folders):
    code = "import sys, fedfilter; fedfilter.load(sys.argv[1]).subset(sys.argv[2]); print(*sys.modules)"
    imported = set(python("-c", code, filter_file, folders["mixed"], check=True).stdout.split())
    assert not imported & {"timm", "torchvision", "torch._dynamo", "scipy", "sklearn", "rich", "flwr", "pydicom"}


def test_any_change_is_decided_afresh(on_pixels, digits, runs):
    images, labels = digits.mixed
    relabelled, repainted = labels.copy(), images.copy()
    relabelled[0], repainted[0, 0] = (labels[0] + 1) % 10, 77
    for data in (digits.mixed, (images, relabelled), (repainted, labels), (images[1:], labels[1:]), images):
        on_pixels.screen(data)
    on_pixels.screen(digits.mixed, per_image=True)
    fedfilter.fit(digits.reference, encoder=pixel_encoder(), size=8, seed=1).screen(digits.mixed)
    assert runs.call_count == 7


def test_renumbered_labels_are_refused_every_time(on_pixels, digits, runs):
    for _ in range(2):
        with pytest.raises(fedfilter.FedFilterError, match="numbered differently"):
            on_pixels.screen((digits.good[0], (digits.good[1] + 1) % 10))
    assert runs.call_count == 1


def test_an_edit_to_a_method_of_ones_own_takes_effect(digits, monkeypatch):
    fitted = fedfilter.fit(digits.reference, "experiments.own_ideas:centroid", encoder=pixel_encoder(), size=8)
    assert fitted.screen(digits.mixed).keep.mean() < 0.7
    monkeypatch.setattr(own_ideas, "centroid", lambda anchors, labels, queries: 0 * queries[:, 0])
    result = fitted.screen(digits.mixed)
    assert (result.keep == ~result.blank).all()
    assert not result.blank[:300].any(), "only patches of sky are blank"
