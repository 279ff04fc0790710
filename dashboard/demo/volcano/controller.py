"""Joins the simulation to the store, as Volcano's controllers are joined to an API server."""

from datetime import datetime, timedelta

from dashboard.demo.store import Store
from dashboard.demo.volcano import manifests
from dashboard.demo.volcano.job_manifests import pod_group, vcjob
from dashboard.demo.volcano.jobs import Owner
from dashboard.demo.volcano.organisation import QUEUES
from dashboard.demo.volcano.simulation import Simulation

_LONGEST_STEP = timedelta(minutes=30)


class VolcanoController:
    def __init__(self, start: datetime, today: datetime) -> None:
        self.store = Store(start)
        self._simulation = Simulation(start, today)
        for fixed in manifests.fixed_objects():
            self.store.put(fixed)

    def run_until(self, time: datetime) -> None:
        simulation = self._simulation
        with self.store.lock:
            self._carry_out_commands()
            while simulation.now < time:
                simulation.advance(min(time, simulation.now + _LONGEST_STEP))
            self._publish_jobs()
            self._publish_queues()

    def _carry_out_commands(self) -> None:
        """One that makes no sense is deleted too, without a word."""
        queues = self._simulation.queues
        for command in self.store.all("Command")[0]:
            self.store.delete(command)
            match command.get("action"), command.get("target"):
                case "CloseQueue", {"kind": "Queue", "name": str(name)} if name in QUEUES:
                    queues.close(name)
                case "OpenQueue", {"kind": "Queue", "name": str(name)} if name in QUEUES:
                    queues.open(name)

    def _publish_jobs(self) -> None:
        store, existing = self.store, set(self._simulation.jobs)
        for job in sorted(self._simulation.changed, key=lambda each: each.created_at):
            if job.owner is Owner.VCJOB:
                (store.put if job in existing else store.delete)(vcjob(job))
            (store.put if job in existing and job.has_pod_group else store.delete)(pod_group(job))
        self._simulation.changed.clear()

    def _publish_queues(self) -> None:
        simulation, queues = self._simulation, self._simulation.queues
        occupied = {job.queue for job in simulation.jobs if job.has_pod_group}
        for name, allocated in simulation.ledger.allocated.items():
            state = queues.state(name, occupied)
            self.store.put(
                manifests.queue(name, state, allocated, queues.closed_by_parent.get(name))
            )
