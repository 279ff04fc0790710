"""Whatever differs between schedulers, behind one protocol. No code above asks which it has."""

from dashboard.schedulers.kueue import Kueue
from dashboard.schedulers.protocol import Scheduler

SCHEDULERS: dict[str, Scheduler] = {scheduler.name: scheduler for scheduler in [Kueue()]}
