"""The federated fit and the health report, between real apps in this process."""

import copy
import csv
import json
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, Context, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

import fedfilter
from clients import app as ready_made
from clients import existing, with_mod, with_numpy_client, with_subset
from fedfilter import FedFilterError
from fedfilter.filters.evidence.sums import Sums
from fedfilter.flower import filter_mod, fit_filter, log_health, privacy_mod, site_mod
from fedfilter.flower.engines import claim_identity
from fedfilter.flower.fit_messages import SUMS, Request, packed
from fedfilter.flower.grids import OrderedGrid
from fedfilter.flower.health import HEALTH, Health
from fedfilter.flower.protocol import FIT
from fedfilter.flower.replies import error_reply
from fedfilter.flower.serving import serve
from fedfilter.privacy.accounting import Spend, epsilon_of
from tests.flower.federation import ENCODER, put_weights, write_blanks, write_sites
from tests.flower.messages import plain, request, with_mods
from tests.helpers import NAMES, ROOT, stripes, write_folder

CLASSES = NAMES[:2]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDFILTER_DATA", str(put_weights(root / "weights")))
        yield write_sites(root)


@pytest.fixture
def net(sites, tmp_path):
    """Nodes 2 to 4, which share sums. `tamper` may change a reply, and `seen` has all messages with their replies."""
    claim_identity()
    net = SimpleNamespace(app=with_mod.app, online=[2, 3, 4], seen=[], run_config={}, tamper=lambda *_: None)
    shared = {"filter-share-sums": True, "filter-encoders": ENCODER}
    net.configs = {
        node: {"data-dir": str(site), "filter-file": str(tmp_path / f"{node}.filter"), **shared}
        for node, site in enumerate(sites, 2)
    }

    def deliver(message):
        node = message.metadata.dst_node_id
        try:
            reply = net.app(copy.deepcopy(message), Context(1, node, net.configs[node], RecordDict(), net.run_config))
        except FedFilterError as error:
            reply = error_reply(message, str(error))
        net.tamper(node, reply)
        net.seen.append((node, message, reply))
        return reply

    net.grid = OrderedGrid(lambda: net.online, lambda messages: map(deliver, messages))
    net.fit = lambda **options: fit_filter(net.grid, CLASSES, encoder=ENCODER, min_nodes=1, **options)
    net.filter = lambda node: fedfilter.load(net.configs[node]["filter-file"])
    net.sent = lambda node: [r.content for n, _, r in net.seen if n == node and r.has_content() and SUMS in r.content]
    return net


def train(grid):
    return FedAvg(fraction_evaluate=0).start(grid, request().content["arrays"], 1)


def assert_alike(fitted, sites, **options):
    own, expected = (
        made.stages[0].scorer for made in (fitted, fedfilter.fit_federated(sites, CLASSES, encoder=ENCODER, **options))
    )
    assert own.screened == expected.screened
    np.testing.assert_allclose(own.sums.gram, expected.sums.gram, atol=1e-4)
    np.testing.assert_allclose(own.sums.by_class, expected.sums.by_class, atol=1e-4)


def budget(tmp_path, mode, epsilon):
    keys = {"mode": mode, "epsilon": epsilon, "delta": 1e-5, "rounds": 2, "examples": 60, "batch-size": 60}
    return {f"privacy-{key}": value for key, value in (keys | {"ledger": str(tmp_path / "ledger")}).items()}


def test_it_gives_the_filter_of_one_process_in_five_rounds(net, sites, tmp_path):
    net.app = ClientApp(with_numpy_client.client_fn, [site_mod])
    reference = write_folder(tmp_path / "trusted", *stripes(10, 9))
    net.fit(reference=reference)
    assert_alike(net.filter(4), sites, reference=reference)
    assert len(net.seen) == 3 * 5
    assert not list(tmp_path.glob("*.summed"))


def test_a_round_of_100_classes_is_under_10_mb_both_ways():
    assert 2 * packed(Sums.empty([1280, 384], 100)).count_bytes() < 10e6


