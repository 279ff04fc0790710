"""Builds the objects of a cluster whose scheduler is stalled, or nearly so."""

from tests.support import builders as b

KUEUE = b.deployment(("manager", "example.com/kueue:v0.19.2"))
QUEUES = [
    b.flavor(),
    b.cluster_queue("research", b.quota(2)),
    b.cluster_queue("secret-queue", b.quota(4)),
    b.local_queue("ours", "main", "research"),
    b.local_queue("secret-space", "main", "secret-queue"),
]
_MESSAGE = "waiting for all admitted workloads to be in PodsReady condition"
TOLD_TO_WAIT = b.condition("QuotaReserved", False, "Waiting", _MESSAGE)


def running(deployment, wanted=1, available=1):
    """Give a Deployment the status that Kubernetes writes, which leaves out counts of 0."""
    enough = b.condition("Available", available >= wanted, at="2026-03-01T08:30:00Z")
    counts = {"replicas": wanted, "availableReplicas": available}
    status = {name: count for name, count in counts.items() if count}
    status |= {"observedGeneration": 1, "conditions": [enough]}
    return deployment | {"spec": deployment["spec"] | {"replicas": wanted}, "status": status}


def pods_ready_settings(blocks=True):
    text = (
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
        f"waitForPodsReady: {{blockAdmission: {blocks}, timeout: 1h30m, recoveryTimeout: 20m}}\n"
    )
    metadata = {"namespace": "kueue-system", "name": "kueue-manager-config"}
    data = {"controller_manager_config.yaml": text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def admitted(name, is_ready=False, at="2026-03-01T08:05:00Z", namespace="secret-space"):
    conditions = [b.condition(kind, at=at) for kind in ("QuotaReserved", "Admitted")]
    reason = "Started" if is_ready else "WaitForStart"
    conditions.append(b.condition("PodsReady", is_ready, reason, at=at))
    queue = "research" if namespace == "ours" else "secret-queue"
    return b.workload(name, namespace, admitted_in=queue, conditions=conditions)
