"""The default encoders are timm's, and every encoder runs the same on any device and number of threads."""

import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fedfilter import hardware
from fedfilter.encoders import backbones, dinov2, dinov2_rounded, encoder, feeding, hub, mobilenet
from fedfilter.encoders.encoder import Encoder
from fedfilter.encoders.inputs import enlarge
from fedfilter.images.sources import as_images

X = np.random.default_rng(0).integers(256, size=(150, 16, 16, 3), dtype=np.uint8)
ONE = np.array([0, 1, 0, 0], np.uint8).reshape(4, 1, 1, 1)


@pytest.fixture(scope="module", params=[(dinov2.NAME, 28), (mobilenet.NAME, 112)], ids=["dinov2", "mobilenet"])
def default(request):
    """Ours, and timm's embeddings of a few images. The weights are random, also those that start as 0 or 1."""
    torch.manual_seed(0)
    spec = dict(zip(("name", "size"), request.param, strict=True))
    network = backbones._create(spec, pretrained=False)
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    batch = (enlarge(torch.tensor(X[:4]).permute(0, 3, 1, 2) / 255, spec["size"]) - mean) / std
    with torch.no_grad():
        for value in network.state_dict().values():
            if value.ndim == 1:
                value += torch.rand_like(value) / 5
        expected = network.eval()(batch).numpy()
    spec |= {"kind": "timm", "width": expected.shape[1], "fingerprint": spec["name"]}
    return backbones.timm_encoder(spec, network.state_dict()), expected


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-3), ("bfloat16", 3e-2)])
def test_the_default_encoders_give_timms_embeddings_without_it(default, precision, error, monkeypatch):
    monkeypatch.setenv("FEDFILTER_PRECISION", precision)
    monkeypatch.setattr(timm, "create_model", None)
    ours, expected = default
    assert np.linalg.norm(
        ours._run(ours.network, torch.tensor(X[:4])).cpu().numpy() - expected
    ) < error * np.linalg.norm(expected)


@pytest.fixture
def rounded(default):
    ours, expected = default
    return backbones.timm_encoder({**ours.spec, "rounded": ours.spec["name"] == dinov2.NAME}, ours.weights), expected


@pytest.mark.parametrize("precision", ["float32", "bfloat16", *["int8"] * hardware.has_int8()])
def test_rounded_weights_are_near_timms_and_no_image_sways_another(rounded, precision, monkeypatch):
    monkeypatch.setenv("FEDFILTER_PRECISION", precision)
    ours, expected = rounded
    found, beside_white = (ours._run(ours.network, torch.tensor(x)).cpu().numpy() for x in (X[:4], X[:4] | 255 * ONE))
    assert np.linalg.norm(found - expected) < 5e-2 * np.linalg.norm(expected)
    assert beside_white[0] == pytest.approx(found[0], abs=0.01)


def test_weights_are_rounded_once_and_then_take_a_byte_each(default, rounded):
    ours = rounded[0]
    assert backbones.timm_encoder(ours.spec, ours.weights).weights is ours.weights
    if ours.spec["rounded"]:
        count = sum(value.numel() for value in default[0].weights.values())
        assert sum(value.nbytes for value in ours.weights.values()) < 1.1 * count


@pytest.mark.skipif(not hardware.has_int8(), reason="needs an x86 CPU and no GPU")
def test_an_encoder_from_an_older_file_is_never_rounded(default, monkeypatch):
    monkeypatch.setenv("FEDFILTER_PRECISION", "int8")
    ours, expected = default
    assert np.linalg.norm(ours._run(ours.network, torch.tensor(X[:4])).numpy() - expected) < 1e-3 * np.linalg.norm(
        expected
    )


@pytest.mark.parametrize("width", [8, 384])
def test_the_rotation_undoes_itself_and_commutes_with_layer_norm(width):
    turn, tokens = dinov2_rounded.rotation(width), torch.randn(5, width) + 3
    torch.testing.assert_close(turn @ turn, torch.eye(width), atol=1e-5, rtol=0)
    normed = [torch.nn.functional.layer_norm(values, [width]) for values in (tokens, tokens @ turn)]
    torch.testing.assert_close(normed[0] @ turn, normed[1], atol=1e-4, rtol=0)


