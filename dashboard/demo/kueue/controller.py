"""Joins the simulation to the store, as Kueue's controller is joined to an API server."""

from datetime import datetime, timedelta

from dashboard.demo.kueue import manifests
from dashboard.demo.kueue.organisation import TEAMS
from dashboard.demo.kueue.simulation import Simulation
from dashboard.demo.store import Store

_LONGEST_STEP = timedelta(minutes=30)


class KueueController:
    def __init__(self, start: datetime, today: datetime) -> None:
        self.store = Store(start)
        self._start = start
        self._simulation = Simulation(start, today)
        for fixed in manifests.fixed_objects(start):
            self.store.put(fixed)

    def run_until(self, time: datetime) -> None:
        simulation = self._simulation
        with self.store.lock:
            simulation.stop_policies = {
                (queue["metadata"].get("namespace", ""), queue["metadata"]["name"]): queue["spec"][
                    "stopPolicy"
                ]
                for kind in ("ClusterQueue", "LocalQueue")
                for queue in self.store.all(kind)[0]
            }
            while simulation.now < time:
                simulation.advance(min(time, simulation.now + _LONGEST_STEP))
            self._publish_workloads()
            self._publish_queues()

    def _publish_workloads(self) -> None:
        existing = set(self._simulation.jobs)
        for job in sorted(self._simulation.changed, key=lambda each: each.created_at):
            (self.store.put if job in existing else self.store.delete)(manifests.workload(job))
        self._simulation.changed.clear()

    def _publish_queues(self) -> None:
        policies = self._simulation.stop_policies
        for team in TEAMS:
            jobs = [job for job in self._simulation.jobs if job.team is team]
            policy, is_broken = (
                policies.get(("", team.name), "None"),
                self._simulation.is_broken(team),
            )
            self.store.put(manifests.cluster_queue(team, jobs, policy, is_broken, self._start))
            for name in team.local_queues:
                own = [job for job in jobs if job.local_queue == name]
                own_policy, leads_on = (
                    policies.get((team.name, name), "None"),
                    policy == "None" and not is_broken,
                )
                self.store.put(
                    manifests.local_queue(team, name, own, own_policy, leads_on, self._start)
                )
