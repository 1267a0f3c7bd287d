import copy
import pickle
from collections import namedtuple

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

from fedfilter import FedFilterError
from fedfilter.filters.corrections import SURE_LABEL
from tests.helpers import NAMES, write_folder

Item = namedtuple("Item", "image label")


class Own(Dataset):
    def __init__(self, images, labels):
        self.images, self.targets = images, labels.tolist()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        return self.images[row], self.targets[row]


class Closed(Own):
    """Its items do not follow its `targets`."""

    def __init__(self, images, labels):
        super().__init__(images, labels)
        self.rows = dict(enumerate(labels.tolist()))

    def __getitem__(self, row):
        return {"image": self.images[row], "label": torch.tensor(self.rows[row])}


class FiledByLabel(Own):
    """It finds each image by its label, as Caltech101 does."""

    def __init__(self, images, labels):
        super().__init__(images, labels)
        self.files = {(label, row): images[row] for row, label in enumerate(self.targets)}

    def __getitem__(self, row):
        return self.files.get((self.targets[row], row), self.images[0]), self.targets[row]


@pytest.fixture(scope="module")
def noisy(digits):
    """200 digits, of which every tenth has a wrong label, and their true labels."""
    images, truth = (part[:200] for part in digits.good)
    return images, np.where(np.arange(200) % 10, truth, (truth + 3) % 10), truth


@pytest.fixture(scope="module")
def result(fast, noisy):
    return fast.screen(noisy[:2], relabel=True)


@pytest.fixture(scope="module")
def folder(noisy, tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("noisy"), *noisy[:2])


@pytest.mark.parametrize("per_image", [False, True])
def test_only_sure_labels_of_dropped_images_are_corrected(fast, noisy, per_image):
    plain, fixed = (fast.screen(noisy[:2], relabel=relabel, per_image=per_image) for relabel in (False, True))
    changed = fixed.corrected
    assert not plain.corrected.any() and changed.any()
    assert (changed == (~plain.keep & (plain.verdicts["shows_rival"] >= SURE_LABEL))).all()
    assert (fixed.keep == plain.keep | changed).all()
    assert (fixed.label_numbers == noisy[2])[changed].mean() > 0.8
    assert (fixed.label_numbers == noisy[1])[~changed].all()
    assert fixed.labels == [NAMES[number] for number in fixed.label_numbers]
    assert fixed.given_labels == plain.labels
    assert (
        fixed.summary.corrected == changed.sum() == sum(n.get("corrected", 0) for n in fixed.summary.classes.values())
    )
    assert f"{changed.sum()} of them with a corrected label" in str(fixed.summary)


def test_per_image_a_correction_owes_nothing_to_other_images(fast, noisy):
    whole = fast.screen(noisy[:2], relabel=True, per_image=True)
    part = fast.screen((noisy[0][::10], noisy[1][::10]), relabel=True, per_image=True)
    assert part.labels == whole.labels[::10]


def second(data):
    return [int(item[1]) for item in data]


def by_key(data):
    return [int(item["label"]) for item in data]


def by_name(labels):
    return [NAMES.index(label) for label in labels]


def hugging_face(x, y):
    features = datasets.Features({"label": datasets.ClassLabel(names=NAMES[::-1]), "img": datasets.Image()})
    table = datasets.Dataset.from_dict({"label": 9 - y, "img": list(map(Image.fromarray, x))}, features)
    return table.with_transform(lambda batch: {"label": [9 - label for label in batch["label"]]})


def frame(x, labels):
    return pd.DataFrame({"image": list(x), "label": labels}).set_axis(range(len(x), 0, -1))


KINDS = {
    "arrays": (lambda x, y: (x, y), lambda data: data[1].tolist()),
    "names": (lambda x, y: (x, np.array(NAMES)[y]), lambda data: by_name(data[1])),
    "one-hot": (lambda x, y: (x, torch.eye(10)[y]), lambda data: data[1].argmax(1).tolist()),
    "dummies": (lambda x, y: (x, pd.get_dummies(np.array(NAMES)[y])), lambda data: by_name(data[1].idxmax(axis=1))),
    "tuples": (lambda x, y: list(map(Item, x, y, strict=True)), lambda data: [item.label for item in data]),
    "dicts": (lambda x, y: [{"image": a, "label": b} for a, b in zip(x, y, strict=True)], by_key),
    "frame": (frame, lambda data: data["label"].tolist()),
    "categories": (lambda x, y: frame(x, pd.Categorical.from_codes(y, NAMES)), lambda d: d.label.cat.codes.tolist()),
    "tensors": (lambda x, y: TensorDataset(torch.tensor(x), torch.tensor(y)), second),
    "own": (Own, second),
    "closed": (Closed, by_key),
    "subset": (lambda x, y: Subset(Own(x[::-1], y[::-1]), range(199, -1, -1)), second),
    "joined": (lambda x, y: ConcatDataset([Closed(x[:70], y[:70]), Closed(x[70:], y[70:])]), by_key),
    "hugging face": (hugging_face, by_key),
}


@pytest.mark.parametrize("kind", KINDS)
def test_subset_yields_the_corrected_labels_and_leaves_the_data(fast, noisy, result, kind):
    make, labels = KINDS[kind]
    data = make(noisy[0], noisy[1].copy())
    chosen, expected = fast.subset(data, relabel=True), result.label_numbers[result.keep].tolist()
    assert isinstance(chosen, type(data))
    assert labels(chosen) == expected == list(getattr(chosen, "targets", expected))
    assert labels(data) == noisy[1].tolist() == list(getattr(data, "targets", noisy[1]))


