"""Tells whether the admission policies that close a queue are in force, and what they miss."""

import dataclasses
from collections.abc import Mapping, Sequence

import msgspec

from dashboard.domain.quantity import join_all
from dashboard.kube.kinds import DEPLOYMENT, POD, Kind
from dashboard.schedulers import lookups
from dashboard.schedulers.changes import CheckResult, Json, Prerequisite
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.wire import Metadata, Wire

_GROUP = "admissionregistration.k8s.io"
POLICY = Kind(_GROUP, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", ("v1",))
BINDING = Kind(_GROUP, f"{POLICY.name}Binding", "validatingadmissionpolicybindings", ("v1",))
_RAY_SERVICE = Kind("ray.io", "RayService", "rayservices", ("v1",), namespaced=True)
_QUEUED = (*(job.kind for job in lookups.COMMON_KINDS), _RAY_SERVICE, DEPLOYMENT)
# A policy whose parameters are of a version that is not served does nothing.
_API_VERSIONS = {
    dataclasses.replace(kinds.LOCAL_QUEUE, versions=(version,)): f"{kinds.GROUP}/{version}"
    for version in kinds.LOCAL_QUEUE.versions
}
_SELECTOR = {"matchLabels": {kinds.CLOSED_LABEL: "true"}}
_APPLY = (
    "`kubectl apply -f deploy/closing-policies.yaml`. "
    "Before Kueue 0.15, first change v1beta2 to v1beta1 in that file."
)
_NOT_IN_FORCE = (
    "Kueue cannot close a queue by itself, and the admission policies that do so are not in force "
    "on this cluster. Install them from Queuedeck's repository, on Kubernetes 1.30 or later: "
    f"{_APPLY}"
)
_OUTDATED = (
    "The policies on this cluster refuse fewer kinds than those of this release of Queuedeck. "
    f"If the Helm chart installed them, upgrade it. Otherwise update them with {_APPLY}"
)
_CANNOT_TELL = (
    "A new pod group would still get in, since a policy cannot tell its pods from the replacements "
    "that a running group needs. So would more replicas of what is already in the queue, and a "
    "custom resource that names the queue only in its pod templates."
)
_WORKFLOWS = (
    "Kueue queues each pod of a workflow engine, such as Argo Workflows, as a job of its own. "
    "So the next steps of a running workflow would be refused."
)


class _ResourceRule(Wire, frozen=True):
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()

    def covers(self, kind: Kind) -> bool:
        wanted = kind.group, kind.plural, "CREATE"
        pairs = zip(wanted, (self.api_groups, self.resources, self.operations), strict=True)
        return all(name in listed or "*" in listed for name, listed in pairs)


class _MatchResources(Wire, frozen=True):
    resource_rules: tuple[_ResourceRule, ...] = ()
    exclude_resource_rules: tuple[_ResourceRule, ...] = ()
    namespace_selector: Json = {}
    object_selector: Json = {}

    def covers(self, kind: Kind) -> bool:
        if any(rule.covers(kind) for rule in self.exclude_resource_rules):
            return False
        return not self.resource_rules or any(rule.covers(kind) for rule in self.resource_rules)


class _PolicyOrBindingSpec(Wire, frozen=True):
    param_kind: Json = {}
    match_constraints: _MatchResources = _MatchResources()
    policy_name: str = ""
    param_ref: Json = {}
    validation_actions: tuple[str, ...] = ()
    match_resources: _MatchResources = _MatchResources()


class _PolicyOrBinding(Wire, frozen=True):
    metadata: Metadata
    spec: _PolicyOrBindingSpec


def _check_policies(objects: Mapping[Kind, Sequence[Json]], served: Sequence[Kind]) -> CheckResult:
    """Recognize the policies by what they do, since an installer may give them other names."""
    policies = msgspec.convert(objects[POLICY], list[_PolicyOrBinding])
    bindings = [bound.spec for bound in msgspec.convert(objects[BINDING], list[_PolicyOrBinding])]
    by_name = {policy.metadata.name: policy.spec for policy in policies}
    in_force = [
        (policy.param_kind.get("kind"), (policy.match_constraints, binding.match_resources))
        for binding in bindings
        if (policy := by_name.get(binding.policy_name))
        and policy.param_kind.get("apiVersion") in map(_API_VERSIONS.get, served)
        and "Deny" in binding.validation_actions
        and binding.param_ref.get("selector") == _SELECTOR
        and not binding.param_ref.get("namespace")
    ]

    def is_refused(kind: Kind, closed: Kind = kinds.LOCAL_QUEUE) -> bool:
        return any(
            param_kind == closed.name and all(match.covers(kind) for match in matches)
            for param_kind, matches in in_force
        )

    queued = [kind for kind in served if kind in _QUEUED]
    allowed = [kind.name for kind in queued if not is_refused(kind)]
    if len(allowed) == len(queued):
        return CheckResult(_NOT_IN_FORCE)
    names = join_all([*allowed, "a Workload that is made directly"])
    warnings = [f"These kinds would still get in, where Kueue is set up to queue them: {names}."]
    if allowed:
        warnings.append(_OUTDATED)
    if is_refused(POD):
        warnings += [_CANNOT_TELL, _WORKFLOWS]
    all_matches = (match for _, matches in in_force for match in matches)
    if any(match.namespace_selector or match.object_selector for match in all_matches):
        warnings.append("The policy is limited by a selector. What that leaves out still gets in.")
    if not is_refused(kinds.LOCAL_QUEUE, closed=kinds.CLUSTER_QUEUE):
        warnings.append("No policy refuses a new local queue for a closed cluster queue.")
    return CheckResult(warnings=warnings)


_WHAT = "whether the closing policies are in force"
IN_FORCE = Prerequisite(_WHAT, (POLICY, BINDING), (*_QUEUED, *_API_VERSIONS), _check_policies)
