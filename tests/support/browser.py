"""Chromium, and axe in it."""

import shutil
from contextlib import contextmanager

from axe_playwright_python.base import AXE_SCRIPT, AxeResults
from playwright.sync_api import sync_playwright

from tests.support.processes import program

_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    # The shell has the same engine, and spends no seconds on a window that nobody sees.
    path = shutil.which("chromium-headless-shell") or program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)


def auditor(page):
    """Gives a function that runs axe on whatever this page loads from now on.

    For many pages it is cheaper than `Axe.run`, which sends the script and all passes each time.
    """
    page.add_init_script(AXE_SCRIPT)
    run = "axe.run({resultTypes: ['violations']}).then(({violations}) => ({violations}))"
    return lambda: AxeResults(page.evaluate(run))
