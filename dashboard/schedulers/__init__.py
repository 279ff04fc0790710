"""Whatever differs between schedulers, behind one protocol. No code above asks which it has."""

from dashboard.schedulers.kueue import Kueue
from dashboard.schedulers.protocol import Scheduler
from dashboard.schedulers.volcano import Volcano

_ALL: list[Scheduler] = [Kueue(), Volcano()]
SCHEDULERS = {scheduler.name: scheduler for scheduler in _ALL}
TITLES = " or ".join(scheduler.title for scheduler in _ALL)
