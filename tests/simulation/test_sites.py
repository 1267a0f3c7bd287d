import csv
import json

import numpy as np
import pytest
import timm
from safetensors.torch import save_file

from fedfilter import FedFilterError, commands, load
from fedfilter.config_files import load_config
from fedfilter.images.mixture import GOOD, mix
from fedfilter.report.sweep_page import sweep_table
from tests.helpers import NAMES, write_folder

QUICK = ["train.rounds=2", "train.epochs=2"]


@pytest.fixture(scope="module")
def root(digits, tmp_path_factory):
    """Two sites: a folder, and a table in capitals that lacks the first class. Also a reference and a test set."""
    root, (images, labels) = tmp_path_factory.mktemp("sites"), digits.good
    write_folder(root / "<north>", images[:200], labels[:200])
    (root / "<north>" / NAMES[0] / "broken.png").write_bytes(b"x")
    south = 200 + np.flatnonzero(labels[200:] > 0)[:100]
    files = sorted(write_folder(root / "files", images[south], labels[south]).rglob("*.png"))
    (root / "south.csv").write_text("path,label\n" + "".join(f"{file},{file.parent.name.upper()}\n" for file in files))
    write_folder(root / "trusted", *(part[:150] for part in digits.reference))
    write_folder(root / "test", *(part[:80] for part in digits.test))
    return root


def sites(root):
    return "data.sites=" + json.dumps([str(root / "<north>"), str(root / "south.csv")])


def trusted(root):
    return [f"data.reference={root}/trusted", "filter.method=fast", "filter.epochs=8"]


def mixture_of(*settings, source=None):
    config = load_config(source, settings)
    return mix(config.data, config.clients, config.seed)


def simulate(folder, *settings):
    commands.simulate(None, [*QUICK, *settings], folder, overwrite=False)
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.parametrize("source", [None, "cifar"])
def test_sites_are_taken_as_they_are_but_for_a_fifth_of_each(root, source):
    mixture = mixture_of(sites(root), source=source)
    assert [len(client) for client in mixture.clients] == pytest.approx([160, 80], abs=4)
    assert (len(mixture.test), len(mixture.reference), len(mixture.classes)) == (60, 0, 10)
    assert 0 not in mixture.clients[1].targets
    for number, (client, truth) in enumerate(zip(mixture.original_clients, mixture.truths, strict=True)):
        assert (truth.kinds == GOOD).all()
        assert not set(truth.rows) & set(mixture.test_rows[mixture.test_sites == number])
        assert all(f"{NAMES[label]}/" in path for path, label in zip(client.paths, client.targets, strict=True))
        assert (client.pixels(8)[0] == mixture.clients[number].items).all()


def test_what_is_added_reaches_neither_the_test_set_nor_the_reference(root):
    added = ["clients.wrong_labels=0.5", "data.junk=photos", "clients.junk=[30,0]"]
    plain, mixed = (mixture_of(sites(root), "data.reference=50", *extra) for extra in ([], added))
    assert (plain.test.targets == mixed.test.targets).all() and (plain.reference.items == mixed.reference.items).all()
    assert [len(b) - len(a) for a, b in zip(plain.clients, mixed.clients, strict=True)] == [30, 0]
    assert sum(map(len, (plain.test, plain.reference, *plain.clients))) == 300


def test_where_the_truth_is_unknown_its_figures_are_null(root, tmp_path):
    summary = simulate(tmp_path, sites(root), *trusted(root), f"data.test={root}/test")
    arms = summary["arms"]
    assert list(arms) == ["filter", "none", "reference"]
    assert [arms["filter"]["kept"], arms["filter"]["removed"], summary["filter"]["auroc"]] == [None] * 3
    assert arms["none"]["trained_on"] == 300 and arms["filter"]["accuracy"] > 0.5
    assert summary["gains"]["filter"]["gain"] == pytest.approx(arms["filter"]["accuracy"] - arms["none"]["accuracy"])
    assert sum(entry["test_images"] for entry in arms["none"]["classes"]) == 80
    rows = list(csv.DictReader((tmp_path / "decisions.csv").open()))
    assert {row["kind"] for row in rows} == {""} and all(row["path"].endswith(".png") for row in rows)
    page = (tmp_path / "report.html").read_text()
    assert page.index("filter against none") < page.index("<table")
    assert "&lt;north&gt;" in page and "<north>" not in page and "good kept" not in page


