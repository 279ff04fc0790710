"""Checks one cluster: whether we reach it, what it runs, what we may do, and if a poll works."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, ParamSpec, TypeVar

from django.conf import settings
from django.db import connection
from django.utils import timezone
from msgspec import Raw

from dashboard.collect import fetch
from dashboard.collect.clusters import require_polled
from dashboard.collect.named_objects import NamedObjects
from dashboard.collect.poll import BUDGET_SECONDS
from dashboard.collect.readings import Reading
from dashboard.doctor.checks import Check, failed, has_failed, limited, ok
from dashboard.doctor.submitters import check_submitters
from dashboard.domain.quantity import join_all
from dashboard.domain.records import DeploymentStatus, SupportRecord
from dashboard.domain.stalls import StallReason, lasting
from dashboard.kube import discovery
from dashboard.kube.client import Client
from dashboard.kube.credentials import require_context
from dashboard.kube.errors import (
    Forbidden,
    KubeError,
    NotConfigured,
    NotFound,
    Unauthorized,
    Unreachable,
)
from dashboard.kube.exec_plugin import PluginFailed
from dashboard.kube.kinds import DEPLOYMENT, EVENT, NAMESPACE, POD, Kind, Right
from dashboard.kube.threads import in_thread
from dashboard.logs import without_secrets
from dashboard.models import Cluster, Installation
from dashboard.queries import rbac
from dashboard.schedulers import autoscalers
from dashboard.schedulers.base import Options, Scheduler, Source
from dashboard.schedulers.nodes import POD_SOURCE
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.stalls import controller_down, describe

P = ParamSpec("P")
T = TypeVar("T")

_ANYONE = discovery.UserInfo("queuedeck-doctor-has-no-such-user", ("system:authenticated",))
# These concern the whole cluster, not one request.
_FATAL_ERRORS = (NotConfigured, Unauthorized, Unreachable)


class ProbeResult(Enum):
    GRANTED = auto()
    REFUSED = auto()
    NO_WATCH = auto()
    BROKEN = auto()


class Probe(NamedTuple):
    access: ProbeResult
    error: str = ""
    named: tuple[str, str] | None = None  # The namespace and name, if only one object is read.


_Checks = Iterator[Check]
_Probes = Mapping[Source, Probe]
_Versions = Mapping[Kind, str]


def _or_none(ask: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    """Ask a question that polls can do without, and return None if that one request fails."""
    try:
        return ask(*args, **kwargs)
    except _FATAL_ERRORS:
        raise
    except KubeError:
        return None


def _check_right(client: Client, right: Right, purpose: str) -> Check:
    """Check a right that polls can do without."""
    if is_granted := _or_none(discovery.can_i, client, right):
        return ok(f"Granted: {right}, for {purpose}.")
    state = "Missing" if is_granted is False else "The server does not say whether we have"
    return limited(f"{state}: {right}. Lost without it: {purpose}.")


def _located_options(objects: NamedObjects, installation: Installation) -> Options:
    """Return the scheduler's options, with the places where polls find the objects."""
    options = installation.cluster.options(installation.adapter)
    for source in installation.adapter.sources:
        if source.named_by and (place := _or_none(objects.place_of, source)):
            options[source.named_by.name] = "/".join(place)
    return options


def _probe_sources(
    client: Client, installation: Installation, versions: _Versions, with_shared: bool
) -> _Probes:
    """Try to read each kind that a poll would read, all at once."""
    options, futures = _located_options(NamedObjects(client, installation), installation), {}
    for source in installation.sources:
        is_switched_off = source.kind == POD and not installation.cluster.reads_pods
        if is_switched_off or (source.is_shared and not with_shared):
            continue
        named = source.only_object(options)
        if source.kind in versions and (named or not source.named_by):
            watch = Right("watch", source.kind, installation.cluster.namespace)
            futures[source] = in_thread(_probe, client, watch, versions[source.kind], named)
    return {
        source: future.result()._replace(named=source.only_object(options))
        for source, future in futures.items()
    }


