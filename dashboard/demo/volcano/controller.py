"""Plays Volcano's controllers on the store. Who starts is decided by the product's own model."""

from collections import Counter
from datetime import datetime, timedelta
from itertools import count
from random import Random
from typing import Any

from msgspec import json
from msgspec.structs import replace

from dashboard.demo import hardware, relay
from dashboard.demo.pods import PodPublisher
from dashboard.demo.store import Json, Store
from dashboard.demo.volcano import manifests, organisation
from dashboard.demo.volcano.nodes import POOLS, UNQUEUED_PODS
from dashboard.demo.volcano.organisation import PRIORITIES, QUEUES, ROOT, DemoJob, PodGroupOwner
from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.placement import Placement
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.base import StoredPart, Table
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.simulation import Simulation, Transition

_VOLCANO = SCHEDULERS["volcano"]
_KINDS = {source.kind.name: source.kind for source in _VOLCANO.sources}
_CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"
_LONGEST_STEP = timedelta(minutes=30)
_QUICK_JOBS_SINCE = timedelta(minutes=75)  # Earlier history is stored too coarsely to show them.
_FINISHED_VCJOBS_STAY = timedelta(minutes=20)
_PATIENCE = timedelta(hours=20)  # After that, its owner deletes a job that still waits.
_MAX_WAITING = 4  # A team submits no long job while it has this many waiting in the queue.


def _parse(manifest: Json) -> Any:
    return _VOLCANO.parse(_KINDS[manifest["kind"]], json.encode(manifest))


class QueueController:
    """Keeps each queue Open, Closing or Closed, as Volcano's queue controller does.

    A state is stored, not derived: one written to the status stands until something moves it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._told_to_close: set[str] = set()

    def state(self, name: str) -> str:
        return str(self._stored(name).get("status", {}).get("state", "Open"))

    def carry_out_commands(self) -> None:
        """Close or open the queue that each Command names, and delete even invalid Commands."""
        for command in self._store.all("Command")[0]:
            self._store.delete(command)
            match command.get("action"), command.get("target"):
                case "CloseQueue", {"kind": "Queue", "name": str(name)} if name in QUEUES:
                    self.close(name)
                case "OpenQueue", {"kind": "Queue", "name": str(name)} if name in QUEUES:
                    self._open(name)

    def close(self, name: str, by_parent: bool | None = None) -> None:
        self._told_to_close.add(name)
        if name != ROOT and self.state(name) == "Open":
            self._set_state(name, "Closing", by_parent)
            for child in organisation.children(name):
                if self.state(child) == "Open":
                    self.close(child, by_parent=True)

    def _open(self, name: str) -> None:
        is_closed = name != ROOT and self.state(name) != "Open"
        if is_closed and self.state(QUEUES[name].parent) == "Open":
            self._set_state(name, "Open", by_parent=False)
            for child in organisation.children(name):
                annotations = self._stored(child)["metadata"].get("annotations", {})
                if annotations.get(_CLOSED_BY_PARENT) == "true":
                    self._open(child)

    def finish_closing(self, with_changed_jobs: set[str], with_pod_groups: set[str]) -> None:
        """Mark Closing queues Closed once they have no PodGroup. Children's do not count."""
        for name in (with_changed_jobs | self._told_to_close) - with_pod_groups:
            if self.state(name) == "Closing":
                self._set_state(name, "Closed")
        self._told_to_close.clear()

    def _stored(self, name: str) -> Json:
        return self._store.get("Queue", "", name) or {}

    def _set_state(self, name: str, state: str, by_parent: bool | None = None) -> None:
        queue = self._stored(name)
        metadata, status = dict(queue["metadata"]), queue.get("status", {}) | {"state": state}
        if by_parent is not None:
            annotation = {_CLOSED_BY_PARENT: str(by_parent).lower()}
            metadata["annotations"] = metadata.get("annotations", {}) | annotation
        self._store.replace(queue | {"metadata": metadata, "status": status})


