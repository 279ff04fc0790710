"""Joins the model of Kueue to the store, as Kueue's controller is joined to an API server.

The model decides who is admitted and evicted. This module only passes on edits and results."""

from datetime import datetime, timedelta
from typing import Any

from msgspec import json

from dashboard.demo import hardware
from dashboard.demo.kueue import manifests
from dashboard.demo.kueue.jobs import Flaw, Job, JobOwners
from dashboard.demo.kueue.nodes import POOLS, UNQUEUED_PODS
from dashboard.demo.kueue.organisation import PRIORITIES, TEAMS
from dashboard.demo.kueue.pods import PodBinder
from dashboard.demo.pods import PodPublisher
from dashboard.demo.relay import runtime as relay_runtime
from dashboard.demo.store import Json, Store, kind_key
from dashboard.demo.webhooks.kueue import PRIORITY_CLASS
from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.pending_queues import sort_key
from dashboard.domain.queues import Level, QueueKey, QueueRecord, held_by_flavor_resource
from dashboard.domain.workloads import HOLDING_STATES, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.simulation import Simulation, Transition

_KUEUE = SCHEDULERS["kueue"]
_KINDS = {source.kind.name: source.kind for source in _KUEUE.sources}
_STEP = timedelta(minutes=30)  # New jobs reach Kueue at least this often.
_BROKEN_FOR = timedelta(hours=7)  # That long before today, a queue came to list a missing flavor.


