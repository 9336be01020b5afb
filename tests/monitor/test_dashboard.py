import json
import re
import subprocess
import sys
import time
from urllib.request import ProxyHandler, build_opener

import pytest
from distributed import Client, SchedulerPlugin

import dtransx
from dtransx import RunError
from dtransx.cluster.connect import connect
from dtransx.cluster.executor import shown
from dtransx.configurator.capacity import local_workers
from dtransx.monitor.progress import Monitor
from dtransx.pipeline.request import Request
from dtransx.store.run import RunFolder
from tests.evidence.conftest import WITH_EVIDENCE
from tests.support import ARCHIPELAGO, tiny_config


def fetch(link):
    with build_opener(ProxyHandler({})).open(link) as answer:
        return answer.read().decode()


def page_of(client):
    return client.dashboard_link.replace("/status", "/dtransx")


def badge(page):
    return re.search(r'<h1>(.*?)<span class="badge.*?">(.*?)<', page).groups()


class Names(SchedulerPlugin):
    """What the dashboard's panels call each task."""

    def start(self, scheduler):
        self.scheduler, self.seen = scheduler, set()

    def transition(self, key, *_, **__):
        if task := self.scheduler.tasks.get(key):
            self.seen.add(task.prefix.name)


def test_tasks_are_named_for_their_stage_group_and_node(train, client, monkeypatch):
    monkeypatch.setattr("dtransx.trainer.trainer.is_spread", lambda nodes: len(nodes) > 1)
    client.register_plugin(Names(), name="names")
    seen = client.cluster.scheduler.plugins["names"].seen
    try:
        train(groups=[{"nodes": 2}, {}])
    finally:
        client.unregister_scheduler_plugin("names")
    assert seen >= {"read triples", "number labels", "encode triples", "store triples"}
    assert seen >= {"train g0 n0", "train g0 n1", "train g1", "merge entities", "merge rels g0"}
    assert seen >= {"save entities", "rank test", "report baseline", "report map"}
    assert shown("train-group12-node345") == "train g12 n345"


def test_the_page_follows_a_run_on_a_joined_cluster(client, tmp_path, monkeypatch, capsys):
    stage, pages = Monitor.stage, {}

    def look(monitor, name):
        stage(monitor, name)
        pages[name] = fetch(page_of(client))

    monkeypatch.setattr(Monitor, "stage", look)
    sections = {"cluster": {"address": client.scheduler.address}, "output": tmp_path / "<b>"}
    training = {"epochs": 4, "epochs_per_round": 2, "validate_every": 2}
    sections["data"] = {split: ARCHIPELAGO[split] for split in ("train", "valid")}
    metrics = dtransx.run(tiny_config(**sections, groups=2, training=training)).metrics
    assert f"dashboard: {page_of(client)}\n" in capsys.readouterr().err
    assert badge(pages["reading the data"]) == ("&lt;b&gt;", "reading the data")
    assert "<b>2 of 4</b>" in pages["training"]
    assert "Time left" in pages["training"]
    assert "Time left" not in pages["evaluating"]
    last = fetch(page_of(client))
    assert badge(last)[1] == "finished"
    assert f"<b>{metrics['valid']['filtered']['mrr']:.3f}</b>" in last
    assert last.count("<polyline") == 4  # loss, validation, and each group's speed

    with pytest.raises(RunError):
        dtransx.run(tiny_config(**sections, optimizer={"lr": 1e30}), overwrite=True)
    assert badge(fetch(page_of(client)))[1] == "failed"


