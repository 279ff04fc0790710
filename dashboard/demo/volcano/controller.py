"""Joins the simulation to the store, as Volcano's controllers are joined to an API server."""

from datetime import datetime, timedelta

from dashboard.demo.store import Store
from dashboard.demo.volcano import manifests
from dashboard.demo.volcano.job_manifests import group_name, pod_group, vcjob
from dashboard.demo.volcano.jobs import Owner
from dashboard.demo.volcano.organisation import QUEUES
from dashboard.demo.volcano.quotas import quota_of
from dashboard.demo.volcano.simulation import Simulation

_LONGEST_STEP = timedelta(minutes=30)
_CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"


class VolcanoController:
    def __init__(self, start: datetime, today: datetime) -> None:
        self.store = Store(start)
        self._simulation = Simulation(start, today)
        for fixed in manifests.fixed_objects():
            self.store.put(fixed)

    def run_until(self, time: datetime) -> None:
        simulation = self._simulation
        with self.store.lock:
            self._take_up_queues()
            self._take_up_priorities()
            self._carry_out_commands()
            while simulation.now < time:
                simulation.advance(min(time, simulation.now + _LONGEST_STEP))
            simulation.queues.settle(
                {job.queue for job in simulation.changed},
                {job.queue for job in simulation.jobs if job.has_pod_group},
            )
            self._publish_jobs()
            self._publish_queues()

    def _take_up_queues(self) -> None:
        queues = {each["metadata"]["name"]: each for each in self.store.all("Queue")[0]}
        self._simulation.ledger.set_quotas({name: quota_of(each) for name, each in queues.items()})
        self._simulation.queues.of = {
            name: each.get("status", {}).get("state", "Open") for name, each in queues.items()
        }
        self._simulation.queues.closed_by_parent = {
            name: annotations[_CLOSED_BY_PARENT] == "true"
            for name, queue in queues.items()
            if _CLOSED_BY_PARENT in (annotations := queue["metadata"].get("annotations", {}))
        }

    def _take_up_priorities(self) -> None:
        """A vcjob's PodGroup follows the job, whatever is written to it."""
        for job in self._simulation.jobs:
            kind, name = (
                ("Job", job.name) if job.owner is Owner.VCJOB else ("PodGroup", group_name(job))
            )
            stored = self.store.get(kind, job.namespace, name)
            if stored and "spec" in stored:
                self._simulation.set_priority(job, stored["spec"].get("priorityClassName", ""))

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
        store, queues = self.store, self._simulation.queues
        for name, allocated in self._simulation.ledger.allocated.items():
            store.put_status("Queue", "", name, manifests.queue_status(queues.of[name], allocated))
        for name, is_by_parent in queues.closed_by_parent.items():
            if queue := store.get("Queue", "", name):
                metadata, mark = queue["metadata"], {_CLOSED_BY_PARENT: str(is_by_parent).lower()}
                annotations = metadata.get("annotations", {}) | mark
                store.replace(queue | {"metadata": metadata | {"annotations": annotations}})