def test_a_timeout_of_years_is_cut_to_one_that_a_socket_can_wait(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    with mock.patch("huggingface_hub.hf_hub_download", side_effect=lambda *_: constants.HF_HUB_ETAG_TIMEOUT):
        assert 1000 * hub.published_weights(dinov2.NAME) < 2**31


@pytest.mark.parametrize(("name", "size"), [(dinov2.NAME, 30), (mobilenet.NAME, 32)])
def test_a_download_gives_timms_weights_bit_for_bit_and_is_then_cached(name, size, tmp_path, monkeypatch):
    """A filter that was saved without its weights holds their hash."""
    monkeypatch.setenv("FEDFILTER_DATA", str(tmp_path))
    monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path))
    save_file(timm.create_model(name).state_dict(), file := tmp_path / "model.safetensors")
    by_timm = backbones.open_encoder(name, size=size, weights=file)
    with mock.patch("huggingface_hub.hf_hub_download", return_value=file) as download:
        first, again = backbones.fetched(by_timm.spec), backbones.fetched(by_timm.spec)
    download.assert_called_once_with(f"timm/{name}", "model.safetensors")
    assert first.weights.keys() == again.weights.keys() == by_timm.weights.keys()
    assert all(torch.equal(again.weights[key], value) for key, value in by_timm.weights.items())


class Watch(TorchDispatchMode):
    """Collects where and of what type each result is."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen |= {(part.device.type, part.dtype) for part in tree_leaves(result) if torch.is_tensor(part)}
        return result


def check_stays_on_the_device(original, pixels, monkeypatch):
    """The meta device holds no values, so to read one, which would wait for a GPU, is an error."""
    monkeypatch.setenv("FEDFILTER_PRECISION", "float32")
    monkeypatch.setattr(encoder, "device", lambda: torch.device("meta"))
    moved, pixels = replace(original), torch.tensor(pixels)
    moved._run(moved.network, pixels)
    with Watch() as watch:
        assert moved._run(moved.network, pixels).shape == (len(pixels), original.width)
    assert {seen for seen in watch.seen if seen[0] != "meta"} <= {("cpu", torch.uint8)}, "only the pixels"
    assert torch.float64 not in {dtype for _, dtype in watch.seen}


def test_the_default_encoders_stay_on_the_device(default, rounded, monkeypatch):
    check_stays_on_the_device(default[0], X[:2], monkeypatch)
    check_stays_on_the_device(rounded[0], X[:2], monkeypatch)


def test_the_small_cnn_stays_on_the_device(fast, digits, monkeypatch):
    check_stays_on_the_device(fast.stages[0].encoders[0], digits.good[0][:2], monkeypatch)


@pytest.fixture
def with_threads(tmp_path, monkeypatch):
    def embed(network, threads):
        monkeypatch.setenv("FEDFILTER_CACHE", str(tmp_path / str(threads)))
        torch.set_num_threads(threads)
        found = network.embed(as_images(np.concatenate([X, X[:9]])), network.size)[0]
        assert torch.get_num_threads() == threads
        return found

    before = torch.get_num_threads()
    yield embed
    torch.set_num_threads(before)


def test_a_slow_reader_holds_the_workers_back():
    done = []
    with hardware.streamed(done.append, range(1000), 2) as results:
        next(results)
        threading.Event().wait(0.05)
        assert len(done) <= 2 * hardware.AHEAD + 1


def test_for_a_gpu_the_caller_runs_each_batch_before_it_fetches_the_last(monkeypatch):
    monkeypatch.setattr(feeding, "device", lambda: torch.device("meta"))
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    decoders, runners = set(), []

    def decode(rows):
        decoders.add(threading.current_thread())
        return X[rows], rows

    def run(pixels):
        runners.append(threading.current_thread())
        return pixels.flatten(1)

    with feeding.fed(decode, run, np.arange(len(X)), 4, thread_safe=False) as batches:
        results = [(found, rows, len(runners)) for found, rows in batches]
    found, rows, queued = zip(*results, strict=True)
    assert (np.concatenate(found) == X.reshape(len(X), -1)).all()
    assert np.concatenate(rows).tolist() == list(range(len(X)))
    assert list(queued) == [*range(2, len(results) + 1), len(results)]
    assert set(runners) == {threading.current_thread()} and not decoders & set(runners)


def test_threads_change_no_embedding(fast, with_threads):
    alone, together = (with_threads(fast.stages[0].encoders[0], threads) for threads in (1, 3))
    assert together == pytest.approx(alone, abs=0.02)
    assert (together[len(X) :] == together[:9]).all()


def test_a_module_of_ones_own_runs_on_the_callers_thread(with_threads):
    threads, module = set(), torch.nn.Flatten()
    module.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    with_threads(backbones.own_encoder(module, 16), 3)
    assert threads == {threading.current_thread()}


def test_an_error_stops_the_other_batches(fast, with_threads, monkeypatch):
    monkeypatch.setattr(encoder, "batch_size", lambda side: 1)

    def fail(*_):
        threading.Event().wait(0.02)
        raise MemoryError

    with mock.patch.object(Encoder, "_run", side_effect=fail) as run, pytest.raises(MemoryError):
        with_threads(fast.stages[0].encoders[0], 2)
    assert run.call_count < len(X)


@pytest.mark.parametrize(("threads", "workers"), [(1, 1), (6, 6), (16, 16), (24, 12), (64, 16)])
def test_workers_leave_no_thread_idle(threads, workers, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert hardware.workers_within(16) == workers
