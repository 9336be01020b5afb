"""Both pages in Chromium. A command has a cluster of its own, which ends when it does."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import combinations

import pandas as pd
import psutil

from dtransx.monitor.progress import Monitor
from dtransx.store.run import RunFolder
from tests.monitor.test_dashboard import page_of
from tests.support import ARCHIPELAGO, COMMAND, read_triples, write_config, write_triples

SCRIPT = "<script>alert(1)</script>"


def text(browser):
    return browser.execute_script("return document.body.innerText")


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def state(browser):
    return browser.title.split(" · ")[0]


@contextmanager
def watched(browser, folder, **sections):
    """A command, with its page open. Its workers are held back until then."""
    arguments = [*COMMAND, "run", write_config(folder, **sections)]
    options = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(arguments, start_new_session=True, **options) as job:
        try:
            link = next(line.split()[-1] for line in job.stderr if "dashboard: " in line)
            workers = psutil.Process(job.pid).children()
            for worker in workers:
                worker.suspend()
            browser.get(link)
            until(lambda: browser.execute_script("return shown !== undefined"))
            for worker in workers:
                worker.resume()
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def end_in_the_background(browser, job, lifecycle="active"):
    """The tab is hidden until the process has gone. A browser may also freeze such a tab."""
    tab = browser.current_window_handle
    browser.execute_cdp_cmd("Page.setWebLifecycleState", {"state": lifecycle})
    browser.switch_to.new_window("tab")
    job.communicate()
    browser.switch_to.window(tab)
    browser.execute_cdp_cmd("Page.setWebLifecycleState", {"state": "active"})
    until(lambda: browser.execute_script("return isGone") and state(browser) != "lost", 20)
    assert "Time left" not in text(browser)


def test_the_live_page_ends_with_the_result_and_the_report(browser, tmp_path):
    with watched(browser, tmp_path) as job:
        end_in_the_background(browser, job, "frozen")
    mrr = RunFolder.at(tmp_path / "run").folder.read_json("metrics.json")["test"]["filtered"]["mrr"]
    assert (job.returncode, state(browser)) == (0, "finished")
    assert f"Test MRR: {mrr:.3f}" in text(browser)
    assert f"Report: {tmp_path / 'run' / 'report.html'}" in text(browser)


def test_the_live_page_ends_with_the_reason_for_a_failure(browser, tmp_path):
    with watched(browser, tmp_path, optimizer={"name": "sgd", "lr": 1e30}) as job:
        end_in_the_background(browser, job)
    assert (job.returncode, state(browser)) == (1, "failed")
    assert "training diverged by epoch" in text(browser)
    assert f"Folder: {tmp_path / 'run'}" in text(browser)


def test_the_live_page_notices_a_suspended_job_and_a_ctrl_c(browser, tmp_path):
    with watched(browser, tmp_path, training={"epochs": 1_000_000}) as job:
        until(lambda: "Time left" in text(browser))
        os.killpg(job.pid, signal.SIGSTOP)
        until(lambda: state(browser) == "no answer")
        assert re.search(r"Nothing heard since \d.*s ago", text(browser))
        assert "Time left" not in text(browser)
        os.killpg(job.pid, signal.SIGCONT)
        until(lambda: state(browser) == "training" and "Nothing heard" not in text(browser))
        os.killpg(job.pid, signal.SIGINT)
        end_in_the_background(browser, job)
    assert state(browser) == "stopped"
    assert "resumes from the last checkpoint" in text(browser)
    assert f"Folder: {tmp_path / 'run'}" in text(browser)


def test_a_silent_client_is_noticed_on_a_scheduler_that_answers(
    client, browser, tmp_path, monkeypatch
):
    monkeypatch.setattr("dtransx.cluster.internals.client_silence", lambda *_: 600)
    with Monitor() as monitor, monitor.dashboard(client, RunFolder.at(tmp_path)):
        monitor.stage("reading")
        browser.get(page_of(client))
        until(lambda: "(10 min ago)" in text(browser))
        assert state(browser) == "no answer"


def test_the_live_page_does_without_a_socket(client, browser, tmp_path, monkeypatch):
    monkeypatch.setattr("dtransx.monitor.dashboard._Updates.check_origin", lambda *_: False)
    with Monitor() as monitor, monitor.dashboard(client, RunFolder.at(tmp_path)):
        browser.get(page_of(client))
        monitor.stage("reading")
        until(lambda: state(browser) == "reading")
        assert "The run was lost" not in text(browser)  # the page also lists other tests' runs


def test_labels_are_text_on_both_pages(train, client, browser, tmp_path):
    with Monitor() as monitor, monitor.dashboard(client, RunFolder.at(tmp_path)):
        browser.get(page_of(client))  # which is there only once a run has added it
    output = tmp_path / "<img src=x onerror=alert(1)>"
    texts = {"train": f"{SCRIPT} =1+1 [red]x, [red]x =1+1 b", "test": f"{SCRIPT} =1+1 b"}
    data = {split: write_triples(tmp_path / f"{split}.tsv", text) for split, text in texts.items()}
    train(data=data, output=output, groups=2)
    until(lambda: str(output) in text(browser))
    browser.get((output / "report.html").as_uri())
    assert f"{SCRIPT} → =1+1 → ?" in " ".join(text(browser).split())
    dots = "return [...document.querySelectorAll('circle title')].map(dot => dot.textContent)"
    assert sorted(browser.execute_script(dots)) == [SCRIPT, "[red]x", "b"]
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_the_report_sorts_and_is_legible_at_any_width_and_in_the_dark(train, browser, tmp_path):
    def relabelled(head, relation, tail):
        ends = (f"http://example.org/resource/北京\u3000{each}" for each in (head, tail))
        return next(ends), f"http://example.org/ontology/{relation}", next(ends)

    data = {
        split: pd.DataFrame(
            [relabelled(*each) for each in read_triples(path)], columns=["head", "relation", "tail"]
        )
        for split, path in ARCHIPELAGO.items()
    }
    train(data=data, output=tmp_path / "run")
    assert "u3000" not in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    browser.get((tmp_path / "run" / "report.html").as_uri())

    def gains():
        cells = browser.find_elements("css selector", "#by-relation .gain")
        return [float(cell.text) for cell in cells if cell.is_displayed()]

    every = gains()
    for wanted in (sorted(every), sorted(every, reverse=True)):
        browser.find_element("xpath", "//*[@id='by-relation']//button[contains(., 'Gain')]").click()
        assert gains() == wanted != every
    browser.find_element("id", "only-below").click()
    assert gains() == [gain for gain in wanted if gain < 0]

    shown = """return [...document.querySelectorAll('.map text[visibility=visible]')].map(
        each => ({text: each.textContent, ...each.getBoundingClientRect().toJSON()}))"""
    for width, theme, colour in ((1280, "light", "245, 246, 248"), (390, "dark", "18, 22, 28")):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": theme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.refresh()
        body = browser.find_element("tag name", "body")
        assert colour in body.value_of_css_property("background-color")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        captions = browser.execute_script(shown)
        assert len({each["text"] for each in captions}) == len(captions) > 5
        assert all(
            each["height"] >= 12 and 0 < each["left"] < each["right"] < width for each in captions
        )
        for a, b in combinations(captions, 2):
            is_beside = a["right"] < b["left"] or b["right"] < a["left"]
            assert is_beside or a["bottom"] < b["top"] or b["bottom"] < a["top"]
