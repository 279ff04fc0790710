"""Drives Chromium, and runs axe in it."""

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


@contextmanager
def page_of(client, server):
    """Open a page that is signed in as the user of that test client."""
    cookie = {"name": "queuedeck", "value": client.cookies["queuedeck"].value, "url": server.url}
    with chromium() as browser:
        page = browser.new_page()
        page.context.add_cookies([cookie])
        yield page


def auditor(page):
    """Return a function that runs axe on whatever this page loads from now on.

    For many pages it is cheaper than `Axe.run`, which sends the script and all passes each time.
    """
    page.add_init_script(AXE_SCRIPT)
    run = "axe.run({resultTypes: ['violations']}).then(({violations}) => ({violations}))"
    return lambda: AxeResults(page.evaluate(run))


# Text that leaves its card, its cell or the screen, and boxes that must be scrolled sideways.
_OVERFLOW = """() => {
  const found = new Set();
  const say = (what, element) => found.add(`${what}: ${element.textContent.trim().slice(0, 60)}`);
  if (document.documentElement.scrollWidth > innerWidth) found.add("wider than the screen");
  for (const box of document.querySelectorAll(".scroll")) {
    if (box.scrollWidth > box.clientWidth + 1) say("scrolls sideways", box);
  }
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (texts.nextNode()) {
    const parent = texts.currentNode.parentElement;
    const isMeant = parent.closest(".unseen, .skip, .brand, .whose, summary, svg, pre, option");
    const box = parent.closest("td, th, .button, .chip, .tile, .card, body");
    if (isMeant || !parent.checkVisibility()) continue;
    range.selectNode(texts.currentNode);
    const right = range.getBoundingClientRect().right;
    if (right > box.getBoundingClientRect().right + 1) say("leaves its box", parent);
  }
  return [...found];
}"""


def overflow(page):
    return page.evaluate(_OVERFLOW)


def faults_of(page, audit, is_phone):
    """Check overflow at three widths. Axe is slow, so it sees one: a dark phone, or light wide."""
    faults = []
    page.emulate_media(color_scheme="dark" if is_phone else "light")
    for width in sorted((375, 1000, 1280), reverse=bool(is_phone)):
        page.set_viewport_size({"width": width, "height": 700})
        faults += [f"{page.url} at {width} px {fault}" for fault in overflow(page)]
    if (found := audit()).violations_count:
        faults.append(f"{page.url}: {found.generate_report()}")
    return faults
