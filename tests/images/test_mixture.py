import numpy as np
import pytest

from fedfilter import FedFilterError
from fedfilter.config import Clients, Data
from fedfilter.images.mixture import GOOD, WRONG_LABEL, mix
from fedfilter.images.named import open_data

DATA = Data(good="digits", junk="photos", reference=100)
TRUE_LABELS = open_data("digits")[0].targets


@pytest.mark.parametrize("split", ["iid", "dirichlet"])
def test_counts_are_exact_and_nothing_overlaps(split):
    mixture = mix(DATA, Clients(count=3, good=400, junk=[0, 50, 300], split=split, alpha=0.1), 1)
    good = [truth.rows[truth.kinds == GOOD] for truth in mixture.truths]
    rows = np.concatenate([mixture.reference_rows, mixture.test_rows, *good])
    assert len(set(rows)) == len(rows)
    assert [len(own) for own in good] == [400] * 3
    assert [len(client) for client in mixture.clients] == [400, 450, 700]
    commonest = np.bincount(mixture.clients[0].targets).max() / 400
    assert (commonest > 0.25) == (split == "dirichlet")


def test_junk_takes_the_size_and_colours_of_the_good_images():
    client = mix(DATA, Clients(count=1, good=0, junk=20), 0).clients[0].items
    assert client.shape == (20, 8, 8, 3)
    assert (client == client[..., :1]).all()


@pytest.mark.parametrize(("kind", "distinct"), [("own", 10), ("random", 10), ("same", 1)])
def test_junk_labels(kind, distinct):
    mixture = mix(DATA.model_copy(update={"junk_labels": kind}), Clients(count=1, good=0, junk=200), 0)
    labels = mixture.clients[0].targets
    assert len(set(labels)) == distinct
    assert (labels == open_data("photos")[0].targets[mixture.truths[0].rows] % 10).all() == (kind == "own")


def test_pair_noise_at_a_rate_for_each_client():
    mixture = mix(DATA, Clients(count=4, good=200, junk=0, wrong_labels=[0.1, 0.5], label_noise="pair"), 0)
    rates = set()
    for client, truth in zip(mixture.clients, mixture.truths, strict=True):
        assert (client.targets == (TRUE_LABELS[truth.rows] + (truth.kinds == WRONG_LABEL)) % 10).all()
        rates.add((truth.kinds == WRONG_LABEL).mean())
    assert len(rates) == 4
    assert 0.1 <= min(rates) < max(rates) <= 0.5


def test_poor_cameras():
    dark, normal = mix(DATA, Clients(count=2, good=50, junk=0, poor_cameras=1, camera="dark"), 0).clients
    assert dark.items.max() < 100 < normal.items.max()


@pytest.mark.parametrize(
    ("clients", "key"), [(Clients(good=1000), "clients.good"), (Clients(good=10, junk=2000), "clients.junk")]
)
def test_more_images_than_exist(clients, key):
    with pytest.raises(FedFilterError, match=key):
        mix(DATA, clients, 0)


def test_a_failed_download_says_where_the_files_go(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILTER_DATA", str(tmp_path))
    monkeypatch.setattr("torchvision.datasets.CIFAR10.url", (tmp_path / "absent.tar.gz").as_uri())
    with pytest.raises(FedFilterError, match=f"{tmp_path}/cifar10_train.npz"):
        open_data("cifar10")
