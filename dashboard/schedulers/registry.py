"""Lists the schedulers by name."""

from dashboard.schedulers.base import Scheduler
from dashboard.schedulers.kueue.scheduler import Kueue
from dashboard.schedulers.volcano.scheduler import Volcano

_ALL: list[Scheduler] = [Kueue(), Volcano()]
SCHEDULERS = {scheduler.name: scheduler for scheduler in _ALL}