def test_the_page_follows_the_trials_and_the_evidence(train, client, tmp_path, monkeypatch):
    post, pages = Monitor._post, []

    def look(*arguments, **outcome):
        post(*arguments, **outcome)
        pages.append(fetch(page_of(client)))

    def during(stage):
        return [page for page in pages if f'data-stage="{stage}"' in page]

    monkeypatch.setattr(Monitor, "_post", look)
    model = train(**WITH_EVIDENCE | {"regularizer": None}, output=tmp_path / "run")
    weight = RunFolder.at(tmp_path / "run").manifest().settings["regularizer"]["weight"]
    tried = [
        re.findall(r'"text">([\d.]+)<td>([^<]*)', page) for page in during("choosing settings")
    ]
    assert [mrr for _, mrr in tried[1]] == ["–"] * 4
    assert [mrr == "–" for _, mrr in tried[2]] == [False, True, True, True]
    assert all(0 < float(mrr) < 1 for _, mrr in tried[-1])
    assert f"chose regularizer.weight {weight}" in during("choosing settings")[-1]
    _, counting, fitting = during("gathering evidence")
    assert "counting rules" in counting and "fitting" not in counting
    assert "fitting their blend on 100 validation triples" in fitting
    assert f"<b>{model.metrics['answers']['test']['filtered']['mrr']:.3f}</b> with" in pages[-1]


def test_a_scheduler_of_its_own_keeps_a_few_runs_and_notices_a_lost_one(tmp_path, capsys):
    file = tmp_path / "scheduler.json"
    options = "--host 127.0.0.1 --port 0 --dashboard-address 127.0.0.1:0 --dashboard-prefix dask"
    arguments = [sys.executable, "-m", "dask", "scheduler", *options.split()]
    with subprocess.Popen([*arguments, "--scheduler-file", file]) as scheduler:
        try:
            while not (file.exists() and file.read_text().endswith("}")):
                assert scheduler.poll() is None
                time.sleep(0.05)
            address = json.loads(file.read_text())["address"]
            with Client(address, set_as_default=False) as client:
                link = page_of(client).replace("/dtransx", "/dask/dtransx")
                for number in range(8):
                    run = RunFolder.at(tmp_path / f"run {number}")
                    with Monitor() as monitor, monitor.dashboard(client, run):
                        monitor.stage("reading")
                assert f"dashboard: {link}\n" in capsys.readouterr().err
                assert len(client.get_metadata(["dtransx"])) == 6
                assert 'href="dtransx"' in fetch(link.replace("dtransx", "workers"))
                run = RunFolder.at(tmp_path / "lost")
                with Monitor() as monitor, monitor.dashboard(client, run):
                    monitor.stage("reading")
                    assert badge(fetch(link)) == ("lost", "reading")
                    other = re.search(r'href="(\?run=\w+)"', fetch(link))[1]
                    assert badge(fetch(link + other)) == ("run 7", "finished")
                    client.close()
                    while badge(fetch(link)) != ("lost", "lost"):
                        time.sleep(0.05)
        finally:
            scheduler.kill()


def test_a_local_cluster_builds_dasks_own_pages_when_they_are_first_asked_for(tmp_path):
    settings = Request.of(tiny_config(), ()).settings
    with (
        connect(settings, local_workers(settings)) as client,
        Monitor() as monitor,
        monitor.dashboard(client, RunFolder.at(tmp_path / "run")),
    ):
        monitor.stage("reading")
        assert not client.cluster.scheduler.http_application.applications
        link = client.dashboard_link
        plots = json.loads(fetch(link.replace("status", "individual-plots.json")))
        assert "Individual Task Stream" in plots
        assert 'href="dtransx"' in fetch(link)
        assert badge(fetch(page_of(client)))[0] == "run"
        (worker,) = client.scheduler_info()["workers"].values()
        assert "Bokeh" in fetch(f"http://127.0.0.1:{worker['services']['dashboard']}/status")


@pytest.mark.parametrize(
    ("broken", "warning"),
    [
        ("http_application", "the dashboard has no dtransx page"),
        ("task_metadata", "the dashboard page missed an update"),
    ],
)
def test_a_run_goes_on_without_its_page(train, client, monkeypatch, capsys, broken, warning):
    class Full(dict):
        def __setitem__(self, *_):
            raise MemoryError

    monkeypatch.setattr(client.cluster.scheduler, broken, Full())
    assert train().metrics["training"]["epochs"] == 3
    assert capsys.readouterr().err.count(f"warning: {warning}, and the run goes on") == 1
