import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fedfilter import FedFilterError
from fedfilter.config import Clients, Data
from fedfilter.images.label_noise import confused
from fedfilter.images.mixture import WRONG_LABEL, mix
from fedfilter.images.named import open_data
from fedfilter.images.splits import split

DATA = Data(good="digits", junk="photos", reference=100)
TRUE_LABELS = open_data("digits")[0].targets


def rates(**clients):
    mixture = mix(DATA, Clients(good=100, junk=0, **clients), 0)
    return [(truth.kinds == WRONG_LABEL).mean() for truth in mixture.truths]


def test_a_share_of_the_clients_is_noisy():
    found = sorted(rates(count=10, noisy=0.6, wrong_labels=[0.5, 0.9]))
    assert found[:4] == [0] * 4
    assert 0.5 <= found[4] < found[-1] <= 0.9


def test_a_rate_for_each_client():
    assert rates(count=3, wrong_labels=[0.3, 0, 0.7]) == [0.3, 0, 0.7]
    assert rates(count=2, wrong_labels=[[0.4, 0.4], 0.1]) == [0.4, 0.1]


def test_instance_noise_has_its_rate_and_follows_the_images():
    def nearest_mistakes(kind):
        """How often a wrong label is that of the nearest other class."""
        mixture = mix(DATA, Clients(count=1, good=1200, junk=0, wrong_labels=0.2, label_noise=kind), 0)
        client, truth = mixture.clients[0], mixture.truths[0]
        pixels, wrong = client.items.reshape(1200, -1), truth.kinds == WRONG_LABEL
        distances = cdist(pixels, [pixels[truth.labels == label].mean(0) for label in range(10)])
        distances[np.arange(1200), truth.labels] = np.inf
        assert wrong.sum() == 240
        return (distances.argmin(1) == client.targets)[wrong].mean()

    assert nearest_mistakes("instance") > 3 * nearest_mistakes("symmetric")


@given(st.integers(2, 6), st.integers(1, 40), st.floats(0, 1), st.integers(0, 99))
def test_confusion_changes_exactly_so_many_labels(classes, images, share, seed):
    rng = np.random.default_rng(seed)
    labels, count = rng.integers(classes, size=images), round(share * images)
    changed = confused(labels, rng.dirichlet(np.full(classes, 0.05), images), count, rng)
    assert (changed != labels).sum() == count


@given(st.lists(st.integers(0, 30), min_size=1, max_size=5), st.sampled_from(["iid", "dirichlet", "shards"]))
def test_every_split_gives_each_client_its_count_of_its_own_images(counts, kind):
    rng, clients = np.random.default_rng(0), Clients(count=len(counts), good=counts, split=kind, class_share=0.5)
    shares = split(rng.permutation(150), np.arange(150) % 7, clients, rng)
    assert [len(own) for own in shares] == counts
    assert len(set(np.concatenate(shares))) == sum(counts)


@pytest.mark.parametrize(
    ("keys", "most"), [({"split": "shards", "shards": 2}, 2), ({"split": "dirichlet", "class_share": 0.01}, 1)]
)
def test_clients_with_few_classes(keys, most):
    rng, labels = np.random.default_rng(0), np.arange(1000) % 10
    pool = np.concatenate([rng.permutation(200), np.arange(200, 1000)])
    shares = split(pool, labels, Clients(count=10, good=20, **keys), rng)
    assert max(len(set(labels[own])) for own in shares) == most


def with_labels(folder, key="crowd", **arrays):
    np.savez(folder / "people.npz", **arrays)
    return mix(DATA.model_copy(update={"labels": f"{folder}/people.npz:{key}"}), Clients(good=100, junk=0), 0)


def test_peoples_labels_reach_the_clients_alone(tmp_path):
    crowd = np.where(np.arange(len(TRUE_LABELS)) % 3, TRUE_LABELS, (TRUE_LABELS + 1) % 10)
    mixture = with_labels(tmp_path, crowd=crowd)
    assert (mixture.reference.targets == TRUE_LABELS[mixture.reference_rows]).all()
    assert (mixture.test.targets == TRUE_LABELS[mixture.test_rows]).all()
    for client, truth in zip(mixture.clients, mixture.truths, strict=True):
        assert (client.targets == crowd[truth.rows]).all()
        assert ((truth.kinds == WRONG_LABEL) == (truth.rows % 3 == 0)).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": TRUE_LABELS}, "Use one of other"),
        ({"crowd": [1, 2]}, "1,797"),
        ({"crowd": TRUE_LABELS + 1}, "0 to 9"),
    ],
)
def test_peoples_labels_that_do_not_fit(tmp_path, arrays, message):
    with pytest.raises(FedFilterError, match=message):
        with_labels(tmp_path, **arrays)


def test_peoples_labels_in_another_order_get_a_warning(tmp_path, caplog):
    with_labels(tmp_path, crowd=np.random.default_rng(0).permutation(TRUE_LABELS))
    assert "order of its rows" in caplog.text
