"""Lists the demo's clusters. The settings name the same contexts."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, Protocol

from dashboard.demo.kueue.controller import KueueController
from dashboard.demo.store import Store
from dashboard.demo.volcano.controller import VolcanoController


class Controller(Protocol):
    store: Store

    def run_until(self, time: datetime) -> None:
        """Read what was written to the store, simulate up to `time`, and store the result."""


class DemoCluster(NamedTuple):
    name: str
    context: str
    scheduler: str
    controller: Callable[[datetime, datetime], Controller]  # It takes the start time, and today.


CLUSTERS = (
    DemoCluster("demo", "queuedeck-simulated", "kueue", KueueController),
    DemoCluster("demo-volcano", "queuedeck-simulated-volcano", "volcano", VolcanoController),
)