def test_a_node_that_does_not_share_or_comes_late_still_trains_with_the_filter(net, sites):
    net.online, net.app = [2, 3], with_mods(with_subset.train, site_mod)
    del net.configs[3]["filter-share-sums"]
    grid = net.fit()
    net.online.append(4)
    train(grid)
    assert not net.sent(3) and not net.sent(4)
    assert all("train_loss" in reply.content["metrics"] for _, _, reply in net.seen[-3:])
    assert_alike(net.filter(4), sites[:1])


def test_a_node_that_missed_a_round_takes_nothing_of_its_own_out(net):
    def tamper(node, reply):
        if len(net.seen) // 3 == 1 and node == 4:
            del reply.content[SUMS]

    net.tamper = tamper
    net.fit()
    assert [Request.of(m.content).counted for node, m, _ in net.seen if node == 4][:3] == [[], [2, 3, 4], [2, 3]]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content[SUMS].update(gram=Array(content[SUMS]["gram"].numpy() * np.nan)),
        lambda content: content[SUMS].update(by_class=Array(np.ones((3, 3)))),
        lambda content: content[SUMS].update(noise=Array(-np.ones(1))),
        lambda content: content[SUMS].update(noise=Array("float64", (1,), "numpy.ndarray", b"")),
        lambda content: content[FIT].update(plan="another encoder's"),
        lambda content: content["metrics"].update({"num-examples": 1000}),
    ],
)
def test_a_bad_reply_is_left_out(net, sites, spoil):
    net.online, net.tamper = [2, 3], lambda node, reply: node == 3 and SUMS in reply.content and spoil(reply.content)
    net.fit()
    assert_alike(net.filter(2), sites[:1])


def test_a_node_loads_only_encoders_that_it_allows_and_has_the_weights_of(net, tmp_path, monkeypatch, caplog):
    del net.configs[2]["filter-encoders"]
    other = put_weights(tmp_path / "other", seed=1)
    net.online, net.tamper = [2, 3], lambda *_: monkeypatch.setenv("FEDFILTER_DATA", str(other))
    net.grid = OrderedGrid(lambda: net.tamper() or net.online, net.grid.send_and_receive)
    with pytest.raises(FedFilterError, match=r"too small to fit.*No node sent sums"):
        net.fit()
    assert "set filter-encoders" in caplog.text and "not the server's" in caplog.text
    assert not list(tmp_path.glob("*.filter"))


def test_only_a_filter_that_the_fit_wrote_is_replaced(net, sites, filter_file, tmp_path, caplog):
    fedfilter.fit_federated(sites[:1], CLASSES, encoder=ENCODER).save(tmp_path / "3.filter")
    (tmp_path / "4.filter").write_bytes(filter_file.read_bytes())
    before = [(tmp_path / f"{node}.filter").read_bytes() for node in (3, 4)]
    net.online = [2]
    net.fit()
    net.online = [2, 3, 4]
    train(net.fit())
    assert_alike(net.filter(2), sites)
    assert [(tmp_path / f"{node}.filter").read_bytes() for node in (3, 4)] == before
    assert {node for node, message, _ in net.seen if FIT not in message.content} == {2, 3}
    assert "other classes" in caplog.text


def test_overrides_hold_in_the_sums(net, tmp_path):
    (overrides := tmp_path / "overrides.csv").write_text(f"path,keep,label\n0000.png,0,\n0002.png,1,{NAMES[1]}")
    net.configs[2]["filter-overrides"], net.online = str(overrides), [2]
    net.fit()
    assert net.sent(2)[0][SUMS]["by_class"].numpy()[:, -1].tolist() == [28, 31]