def test_a_sweep_of_seeds_with_no_trusted_image(root, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FEDFILTER_DATA", str(tmp_path))
    save_file(timm.create_model(name := "test_vit.r160_in1k").state_dict(), tmp_path / f"{name}.safetensors")
    settings = [sites(root), *QUICK, "clients.wrong_labels=0.2", f"filter.encoder={name}@64"]
    commands.sweep(None, settings, [], 2, tmp_path / "run", train=True, overwrite=False)
    rows = list(csv.DictReader((tmp_path / "run/sweep.csv").open()))
    assert [row["arm"] for row in rows] == ["filter", "none", "oracle"] * 2
    assert [len(load(file).classes) for file in tmp_path.glob("run/work/*.filter")] == [10, 10]
    assert "and 2 seeds" in capsys.readouterr().out
    assert "<td>south.csv</td>" in (tmp_path / "run/report.html").read_text()


def test_swept_sites_keep_the_other_settings(root, tmp_path):
    over = [f'data.sites=["{root}/test","{root}/south.csv"],{root}/trusted']
    commands.sweep(
        "cifar", ["arms=none", "train.rounds=1", "data.test=20"], over, 1, tmp_path, train=True, overwrite=False
    )
    accuracies = [20 * float(row["accuracy"]) for row in csv.DictReader((tmp_path / "sweep.csv").open())]
    assert len(accuracies) == 2 and accuracies == pytest.approx(np.round(accuracies))


def test_numbered_classes_are_matched_by_value(digits, tmp_path):
    write_folder(tmp_path / "a", *(part[:40] for part in digits.good))
    for folder in (tmp_path / "a").iterdir():
        folder.rename(folder.with_name(f"0{folder.name[0]}"))
    mixture = mixture_of(f'data.sites=["digits","{tmp_path}/a"]')
    assert mixture.classes == tuple("0123456789")
    site = mixture.original_clients[1]
    assert [int(path[:2]) for path in site.paths] == site.targets.tolist()


def test_a_sweep_names_paths_as_briefly_as_tells_them_apart():
    values = ["/data/a/train", "/data/b/train", '["/data/a/train", "mnist"]']
    table = sweep_table([{"data.junk": value, "arm": "filter"} for value in values], ["data.junk"])
    assert [row[0] for row in table[1:]] == ["a/train", "b/train", "a/train + mnist"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["clients.count=3"], "is one client"),
        (["clients.good=10"], "no effect"),
        (["data.junk=photos"], "unless clients.junk"),
        (["clients.noisy=0.5"], "unless clients.wrong_labels"),
        (["arms=oracle"], "must know which images are junk"),
        (["arms=reference"], "needs trusted images"),
        (["filter.method=fast"], "needs trusted images"),
        (["privacy.mode=sample"], "needs trusted images"),
        (["data.test=300"], "Lower data.test"),
        (["data.test=ROOT/south.csv"], "again in data.test"),
        (["data.test=ROOT/absent"], "neither a path"),
        (['data.sites=["ROOT/test/0 zero","ROOT/trusted"]'], "no readable image of the run's classes"),
        (['data.sites=["digits","ROOT/trusted"]'], "numbers its classes"),
    ],
)
def test_mistakes_name_their_cause(root, tmp_path, settings, message):
    with pytest.raises(FedFilterError, match=message):
        simulate(tmp_path, sites(root), *(setting.replace("ROOT", str(root)) for setting in settings))