def _check_source(installation: Installation, source: Source, probe: Probe, is_used: bool) -> Check:
    """Turn a probe of one kind into a check. Only a scheduler that polls use can fail one."""
    listing = Right("list and watch", source.kind, installation.cluster.namespace)
    right = Right("get", source.kind, *probe.named) if probe.named else listing
    stops_polls = source.is_vital
    match probe.access:
        case ProbeResult.GRANTED:
            return ok(f"Granted: {right}.")
        case ProbeResult.REFUSED:
            text = f"Missing: {right}."
        case ProbeResult.NO_WATCH if source.kind == POD:
            text = f"Missing: {listing._replace(verb='watch')}, without which polls read none."
        case ProbeResult.NO_WATCH:
            text = f"Missing: {listing._replace(verb='watch')}, which follows the first list."
        case ProbeResult.BROKEN:
            text = f"Cannot read {source.kind.full_plural}. {probe.error}"
            stops_polls = source.affects_stats
    text += f" Lost without it: {source.loss}."
    if source.kind == POD and probe.access != ProbeResult.BROKEN:
        text += " The chart's value `readPods=true` grants it."
    return failed(text) if stops_polls and is_used else limited(text)


def _probe(client: Client, watch: Right, version: str, named: tuple[str, str] | None) -> Probe:
    """Really read the kind, or its one `named` object, as more than RBAC can be in the way."""
    try:
        if named:
            with suppress(NotFound):
                client.get(Raw, watch.kind.object_path(version, *named))
            return Probe(ProbeResult.GRANTED)
        client.get(Raw, watch.kind.collection_path(version, watch.namespace), {"limit": 1})
    except _FATAL_ERRORS:
        raise
    except Forbidden:
        return Probe(ProbeResult.REFUSED)
    except KubeError as error:
        return Probe(ProbeResult.BROKEN, str(error))
    may_watch = _or_none(discovery.can_i, client, watch)
    return Probe(ProbeResult.NO_WATCH if may_watch is False else ProbeResult.GRANTED)


def _check_rbac(client: Client, cluster: Cluster, served: list[Scheduler]) -> _Checks:
    """Send a real SubjectAccessReview, for a user who has only the rights that everyone has."""
    if not rbac.is_enabled(cluster):
        return
    needed, open_to_all = discovery.CREATE_ACCESS_REVIEWS, []
    try:
        for kind in rbac.workload_kinds(served):
            listing = Right("list", kind, cluster.namespace)
            if discovery.review_access(client, _ANYONE, listing).allowed:
                open_to_all.append(kind.full_plural)
    except KubeError as error:
        cause = f"Missing: {needed}." if isinstance(error, Forbidden) else str(error)
        yield limited(f"{cause} Lost without it: all rights that RBAC gives users.")
        return
    yield ok(f"Granted: {needed}, for the rights that RBAC gives users.")
    yield _check_right(client, discovery.LIST_ROLE_BINDINGS, "finding a user's namespaces quickly")
    yield _check_right(client, Right("list", NAMESPACE), "the rights of users in single namespaces")
    if open_to_all:
        effect = "everyone whom the provider or proxy lets in sees all of this cluster"
        yield limited(f"RBAC lets system:authenticated list {join_all(open_to_all)}, so {effect}.")
    yield from _check_rbac_names(cluster)


def _check_rbac_names(cluster: Cluster) -> _Checks:
    """Say under which user and group names RBAC is asked about those who sign in."""
    names, groups = {}, f"{rbac.groups_prefix(cluster)}<group>"
    if settings.OIDC_CLIENT:
        issuer = settings.OIDC_CLIENT["settings"]["server_url"]
        claim = rbac.username_claim(cluster)
        names["provider"] = f"{rbac.username_prefix(cluster, issuer)}<the claim {claim}>"
    if settings.PROXY_USER_HEADER:
        names["proxy"] = f"{rbac.username_prefix(cluster, '')}<{settings.PROXY_USER_HEADER}>"
    for source, name in names.items():
        user = f"a user of the {source} as {name}, in the groups {groups}"
        yield ok(f"RBAC is asked about {user}. That must match their `kubectl auth whoami`.")
    if not names:
        problem = "RBAC gives rights only to users of a provider or a proxy, and neither is set up."
        yield limited(f"{problem} Set QUEUEDECK_OIDC_ISSUER or QUEUEDECK_PROXY_USER_HEADER.")


