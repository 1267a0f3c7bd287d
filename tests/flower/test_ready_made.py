"""The ready-made ServerApp and ClientApp, in this process."""

import re
import tomllib

import pytest
from flwr.app import Context, Error, Message, RecordDict

import fedfilter
from clients.app import app
from fedfilter import FedFilterError
from fedfilter.flower.grids import OrderedGrid
from fedfilter.flower.serving import serve
from tests.helpers import NAMES, ROOT, write_folder


def run(context, **changes):
    defaults = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    context.run_config = defaults | {"min-nodes": 1} | {key.replace("_", "-"): v for key, v in changes.items()}

    def deliver(message):
        try:
            return app(message, context)
        except FedFilterError as error:
            return Message(Error(2, str(error)), reply_to=message)

    grid = OrderedGrid(lambda: [5], lambda messages: map(deliver, messages))
    serve(grid, Context(1, 1, {}, RecordDict(), context.run_config))


@pytest.mark.parametrize(
    ("data", "budget", "extra", "complaint"),
    [
        ("/absent", {}, {}, "does not exist"),
        ("/absent", {"rounds": 1}, {}, "does not exist"),
        ("clean", {"mode": "sample", "batch_size": 500}, {}, "running statistics"),
        ("clean", {}, {"dp-epsilon": 1}, "dp-epsilon"),
    ],
)
def test_a_run_in_which_no_node_trains_spares_the_model_file(data, budget, extra, complaint, node, tmp_path, caplog):
    (file := tmp_path / "model").write_text("earlier")
    context = node(data, **budget)
    context.node_config = context.node_config | extra
    with pytest.raises(FedFilterError, match="no node trained"):
        run(context, rounds=1, model_file=str(file))
    assert file.read_text() == "earlier"
    assert complaint in caplog.text
    assert not (tmp_path / "ledger").exists()


def test_test_labels_are_numbered_as_the_filter_does(node, digits, tmp_path, capsys):
    images, labels = digits.reference
    fedfilter.fit((images, 9 - labels), "fast", classes=NAMES[::-1], epochs=8).save(tmp_path / "reversed.filter")
    context, (images, labels) = node("clean"), digits.test
    context.node_config["filter-file"] = str(tmp_path / "reversed.filter")
    run(context, test_data=str(write_folder(tmp_path / "test", images[labels > 2], labels[labels > 2])))
    assert float(re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out)[-1]) > 80


def test_a_node_may_hold_a_table(node, folders, tmp_path, capsys):
    rows = [f"{file},{file.parent.name}" for file in folders["mixed"].glob("*/*.png")]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    run(node(table), test_data=str(folders["clean"]))
    assert float(re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out)[-1]) > 80