@pytest.mark.parametrize("mode", ["client", "sample"])
def test_a_private_node_pays_once_and_still_has_all_its_rounds(net, tmp_path, mode, caplog):
    net.app = ready_made.app
    net.configs[4] |= budget(tmp_path, mode, 4) | {"filter-report-health": True}
    net.online = [2, 4]
    net.fit()
    net.run_config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    net.run_config |= {"fit-classes": ", ".join(CLASSES), "fit-encoder": ENCODER, "group-norm": True, "rounds": 3}
    serve(net.grid, Context(1, 1, {}, RecordDict(), net.run_config))

    first, *later = (content[SUMS] for content in net.sent(4))
    assert len(later) == 7 and all(record == first for record in later)
    assert not first["gram"].numpy().any() and not first["by_class"].numpy().any()
    trained = [reply for node, message, reply in net.seen if node == 4 and FIT not in message.content]
    assert [reply.has_content() for reply in trained] == [True, True, False]
    assert Health.of(trained[0]) == Health.of(trained[1]) and Health.of(trained[0]).noise
    spends = [Spend(*entry) for entry in json.loads((tmp_path / "ledger").read_text())["spends"]]
    assert len(spends) == 4 and 3.95 < epsilon_of(spends, 1e-5) <= 4
    assert first["noise"].numpy() == pytest.approx(2 * spends[0].noise ** 2)


def test_a_private_node_with_no_images_answers_like_any_other(net, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    net.app, net.online = with_mods(plain, privacy_mod, filter_mod), [4]
    net.configs[4] |= budget(tmp_path, "sample", 1) | {"data-dir": str(empty)}
    with pytest.raises(FedFilterError, match="drowns"):
        net.fit()
    assert net.sent(4)[0][SUMS]["noised"].numpy().std() > 5


@pytest.mark.parametrize("key", ["privacy_epsilon", "dp-epsilon"])
def test_a_budget_that_is_not_read_sends_no_plain_sums(net, key):
    net.app, net.online = ready_made.app, [2]
    net.configs[2][key] = 1
    with pytest.raises(FedFilterError, match="No node sent sums"):
        net.fit()


def test_the_table_has_those_that_opted_in_even_with_nothing_left(net, node, fast, folders, sites, tmp_path, capsys):
    data = [folders["mixed"], sites[0], write_blanks(tmp_path / "blanks")]
    net.configs = {number: node(folder).node_config for number, folder in enumerate(data, 2)}
    net.app = with_mods(lambda message, context: existing.reply(message, existing.make_model(), 1, 0.0), filter_mod)
    net.configs[3]["filter-report-only"] = True
    net.configs[2] |= {"filter-report-health": True, "filter-site-name": "=North"}
    net.configs[4] |= {"filter-report-health": True}
    grid = log_health(net.grid, tmp_path / "health.csv")
    assert train(grid).arrays and train(grid).arrays

    with (tmp_path / "health.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["round"], row["status"]) for row in rows[2:4]] == [("1", "sat out"), ("2", "replied")]
    summary = fast.screen(folders["mixed"]).summary
    assert (rows[0]["site"], float(rows[0]["drift"])) == ("'=North", round(summary.drift_score, 1))
    assert float(rows[0]["off_topic"]) == pytest.approx(summary.reasons["off-topic"] / 500, abs=0.0051)
    assert rows[2]["off_topic"] == "1.0"
    assert not rows[1]["off_topic"]
    assert not any(HEALTH in reply.content for number, _, reply in net.seen if number == 3)
    assert capsys.readouterr().out.count("=North") == 2


def test_a_private_report_is_near_the_truth_where_the_noise_is_small(node, fast, folders):
    context = node(mode="sample", epsilon=1e4, batch_size=500)
    context.node_config["filter-report-health"] = True
    health = Health.of(with_mods(plain, privacy_mod, filter_mod)(request(), context))
    summary = (result := fast.screen(folders["mixed"], per_image=True)).summary
    assert health.off_topic == pytest.approx(summary.reasons["off-topic"] / 500, abs=0.01)
    assert health.drift == pytest.approx(result.verdicts["deviations"][result.keep].clip(-3, 3).mean(), abs=0.06)
    assert health.unknown_classes is None