def _check_lookups(client: Client, schedulers: Sequence[Scheduler], namespace: str) -> list[Check]:
    """Check the rights to the kinds that pages look up on demand, and that no poll reads."""
    purposes = {POD: "the live panel's pod faults, and finding a job by any pod"}
    purposes[EVENT] = "the live panel's events"
    polled = set()
    for scheduler in schedulers:
        for kind in (job.kind for job in scheduler.lookups.job_kinds):
            purposes.setdefault(kind, f"the YAML of {kind.name}s, and why one is not queued")
        purposes |= scheduler.lookups.extra_kinds
        polled |= {source.kind for source in scheduler.sources if not source.named_by}
    polled.discard(POD)  # Polls need another right to them, and may be without it.
    served = _or_none(discovery.served_versions, client, purposes) or {}
    futures = []
    for kind, purpose in purposes.items():
        if (kind.is_built_in or kind in served) and kind not in polled:
            right = Right("list", kind, namespace if kind.namespaced else "")
            futures.append(in_thread(_check_right, client, right, purpose))
    return [future.result() for future in futures]


def check_cluster(cluster: Cluster, context: str) -> list[Check]:
    """Check the connection, schedulers, rights and a trial poll of a cluster. Store nothing."""
    checks: list[Check] = []
    try:
        require_polled(cluster, context)
        if context not in settings.KUBECONFIGS:
            require_context(settings.KUBECONFIG, context)
        cluster.context = context
        with cluster.connect(BUDGET_SECONDS) as client:
            uid, versions = discovery.cluster_uid(client), fetch.discover(client, cluster)
            checks.extend(_check_identity(client))
            fetch.require_same_uid(cluster, uid)
            served = fetch.installed(cluster, versions)
            left_out = fetch.schedulers_left_out(client, cluster, served, versions)
            installations = [Installation(cluster, scheduler) for scheduler in served]
            probes = [  # The kinds that the schedulers share are reported once, after the rest.
                _probe_sources(client, subject, versions, subject is installations[-1])
                for subject in installations
            ]
            for installation, results in zip(installations, probes, strict=True):
                checks.extend(_check_installation(client, installation, versions))
                is_used = installation.adapter not in left_out
                checks.extend(_check_permissions(client, installation, results, is_used))
            checks.extend(_check_pods_setting(cluster))
            checks.extend(_check_lookups(client, served, cluster.namespace))
            checks.extend(_check_rbac(client, cluster, served))
        if not has_failed(checks):
            checks.extend(_try_poll(cluster, uid, probes))
    except PluginFailed as error:
        said = f" It said: {without_secrets(error.stderr)}" if error.stderr else ""
        checks.append(failed(error.problem + said))
    except KubeError as error:
        checks.append(failed(str(error)))
    finally:
        connection.close()
    return checks


def _check_pods_setting(cluster: Cluster) -> _Checks:
    if not cluster.reads_pods:
        yield limited(
            "Polls read no pods, since QUEUEDECK_READ_PODS is false. Lost without them: "
            f"{POD_SOURCE.loss}. The chart's value `readPods=true` switches that on."
        )


def _check_identity(client: Client) -> _Checks:
    version = _or_none(discovery.server_version, client) or "of an unknown version"
    yield ok(f"{client.server} is reachable, and runs Kubernetes {version}.")
    user = _or_none(discovery.whoami, client)
    yield ok(f"Signed in as {user}." if user else "The server does not say who we are.")
    purpose = "noticing another cluster at the same address"
    yield _check_right(client, discovery.GET_KUBE_SYSTEM, purpose)


def _check_permissions(
    client: Client, installation: Installation, probes: _Probes, is_used: bool
) -> _Checks:
    """Check the rights that one scheduler's polls and actions need."""
    adapter = installation.adapter
    if not is_used:
        yield limited(f"Polls leave {adapter.title} out, since its queues may not be read.")
    for source, probe in probes.items():
        yield _check_source(installation, source, probe, is_used)
    needed = adapter.actor.rights(installation.cluster.options(adapter))
    served = _or_none(discovery.served_versions, client, {right.kind for right in needed})
    for right, purpose in needed.items():
        if served is None or right.kind in served:
            yield _check_right(client, right, purpose)


