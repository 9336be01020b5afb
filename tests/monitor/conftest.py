import os
import shutil

import pytest

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def open_browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*_FLAGS, *["--no-sandbox"] * is_root):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@pytest.fixture(scope="session")
def _chromium():
    for program in ("chromium", "chromedriver"):
        if not shutil.which(program):
            pytest.skip(f"needs {program} on PATH (Debian: chromium and chromium-driver)")
    pytest.importorskip("selenium")
    with open_browser() as opened:
        yield opened


@pytest.fixture
def browser(_chromium):
    _chromium.get_log("browser")
    yield _chromium
    first, *others = _chromium.window_handles
    for tab in others:
        _chromium.switch_to.window(tab)
        _chromium.close()
    _chromium.switch_to.window(first)
    _chromium.get("about:blank")
