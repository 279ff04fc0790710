"""From `serve --demo` in a new home to its first page."""

import re
import time
from contextlib import closing

from benchmarks.scale import report
from benchmarks.scale.browser import Browser
from benchmarks.scale.installation import Installer


def measure(installer: Installer) -> None:
    with installer.new("SQLite") as installation:  # The demo makes a database of its own.
        began = time.perf_counter()
        with installation.serving("--demo") as site:
            link = re.findall(r"/sign-in/\S+", (installation.home / "serve.log").read_text())[0]
            with closing(Browser(site.port, link)) as browser:
                browser.get("/")
            took = report.seconds(time.perf_counter() - began)
    report.heading("The demo")
    report.say(f"From `serve --demo` in a new home to its first page: {took}.")
