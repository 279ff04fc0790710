"""Plays the jobs' controllers and kube-scheduler, which create and bind admitted jobs' pods."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from dashboard.demo import hardware, pods
from dashboard.demo.kueue import manifests
from dashboard.demo.kueue.jobs import Binding, Flaw, Job
from dashboard.demo.kueue.nodes import FLAVORS
from dashboard.demo.store import Json, timestamp
from dashboard.demo.submitters import submitter_labels
from dashboard.domain.node_fit import NodeRoom, PodsToPlace
from dashboard.domain.nodes import ClusterNodes


class PodBinder:
    """Binds pods to the first nodes that have room, as a scheduler does that is set to pack."""

    def __init__(self, nodes: ClusterNodes) -> None:
        self._room = NodeRoom(nodes)
        self._admitted: dict[Job, PodsToPlace] = {}
        self._waiting: dict[Job, frozenset[str]] = {}  # The nodes that each may use, oldest first.

    def admit(self, job: Job, at: datetime) -> None:
        """Bind those of a job's pods that fit. Under a topology, Kueue has chosen their nodes."""
        to_place = hardware.pods_to_place(job.pods, job.pod_requests, _admitted_spec(job))
        self._admitted[job] = to_place
        self._waiting[job] = self._room.open_to(to_place.placement)
        self._bind(job, job.assigned_nodes or self._room.find(to_place), at)

    def release(self, job: Job, at: datetime) -> list[Job]:
        """Take a job's pods off their nodes, and return the jobs whose pods get that room."""
        if not (released := self._admitted.pop(job, None)):
            return []
        self._waiting.pop(job, None)
        freed, gainers = [binding.node for binding in job.bindings], []
        for node in freed:
            self._room.add(node, released.requests, -1)
        for other, its_nodes in list(self._waiting.items()):
            if not its_nodes.isdisjoint(freed):
                unbound = replace(self._admitted[other], count=other.pods - len(other.bindings))
                if by_node := self._room.find(unbound):
                    self._bind(other, by_node, at)
                    gainers.append(other)
        return gainers

    def manifests_of(self, job: Job) -> Iterator[Json]:
        """Yield the job's pods. It has none until it is admitted, and none after an eviction."""
        if not job.admitted_at:
            return
        spec, created = _admitted_spec(job), timestamp(job.admitted_at)
        refusal = self._refusal(job) if job in self._waiting else ""
        for index in range(job.pods):
            name, labels = _name_and_labels(job, index, created)
            labels |= submitter_labels(job.team.name, job.name)
            owned = {"labels": labels, "ownerReferences": [manifests.owner_reference(job)]}
            pod = pods.new_pod(name, job.team.name, created, spec, **owned)
            if index >= len(job.bindings):
                yield pods.unschedulable(pod, refusal)
                continue
            node, at = job.bindings[index].node, timestamp(job.bindings[index].at)
            if job.finished_at:
                fails = job.fails and index == 0
                yield pods.ended(pod, node, at, timestamp(job.finished_at), fails=fails)
            elif job.flaw is Flaw.BAD_IMAGE:
                yield pods.without_image(pod, node, at)
            else:
                yield pods.running(pod, node, at)

    def _bind(self, job: Job, by_node: Mapping[str, int], at: datetime) -> None:
        self._room.add_all(by_node, self._admitted[job].requests)
        for node, count in by_node.items():
            job.bindings += [Binding(node, at)] * count
        if job.placed_at:
            del self._waiting[job]

    def _refusal(self, job: Job) -> str:
        to_place, room = self._admitted[job], self._room

        def lacking_on(node: str) -> list[str]:
            requests = to_place.requests.items()
            return [name for name, amount in requests if room.free(node).get(name, 0) < amount]

        reasons = hardware.say_why_no_node(room.nodes, to_place.placement, lacking_on)
        return f"0/{len(room.nodes.all)} nodes are available: {reasons}."


def _admitted_spec(job: Job) -> Json:
    """Return the spec of the job's pods, to which Kueue has added what their flavors call for."""
    spec = manifests.pod_spec(job)
    selector, tolerations = dict(spec.get("nodeSelector", {})), list(spec.get("tolerations", ()))
    for name in dict.fromkeys(flavor for flavor, _ in job.held if flavor):
        selector |= FLAVORS[name]["nodeLabels"]
        tolerations += FLAVORS[name].get("tolerations", ())
    return spec | {"nodeSelector": selector, "tolerations": tolerations}


def _name_and_labels(job: Job, index: int, created: str) -> tuple[str, Json]:
    name, suffix = job.name, pods.random_suffix(f"{job.uid}/{index}/{created}")
    match job.kind:
        case "JobSet":
            return f"{name}-main-0-{index}-{suffix}", {"jobset.sigs.k8s.io/jobset-name": name}
        case "PyTorchJob":
            return f"{name}-worker-{index}", {"training.kubeflow.org/job-name": name}
        case "RayJob":
            cluster = f"{name}-{pods.random_suffix(job.owner_uid)}"
            return f"{cluster}-main-worker-{suffix}", {"ray.io/cluster": cluster}
    return f"{name}-{suffix}", {"job-name": name}