class KueueController:
    def __init__(self, start: datetime, today: datetime) -> None:
        # Kubernetes keeps times in whole seconds, and the model must see what a poll will.
        self._start, self._today = start.replace(microsecond=0), today.replace(microsecond=0)
        self.store = Store(start)
        for fixed in manifests.fixed_objects(start):
            self.store.put(fixed)
        nodes = hardware.install(self.store, POOLS, UNQUEUED_PODS, self._start)
        self._binder, self._pods = PodBinder(nodes), PodPublisher(self.store)
        self._owners = JobOwners(self._today)
        self._jobs: dict[str, Job] = {}  # By uid.
        self._changed: dict[str, Job] = {}  # These must be published, or deleted from the store.
        self._groups: dict[object, WorkloadGroup] = {}  # Equal jobs are parsed only once.
        self._yet_to_break = [team for team in TEAMS if team.missing_flavor]
        self._specs: dict[str, Json] = {}  # What each queue last had, by its uid.
        self._queues: dict[QueueKey, QueueRecord] = {}
        self._read_edited_queues()
        support_kinds = "Namespace", "AdmissionCheck", "Topology"
        support = {kind: self._records(kind) for kind in support_kinds}
        flavors = self._records("ResourceFlavor")
        cluster_state = ClusterState(dict(self._queues), (), flavors, support, nodes=nodes)
        self._simulation = Simulation(_KUEUE.simulated_scheduler(cluster_state, ()), self._start)

    def run_until(self, time: datetime) -> None:
        time, simulation = time.replace(microsecond=0), self._simulation
        with self.store.lock:
            self._take_up_edits()
            for transition in simulation.run_until(simulation.now):  # These follow from the edits.
                self._record(transition)
            while simulation.now < time:
                self._advance(min(time, simulation.now + _STEP))
            self._publish()

    def _records(self, kind: str) -> dict[str, Any]:
        return {stored["metadata"]["name"]: _parse(stored) for stored in self.store.all(kind)[0]}

    def _read_edited_queues(self) -> dict[QueueKey, QueueRecord]:
        """Parse the queues whose spec or labels have changed. Their status is our own output."""
        edited = {}
        for kind in ("Cohort", "ClusterQueue", "LocalQueue"):
            for stored in self.store.all(kind)[0]:
                metadata = stored["metadata"]
                spec = {"spec": stored.get("spec"), "labels": metadata.get("labels")}
                if self._specs.get(metadata["uid"]) != spec:
                    self._specs[metadata["uid"]] = spec
                    queue = _parse(stored | {"status": {}})
                    edited[queue.key] = queue
        for parent in [queue.parent_key for queue in edited.values()]:
            is_missing = parent and parent not in edited and parent not in self._queues
            if is_missing and _KUEUE.implied_queue and (implied := _KUEUE.implied_queue(parent)):
                edited[parent] = implied
        self._queues |= edited
        return edited

    def _take_up_edits(self) -> None:
        """Tell the model of edits to queues and jobs, and drop edited jobs from the store."""
        store, priorities, active = self.store, {}, {}
        edited_jobs = {
            stored["metadata"]["uid"]: stored
            for kind, api in manifests.JOB_APIS.items()
            for stored in store.all(kind_key(api.partition("/")[0], kind))[0]
        }
        for workload in store.all("Workload")[0]:
            if not (job := self._jobs.get(uid := workload["metadata"]["uid"])):
                continue
            if (is_active := workload.get("spec", {}).get("active", True)) != job.is_active:
                job.is_active = active[uid] = is_active
            if owner := edited_jobs.get(job.owner_uid):
                store.delete(owner)
                if (name := owner["metadata"].get("labels", {}).get(PRIORITY_CLASS)) in PRIORITIES:
                    job.priority_class, priorities[uid] = name, PRIORITIES[name]
                    self._changed[uid] = job
        if (queues := self._read_edited_queues()) or priorities or active:
            self._simulation.scheduler.apply(ProposedChange(queues, priorities, active))

    def _advance(self, end: datetime) -> None:
        """Simulate up to `end`: submit new jobs, record transitions, and delete old jobs."""
        simulation = self._simulation
        if self._yet_to_break and simulation.now >= self._today - _BROKEN_FOR:
            self.store.put(manifests.cluster_queue(self._yet_to_break.pop(), is_broken=True))
            simulation.scheduler.apply(ProposedChange(self._read_edited_queues()))
        for job in self._owners.new_jobs(simulation.now, end, self._jobs.values()):
            queue = self._queues.get(QueueKey(Level.LOCAL_QUEUE, job.local_queue, job.team.name))
            if not (queue and queue.is_closed):  # Otherwise an admission policy refuses it.
                self._submit(job, end)
        for transition in simulation.run_until(end):
            self._record(transition)
        for job in [job for job in self._jobs.values() if job.is_deleted_by(end)]:
            self._changed[job.uid] = self._jobs.pop(job.uid)
            simulation.delete(job.uid)

    def _submit(self, job: Job, at: datetime) -> None:
        """Hand a new job to the simulated scheduler, as a pending workload."""
        self._jobs[job.uid] = self._changed[job.uid] = job
        route = job.team.name, job.local_queue, job.team.name
        shape = job.units, job.pods, job.accelerator, job.rack, job.needs_one_rack
        group_key = route, shape, job.flaw, job.is_active
        if group_key not in self._groups:
            record = _parse(manifests.workload(job))
            status = record.scheduling_status
            group = WorkloadGroup(*route, record.state, record.resources, 1, status)
            self._groups[group_key] = group
        group, key = self._groups[group_key], sort_key(job.priority, job.created_at, job.uid)
        check_time = job.check_takes if job.team.is_checked else timedelta()
        info = WorkloadInfo(job.uid, group, key, job.priority, at, at, at + check_time, False)
        job.runtime = timedelta(seconds=round(job.runtime.total_seconds()))
        if at < self._today - timedelta(days=1):
            # Older jobs all end on a step, so that a week needs few scheduling cycles.
            job.runtime = _STEP * max(1, round(job.runtime / _STEP)) - check_time
        self._simulation.submit(info, None)

    def _record(self, transition: Transition) -> None:
        """Copy a simulated change of state to the job, from which its Workload is written."""
        job = self._changed[transition.uid] = self._jobs[transition.uid]
        at, state = transition.at, transition.state
        # Times are whole seconds, so a run that is preempted as it begins is left out.
        reason = (
            "" if transition.preemptor and job.reserved_at == at else transition.eviction_reason
        )
        if reason:
            # The next run overwrites the conditions of this one, so a watch must see them first.
            self.store.put(manifests.workload(job))
            self._pods.delete(job.uid, at)
            job.past_execution_time += at - (job.admitted_at or at)
        for gainer in self._binder.release(job, at):
            self._start_if_placed(gainer, at)
        if state == WorkloadState.FINISHED:
            job.finished_at = at
            return
        job.held, job.bindings = held_by_flavor_resource(transition.held), []
        job.assigned_nodes = dict(transition.domains).get("main", {})
        job.reserved_at = (job.reserved_at or at) if state in HOLDING_STATES else None
        job.admitted_at = at if state == WorkloadState.ADMITTED else None
        if state == WorkloadState.PENDING and not transition.preemptor:
            job.put_back_at = at
        if reason:
            job.evicted, job.preemptor = (at, reason), self._jobs.get(transition.preemptor)
            job.evictions[reason] += 1
            self.store.put(manifests.workload(job))
        if job.admitted_at:
            self._binder.admit(job, at)
            self._start_if_placed(job, at)

    def _start_if_placed(self, job: Job, at: datetime) -> None:
        """Note that some of a job's pods have got a node. Once all have one, its runtime counts."""
        self._changed[job.uid] = job
        if not job.placed_at:
            return
        if job.is_relay:
            relays = (other for other in self._jobs.values() if other.is_relay and other is not job)
            job.runtime = relay_runtime(at, filter(None, (other.ends_at for other in relays)))
        self._simulation.end_at(job.uid, at + job.runtime)

    def _publish(self) -> None:
        """Write every queue's status, and the changed Workloads with their pods, to the store."""
        for team in TEAMS:
            jobs = [
                job
                for job in self._jobs.values()
                if job.team is team and job.local_queue in team.local_queues and not job.finished_at
            ]
            queue = self._queues[QueueKey(Level.CLUSTER_QUEUE, team.name)]
            activity = manifests.cluster_queue_activity(queue)
            status = manifests.queue_status(queue, jobs, activity, self._start)
            self.store.put_status("ClusterQueue", "", team.name, status)
            for name in team.local_queues:
                local_queue = self._queues[QueueKey(Level.LOCAL_QUEUE, name, team.name)]
                local_jobs = [job for job in jobs if job.local_queue == name]
                local_activity = manifests.local_queue_activity(local_queue, activity)
                status = manifests.queue_status(queue, local_jobs, local_activity, self._start)
                self.store.put_status("LocalQueue", team.name, name, status)
                for job in local_jobs:
                    message = _pending_message(job, local_queue, activity.is_active)
                    if not job.reserved_at and job.is_active and message != job.message:
                        job.message, self._changed[job.uid] = message, job
        for job in sorted(self._changed.values(), key=lambda job: job.created_at):
            # A watch sees even a job that has come and gone since the last call.
            workload = manifests.workload(job)
            self.store.put(workload)
            if job.uid in self._jobs or self._pods.has_pods(job.uid):
                self._pods.publish(job.uid, list(self._binder.manifests_of(job)))
            if job.uid not in self._jobs:
                self.store.delete(workload)
                self._pods.delete(job.uid, self._simulation.now)
        self._changed.clear()


def _parse(stored: Json) -> Any:
    return _KUEUE.parse(_KINDS[stored["kind"]], json.encode(stored))


def _pending_message(job: Job, local_queue: QueueRecord, is_cluster_queue_active: bool) -> str:
    """Return roughly what Kueue writes on a pending Workload. It leaves many without a message."""
    if local_queue.is_stopped:
        return f"LocalQueue {local_queue.name} is inactive"
    if not is_cluster_queue_active:
        return f"ClusterQueue {local_queue.parent} is inactive"
    if job.team.is_strict or job.team.has_topology or job.flaw is Flaw.WRONG_POOL:
        return ""
    return "couldn't assign flavors to pod set main: insufficient unused quota"
