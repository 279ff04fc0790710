"""Joins the simulation to the store, as Kueue's controller is joined to an API server."""

from datetime import datetime, timedelta

from dashboard.demo.kueue import job_manifests, manifests, statuses
from dashboard.demo.kueue.organisation import PRIORITIES, TEAMS
from dashboard.demo.kueue.settings import read_settings
from dashboard.demo.kueue.simulation import Simulation, key_of
from dashboard.demo.store import Store, shelf
from dashboard.demo.webhooks.kueue import PRIORITY_CLASS

_LONGEST_STEP = timedelta(minutes=30)


class KueueController:
    def __init__(self, start: datetime, today: datetime) -> None:
        self.store = Store(start)
        self._start = start
        self._simulation = Simulation(start, today)
        self._yet_to_break = [team for team in TEAMS if team.missing_flavor]
        for fixed in manifests.fixed_objects(start):
            self.store.put(fixed)

    def run_until(self, time: datetime) -> None:
        simulation = self._simulation
        with self.store.lock:
            simulation.configure(read_settings(self.store))
            self._take_up_edits_of_jobs()
            while simulation.now < time:
                simulation.advance(min(time, simulation.now + _LONGEST_STEP))
            self._add_missing_flavors()
            self._publish_workloads()
            self._publish_queues()

    def _take_up_edits_of_jobs(self) -> None:
        """A job is stored only from its edit until its Workload has followed."""
        simulation, store = self._simulation, self.store
        edited = {
            each["metadata"]["uid"]: each
            for kind, api in job_manifests.JOB_APIS.items()
            for each in store.all(shelf(api.partition("/")[0], kind))[0]
        }
        workloads = {each["metadata"]["uid"]: each for each in store.all("Workload")[0]}
        for job in simulation.jobs:
            simulation.set_active(job, workloads[job.uid].get("spec", {}).get("active", True))
            if owner := edited.get(job.owner_uid):
                store.delete(owner)
                if (name := owner["metadata"].get("labels", {}).get(PRIORITY_CLASS)) in PRIORITIES:
                    simulation.set_priority(job, name)

    def _add_missing_flavors(self) -> None:
        for team in list(filter(self._simulation.is_broken, self._yet_to_break)):
            self._yet_to_break.remove(team)
            self.store.put(manifests.cluster_queue(team, is_broken=True))
            self._simulation.configure(read_settings(self.store))

    def _publish_workloads(self) -> None:
        existing = set(self._simulation.jobs)
        for job in sorted(self._simulation.changed, key=lambda each: each.created_at):
            (self.store.put if job in existing else self.store.delete)(job_manifests.workload(job))
        self._simulation.changed.clear()

    def _publish_queues(self) -> None:
        simulation, settings = self._simulation, self._simulation.settings
        for team in TEAMS:
            jobs = [job for job in simulation.jobs if job.team is team]
            quotas = settings.quotas[key_of(team)]
            is_stopped = settings.stop_policies["", team.name] != "None"
            missing_flavor = team.missing_flavor if simulation.is_broken(team) else ""
            activity = statuses.cluster_queue_activity(is_stopped, missing_flavor)
            status = statuses.queue_status(quotas, jobs, activity, self._start)
            self.store.put_status("ClusterQueue", "", team.name, status)
            for name in team.local_queues:
                own = [job for job in jobs if job.local_queue == name]
                own_activity = statuses.local_queue_activity(
                    settings.stop_policies[team.name, name] != "None", activity
                )
                status = statuses.queue_status(quotas, own, own_activity, self._start)
                self.store.put_status("LocalQueue", team.name, name, status)