def _check_installation(client: Client, installation: Installation, versions: _Versions) -> _Checks:
    """Report a scheduler's API versions, release and configuration."""
    adapter = installation.adapter
    custom = (source.kind for source in adapter.sources if not source.kind.is_generic)
    apis = dict.fromkeys(f"{kind.group}/{versions[kind]}" for kind in custom if kind in versions)
    yield ok(f"{adapter.title} is installed, and serves {', '.join(apis)}.")
    objects, support = NamedObjects(client, installation), {}
    options = _located_options(objects, installation)
    for source in adapter.sources:
        if named := source.only_object(options):
            parse = partial(parse_object, adapter, source.kind)
            if read := _or_none(partial(objects.read, source.kind, *named, parse)):
                records = (record for record in read.present if isinstance(record, SupportRecord))
                support[source.kind] = list(records)
    setup = adapter.set_up(options, support)
    if setup.release:
        yield ok(f"{adapter.title}'s release is {setup.release}.")
    else:
        why = _why_no_release(adapter, options, support.get(DEPLOYMENT))
        yield ok(f"{adapter.title}'s release is unknown. {why}.")
    if setup.policy_fault:
        yield limited(setup.policy_fault)
    if setup.configuration:
        yield ok(f"{adapter.title}'s configuration was read.")
    elif setup.configuration_fault:
        yield limited(setup.configuration_fault)
    for title, fact in setup.facts.items():
        yield ok(f"{adapter.title}'s {title.lower()}: {fact}.")
    yield from _check_stalls(installation, setup.deployment)


def _check_stalls(installation: Installation, deployment: DeploymentStatus | None) -> _Checks:
    """Report the Deployment as it is now, and the other stalls as the last poll found them."""
    title = installation.adapter.title
    if down := controller_down(title, deployment, "Queuedeck shows that on its pages."):
        yield limited(f"{down.text} {down.fix}")
    elif deployment:
        yield ok(f"{title}'s Deployment {deployment.name} has an available replica.")
    for stall in lasting(installation.setup.stalls):
        if stall.reason != StallReason.CONTROLLER_DOWN:
            yield limited(f"At the last poll: {describe(stall, lambda _: True)} {stall.fix}")


def _why_no_release(
    adapter: Scheduler, options: Options, deployments: list[SupportRecord] | None
) -> str:
    """Explain why the release is unknown. `deployments` is None if none could be read."""
    name = options[adapter.deployment.name]
    variable = adapter.deployment.variable(adapter.name)
    if "/" not in name:
        return f"{variable} names no Deployment"
    if deployments is None:
        return f"The Deployment {name} cannot be read"
    if deployments:
        return f"The image of the Deployment {name} has no tag that names one"
    return f"No Deployment {name} was found. {variable} can name another"


def _try_poll(cluster: Cluster, uid: str, probes: Sequence[_Probes]) -> list[Check]:
    """Read everything as the next poll will, which finds faults that a probe does not."""
    with cluster.connect(BUDGET_SECONDS) as client:
        readings = fetch.fetch(client, cluster, timezone.now(), {}, {})
    if not (uid and cluster.uid):
        fetch.require_same_queues(cluster, client.server, readings)
    results = (result for by_source in probes for result in by_source.items())
    reported = {source for source, probe in results if probe.access != ProbeResult.GRANTED}
    if not cluster.reads_pods:
        reported.add(POD_SOURCE)
    reported_shared = {source.kind for source in reported if source.is_shared}
    by_refusal: defaultdict[str, list[Source]] = defaultdict(list)
    for reading in readings:
        source = reading.source
        if reading.refusal and source not in reported and source.kind not in reported_shared:
            by_refusal[reading.refusal].append(source)
            if source.is_shared:
                reported_shared.add(source.kind)
    checks = []
    for refusal, sources in by_refusal.items():
        kinds = ", ".join(source.kind.full_plural for source in sources)
        losses = "; ".join(source.loss for source in sources)
        text = f"Cannot read {kinds}. {refusal} Lost without them: {losses}."
        checks.append(failed(text) if any(source.is_vital for source in sources) else limited(text))
    if not has_failed(checks):
        checks.append(_check_autoscaling(cluster, readings))
        checks.append(check_submitters(cluster, readings))
        checks.append(ok("A trial poll worked. It stored nothing."))
    return checks


def _check_autoscaling(cluster: Cluster, readings: Sequence[Reading]) -> Check:
    """Name the autoscalers that the trial poll has read, or that earlier polls have."""
    objects = {
        reading.source.kind: list(reading.changes.present.of(SupportRecord))
        for reading in readings
        if reading.source in autoscalers.SOURCES
    }
    found = autoscalers.autoscaling_in(objects)
    stored = [installation.setup.autoscaling for installation in cluster.installations]
    names = ["the cluster autoscaler"] if found.has_cluster_autoscaler else []
    if any(autoscaling.node_pools for autoscaling in (found, *stored)):
        names.append("Karpenter")
    return ok(f"Nodes are added by {join_all(names)}." if names else "No autoscaler was found.")
