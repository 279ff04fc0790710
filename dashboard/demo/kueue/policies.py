"""Defines the admission policies that close a queue, as far as anything reads them.

The controller keeps jobs out by itself, so their expressions are left out.
"""

from collections.abc import Iterator

from dashboard.demo.objects import manifest
from dashboard.demo.store import Json
from dashboard.kube.kinds import Kind

_CLOSED = "queuedeck/closed"
_GROUP = "admissionregistration.k8s.io"
_POLICY = Kind(_GROUP, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", ("v1",))
_BINDING = Kind(
    _GROUP, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", ("v1",)
)
KINDS = {_POLICY: "v1", _BINDING: "v1"}
_JOBS = {
    "batch": ["jobs"],
    "jobset.x-k8s.io": ["jobsets"],
    "ray.io": ["rayjobs", "rayclusters", "rayservices"],
    "kubeflow.org": ["pytorchjobs", "tfjobs", "xgboostjobs", "paddlejobs", "jaxjobs", "mpijobs"],
    "trainer.kubeflow.org": ["trainjobs"],
    "workload.codeflare.dev": ["appwrappers"],
    "sparkoperator.k8s.io": ["sparkapplications"],
    "leaderworkerset.x-k8s.io": ["leaderworkersets"],
    "apps": ["deployments", "statefulsets", "replicasets", "daemonsets"],
    "": ["pods", "replicationcontrollers"],
}


def closing_policies() -> Iterator[Json]:
    yield from _policy_and_binding(
        "queuedeck-closed-local-queues", "LocalQueue", _JOBS, ["CREATE", "UPDATE"]
    )
    local_queues = {"kueue.x-k8s.io": ["localqueues"]}
    yield from _policy_and_binding(
        "queuedeck-closed-cluster-queues", "ClusterQueue", local_queues, ["CREATE"]
    )


def _policy_and_binding(
    name: str, queue_kind: str, refused: dict[str, list[str]], operations: list[str]
) -> Iterator[Json]:
    rules = [
        {"apiGroups": [group], "resources": plurals, "apiVersions": ["*"], "operations": operations}
        for group, plurals in refused.items()
    ]
    policy = {
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": queue_kind},
        "matchConstraints": {"resourceRules": rules},
    }
    closed = {"selector": {"matchLabels": {_CLOSED: "true"}}, "parameterNotFoundAction": "Allow"}
    binding = {"policyName": name, "validationActions": ["Deny"], "paramRef": closed}
    yield manifest(f"{_GROUP}/v1", _POLICY.name, name, spec=policy)
    yield manifest(f"{_GROUP}/v1", _BINDING.name, name, spec=binding)
