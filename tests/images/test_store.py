import pickle
import tracemalloc

import numpy as np
import torch

from fedfilter.config import Clients, Data, Recipe, Train
from fedfilter.images import store
from fedfilter.images.mixture import mix
from fedfilter.training.loop import predict, train
from fedfilter.training.task import Task

DATA = Data(good="digits", junk="photos", reference=20, test=20)


def test_memory_does_not_grow_with_large_images(monkeypatch):
    def peak(count):
        tracemalloc.start()
        mixture = mix(DATA.model_copy(update={"size": 128}), Clients(count=1, good=count, junk=0), 0)
        assert sum(image.shape == (128, 128, 3) for image in mixture.clients[0].items) == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    monkeypatch.setattr(store, "CHUNK_BYTES", 2**21)
    fewer = peak(100)
    assert peak(700) - fewer < 0.1 * 600 * 128**2 * 3


def test_images_on_disk_train_as_they_do_in_memory(monkeypatch):
    def trained():
        client = mix(DATA, Clients(count=1, good=100, junk=50, poor_cameras=1), 0).clients[0]
        task, keep = Task(Train(), 10, 8), torch.arange(150) % 3 > 0
        inputs, model = task.inputs(client), task.model()
        train(model, inputs[keep], torch.from_numpy(client.targets)[keep], Recipe(flip=True), seed=0)
        return client.items, predict(model, inputs), pickle.loads(pickle.dumps(inputs))

    held, *expected = trained()
    monkeypatch.setattr(store, "MOST_IN_MEMORY", 0)
    on_disk, *found = trained()
    assert isinstance(held, np.ndarray) and isinstance(on_disk, store.OnDisk)
    assert all(map(torch.equal, expected, found, strict=True))