class VolcanoController:
    """Submits the teams' jobs to the simulated scheduler, and publishes what becomes of them."""

    def __init__(self, start: datetime, today: datetime) -> None:
        self.store = Store(start)
        for manifest in manifests.fixed_objects():
            self.store.put(manifest)
        self._nodes = hardware.install(self.store, POOLS, UNQUEUED_PODS, start)
        self.store.put(manifests.pod_without_queue(today - timedelta(minutes=12)))
        self._pods = PodPublisher(self.store)
        self._refusals: dict[object, str] = {}  # By a job's selector and the resource it lacks.
        self._today, self._random, self._relay_numbers = today, Random(13), count(1)
        self._showcase_jobs = organisation.showcase_jobs(start, today)
        self._showcase_jobs += organisation.jobs_that_lack_nodes(today)
        self._queues = QueueController(self.store)
        self._known_queues: dict[str, object] = {}  # What the scheduler was last told of each.
        self._jobs: dict[str, DemoJob] = {}  # By uid.
        self._changed_jobs: dict[DemoJob, None] = {}  # Not yet published. Some are deleted.
        records = {
            source.kind: [_parse(manifest) for manifest in self.store.all(source.kind.name)[0]]
            for source in _VOLCANO.sources
            if source.table == Table.SETUP
        }
        options = {option.name: option.default for option in _VOLCANO.options}
        nodes = [node.record for node in self._nodes.all]
        assert _VOLCANO.with_nodes
        self._setup = _VOLCANO.with_nodes(_VOLCANO.set_up(options, records), nodes)
        empty = ClusterState(self._edited_queues(), setup=self._setup, nodes=self._nodes)
        scheduler = _VOLCANO.simulated_scheduler(empty, [])
        self._simulation = Simulation(scheduler, start)

    def run_until(self, time: datetime) -> None:
        with self.store.lock:
            self._queues.carry_out_commands()
            self._apply_edits()
            while (start := self._simulation.now) < time:
                self._step(start, min(time, start + _LONGEST_STEP))
            with_pod_groups = {job.queue for job in self._jobs.values() if job.has_pod_group}
            self._queues.finish_closing({job.queue for job in self._changed_jobs}, with_pod_groups)
            self._publish()

    def _edited_queues(self) -> dict[QueueKey, QueueRecord]:
        """Parse the queues whose spec, annotations or state have changed since the last call."""
        edited = []
        for queue in self.store.all("Queue")[0]:
            name = queue["metadata"]["name"]
            content = queue["spec"], queue["metadata"].get("annotations"), self._queues.state(name)
            if content != self._known_queues.get(name):
                self._known_queues[name] = content
                level = Level.COHORT if organisation.children(name) else Level.CLUSTER_QUEUE
                edited.append(replace(_parse(queue), level=level))
        return {queue.key: queue for queue in edited}

    def _apply_edits(self) -> None:
        """Tell the scheduler what was written to the store. A vcjob's PodGroup follows the job."""
        priorities = {}
        for job in self._jobs.values():
            if job.owner is PodGroupOwner.VCJOB:
                stored = self.store.get("Job", job.namespace, job.name)
            else:
                stored = self.store.get("PodGroup", job.namespace, manifests.group_name(job))
            if stored and "spec" in stored:
                priority_class = stored["spec"].get("priorityClassName", "")
                if priority_class != job.priority_class:
                    job.priority_class, self._changed_jobs[job] = priority_class, None
                    priorities[job.uid] = PRIORITIES.get(priority_class, 0)
        if (queues := self._edited_queues()) or priorities:
            self._simulation.scheduler.apply(ProposedChange(queues, priorities))

    def _step(self, start: datetime, end: datetime) -> None:
        """Simulate from `start` to `end`: close queues, submit new jobs and delete old ones."""
        for name, ago in organisation.CLOSED_AGO.items():
            if start <= self._today - ago < end:
                self._queues.close(name)
                self._simulation.scheduler.apply(ProposedChange(self._edited_queues()))
        has_quick_jobs = end > self._today - _QUICK_JOBS_SINCE
        showcase = [job for job in self._showcase_jobs if start <= job.created_at < end]
        arrivals = showcase + [
            job
            for team in organisation.TEAMS
            for quick in ((False, True) if has_quick_jobs else (False,))
            for job in organisation.submissions(
                team, start, end, self._today, self._random, quick=quick
            )
        ]
        for job in sorted(arrivals, key=lambda job: job.created_at):
            self._schedule_until(job.created_at)
            if job in showcase or self._count_waiting(job) < (1 if job.is_quick else _MAX_WAITING):
                self._submit(job)
        self._schedule_until(end)
        for job in list(self._jobs.values()):
            if job.finished_at and job.owner is PodGroupOwner.VCJOB:
                is_deleted = end - job.finished_at > _FINISHED_VCJOBS_STAY
            else:
                # The history's rare polls could not tell whether a deleted Inqueue job had run.
                stays_inqueue = job.enqueued_at and end <= self._today
                is_waiting = not (job.started_at or job.is_kept or stays_inqueue)
                is_deleted = is_waiting and end - job.created_at > _PATIENCE
            if is_deleted:
                self._simulation.delete(job.uid)
                self._changed_jobs[self._jobs.pop(job.uid)] = None
        for _ in range(relay.RUNNERS - len(self._relay_jobs()) if has_quick_jobs else 0):
            self._submit(organisation.relay_job(next(self._relay_numbers), end))
        self._schedule_until(end)

    def _count_waiting(self, like: DemoJob) -> int:
        return sum(
            (job.namespace, job.queue, job.is_quick) == (like.namespace, like.queue, like.is_quick)
            for job in self._jobs.values()
            if not (job.started_at or job.is_kept)
        )

    def _relay_jobs(self) -> list[DemoJob]:
        return [job for job in self._jobs.values() if job.is_relay and not job.finished_at]

    def _submit(self, job: DemoJob) -> None:
        """Hand a job to the scheduler, unless its queue refuses it.

        Every job goes as a vcjob, because a PodGroup alone tells of no pods above its minimum."""
        if self._queues.state(job.queue) != "Open":
            return
        self._jobs[job.uid], self._changed_jobs[job] = job, None
        parts = [
            StoredPart(manifest["kind"], _parse(manifest).workload, is_gone=False)
            for manifest in (manifests.vcjob(job), manifests.pod_group(job))
        ]
        assert _VOLCANO.assemble
        record = _VOLCANO.assemble(parts, self._setup)
        state, status, priority = record.state, record.scheduling_status, record.priority or 0
        group = WorkloadGroup(job.namespace, "", job.queue, state, record.resources, 1, status)
        times = job.created_at, None, None
        workload = WorkloadInfo(job.uid, group, record.sort_key, priority, *times, False)
        self._simulation.submit(workload, None if job.is_relay else job.runtime)

    def _schedule_until(self, time: datetime) -> None:
        for transition in self._simulation.run_until(time):
            self._record(self._jobs[transition.uid], transition)

    def _record(self, job: DemoJob, transition: Transition) -> None:
        """Note what has happened to a job. The demo's configuration evicts nothing."""
        self._changed_jobs[job], at = None, transition.at
        if transition.state == WorkloadState.FINISHED:
            job.finished_at = at
        elif transition.state == WorkloadState.RESERVED:
            job.enqueued_at = job.enqueued_at or at
            job.refusal = self._refusal(job, transition.lacking_resource)
        else:
            if job.is_relay:
                others = self._relay_jobs()
                ends = [other.started_at + other.runtime for other in others if other.started_at]
                job.runtime = relay.runtime(at, ends)
                self._simulation.end_at(job.uid, at + job.runtime)
            job.enqueued_at, job.started_at = job.enqueued_at or at, job.started_at or at
            job.placed = int({held.resource: held.amount for held in transition.held}["pods"])
            for index, node in self._simulation.scheduler.pod_nodes(job.uid).items():
                job.bindings.setdefault(index, (node, at))

    def _refusal(self, job: DemoJob, lacking_resource: str) -> str:
        """Return Volcano's message on a pod that no node takes, or "" if it has tried none."""
        if not lacking_resource:
            return ""
        if (key := (*job.node_selector.items(), lacking_resource)) not in self._refusals:
            nodes, placement = self._nodes, Placement(dict(job.node_selector))
            reasons = hardware.say_why_no_node(nodes, placement, lambda _node: [lacking_resource])
            self._refusals[key] = f"0/{len(nodes.all)} nodes are unavailable: {reasons}."
        return self._refusals[key]

    def _publish(self) -> None:
        """Write the changed jobs with their pods, and every queue's status, to the store."""
        store = self.store
        for job in sorted(self._changed_jobs, key=lambda job: job.created_at):
            # A watch sees even a job that has come and gone since the last call.
            exists = job.uid in self._jobs
            if job.owner is PodGroupOwner.VCJOB:
                store.put(vcjob := manifests.vcjob(job))
                if not exists:
                    store.delete(vcjob)
            (store.put if exists and job.has_pod_group else store.delete)(manifests.pod_group(job))
            self._pods.publish(job.uid, list(manifests.pods_of(job)))
            if not exists:
                self._pods.delete(job.uid, self._simulation.now)
        self._changed_jobs.clear()
        allocated = {name: Counter[str]() for name in QUEUES}
        for job in self._jobs.values():
            for name in organisation.path(job.queue) if job.phase == "Running" else ():
                allocated[name].update(job.requests(job.placed), pods=job.placed)
        for name, amounts in allocated.items():
            status = manifests.queue_status(self._queues.state(name), amounts)
            store.put_status("Queue", "", name, status)