@pytest.mark.parametrize("kind", ["own", "closed"])
@pytest.mark.parametrize("relabel", [False, True])
def test_a_subset_can_be_corrected_again_and_pickled(fast, noisy, tmp_path, kind, relabel):
    make, labels = KINDS[kind]
    first = fast.subset(make(*noisy[:2]), relabel=relabel)
    expected = labels(first)
    expected[5] = (expected[5] + 1) % 10
    (tmp_path / "list.csv").write_text("index,label\n" + "".join(f"{i},{n}\n" for i, n in enumerate(expected)))
    again = pickle.loads(pickle.dumps(fast.subset(first, overrides=tmp_path / "list.csv")))
    assert labels(again) == again.targets == expected != labels(first)


def test_a_corrected_label_never_fetches_another_image(fast, noisy, result):
    chosen = fast.subset(FiledByLabel(*noisy[:2]), relabel=True)
    assert second(chosen) == chosen.targets == result.label_numbers[result.keep].tolist()
    assert np.array_equal([image for image, _ in chosen], noisy[0][result.keep])


def test_a_frame_of_integers_gets_integers_also_of_a_class_that_it_lacks(fast, noisy):
    rows = noisy[1] < 8
    data = frame(noisy[0][rows], noisy[1][rows])
    found = fast.screen(data, relabel=True)
    suggested = [label for label, changed in zip(found.suggested_labels, found.corrected, strict=True) if changed]
    assert suggested == found.label_numbers[found.corrected].tolist() and max(suggested) >= 8
    assert fast.subset(data, relabel=True)["label"].tolist() == found.label_numbers[found.keep].tolist()


def test_folders(fast, folder):
    files = sorted(folder.rglob("*"))
    result = fast.screen(folder, relabel=True)
    expected = result.label_numbers[result.keep].tolist()
    built = fast.subset(folder, relabel=True)
    assert second(built) == built.targets.tolist() == expected
    assert second(fast.subset(fast.subset(folder, report_only=True), relabel=True)) == expected

    dataset = ImageFolder(folder, target_transform=lambda label: label + 100)
    before, chosen = copy.deepcopy(dataset.samples), fast.subset(dataset, relabel=True)
    assert type(chosen) is ImageFolder
    assert chosen.targets == second(chosen.samples) == [label - 100 for label in second(chosen)] == expected
    assert (dataset.samples, sorted(folder.rglob("*"))) == (before, files)


def test_a_class_that_the_data_has_no_number_for_is_not_made_up(fast, noisy, result, tmp_path):
    lacking = result.label_numbers[result.corrected][0]
    rows = noisy[1] != lacking
    write_folder(tmp_path, noisy[0][rows], noisy[1][rows])
    assert lacking in fast.subset(tmp_path, relabel=True).targets
    assert lacking not in fast.screen(ImageFolder(tmp_path), relabel=True).label_numbers


def test_overrides_carry_labels(fast, folder, tmp_path):
    plain = fast.screen(folder, relabel=True)
    sure, (good, other) = plain.corrected.argmax(), np.flatnonzero(plain.keep & ~plain.corrected)[:2]
    lines = [f"{plain.paths[sure]};1;", f"{plain.paths[good]};;9 NINE", f"{plain.paths[other]};0;9 nine"]
    (file := tmp_path / "list.csv").write_text("\n".join(["path;keep;label", *lines]))
    listed = fast.screen(folder, overrides=file, relabel=True)
    assert [listed.labels[row] for row in (sure, good)] == [plain.given_labels[sure], NAMES[9]]
    assert listed.keep[[sure, good, other]].tolist() == [True, True, False]
    chosen = fast.subset(folder, overrides=file)
    assert chosen[chosen.paths.index(plain.paths[good])][1] == 9

    file.write_text(f"path,label\n{plain.paths[good]},dog")
    with pytest.raises(FedFilterError, match='line 2: the label "dog" is not one of the classes'):
        fast.screen(folder, overrides=file)


def test_relabel_is_used_or_refused(fast, noisy):
    with pytest.raises(FedFilterError, match="relabel needs labels"):
        fast.screen(noisy[:2], relabel=True, use_labels=False)
    with pytest.raises(FedFilterError, match=r"Pass \(images, labels\)"):
        fast.subset(noisy[0], label=noisy[2], relabel=True)
    assert (fast.subset(noisy[:2], relabel=True, report_only=True)[1] == noisy[1]).all()


def test_drift_has_a_scale_and_names_the_class(fast, digits, tmp_path):
    images, labels = (part[:200].copy() for part in digits.good)
    (tmp_path / "all.csv").write_text("index,keep\n" + "".join(f"{row},1\n" for row in range(200)))
    usual = fast.screen((images, labels), overrides=tmp_path / "all.csv").summary
    images[labels == 3] = 255 - images[labels == 3]
    negative = fast.screen((images, labels), overrides=tmp_path / "all.csv").summary
    assert abs(usual.drift_score) < 0.5 and usual.drift is False
    assert negative.drift_score > usual.drift_score
    assert [name for name, score in negative.drift_by_class.items() if score > 1] == [NAMES[3]]
    assert f"Drift by class: {NAMES[3]}" in str(negative)
