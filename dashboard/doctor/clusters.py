"""One cluster: whether we reach it, who we are, what it runs, and whether a poll would work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from django.conf import settings
from django.db import connection
from django.utils import timezone

from dashboard.collect.clusters import require_polled
from dashboard.collect.fetch import (
    discover,
    fetch,
    installed,
    require_same_queues,
    require_same_uid,
    schedulers_left_out,
)
from dashboard.collect.poll import BUDGET_SECONDS
from dashboard.doctor import rights
from dashboard.doctor.checks import Check, CheckStatus, has_failed
from dashboard.doctor.rights import check_right, if_told
from dashboard.doctor.services import check_rbac
from dashboard.domain.records import SupportRecord
from dashboard.kube import about
from dashboard.kube.about import served_versions
from dashboard.kube.client import Client
from dashboard.kube.credentials import require_context
from dashboard.kube.errors import KubeError
from dashboard.kube.exec_plugin import PluginFailed
from dashboard.kube.kinds import DEPLOYMENT, EVENT, POD, Kind, Right
from dashboard.kube.sync import read_one
from dashboard.kube.threads import in_thread
from dashboard.logs import without_secrets
from dashboard.models import Cluster, Installation
from dashboard.schedulers.base import Scheduler, Source
from dashboard.schedulers.readers import parse_object

Probes = Mapping[Source, rights.Probe]


def check_lookups(client: Client, schedulers: Sequence[Scheduler], namespace: str) -> list[Check]:
    """Of the kinds that the cluster serves, and that no poll reads."""
    purposes: dict[Kind, str] = {
        POD: "the live panel's pod faults, and finding a job by any pod",
        EVENT: "the live panel's events",
    }
    for lookups in (each.lookups for each in schedulers):
        for job in lookups.job_kinds:
            purposes.setdefault(
                job.kind, f"the YAML of {job.kind.name}s, and why one is not queued"
            )
        purposes |= lookups.asked_kinds
    polled = {source.kind for one in schedulers for source in one.sources if not source.named_by}
    served = if_told(partial(served_versions, client, purposes)) or {}
    pending = [
        in_thread(
            partial(check_right, client, Right("list", kind, namespace * kind.namespaced), purpose)
        )
        for kind, purpose in purposes.items()
        if (kind.is_built_in or kind in served) and kind not in polled
    ]
    return [each.result() for each in pending]


def check_cluster(cluster: Cluster, context: str) -> list[Check]:
    """`cluster` is what is stored under that name, or a blank one. Stores nothing."""
    checks: list[Check] = []
    try:
        require_polled(cluster, context)
        if context not in settings.KUBECONFIGS:
            require_context(settings.KUBECONFIG, context)
        cluster.context = context
        with cluster.connect(BUDGET_SECONDS) as client:
            uid, versions = about.cluster_uid(client), discover(client, cluster)
            checks.extend(_introduce(client))
            require_same_uid(cluster, uid)
            served = installed(cluster, versions)
            left_out = schedulers_left_out(client, cluster, served, versions)
            found = [Installation(cluster, each) for each in served]
            probes = [rights.probe_sources(client, each, versions) for each in found]
            for each, own in zip(found, probes, strict=True):
                checks.extend(_describe(client, each, versions))
                checks.extend(_examine(client, each, own, is_left_out=each.adapter in left_out))
            checks.extend(check_lookups(client, served, cluster.namespace))
            checks.extend(check_rbac(client, cluster, served))
        if not has_failed(checks):
            checks.extend(_try_poll(cluster, uid, probes))
    except PluginFailed as error:
        said = f" It said: {without_secrets(error.said)}" if error.said else ""
        checks.append(Check(CheckStatus.FAILED, error.problem + said))
    except KubeError as error:
        checks.append(Check(CheckStatus.FAILED, str(error)))
    finally:
        connection.close()
    return checks


def _introduce(client: Client) -> Iterator[Check]:
    version = if_told(partial(about.server_version, client)) or "of an unknown version"
    yield Check(CheckStatus.OK, f"{client.server} is reachable, and runs Kubernetes {version}.")
    user = if_told(partial(about.whoami, client))
    yield Check(
        CheckStatus.OK, f"Signed in as {user}." if user else "The server does not say who we are."
    )
    yield rights.check_right(
        client, about.CLUSTER_ID, "noticing another cluster at the same address"
    )


def _examine(
    client: Client, installation: Installation, probes: Probes, *, is_left_out: bool
) -> Iterator[Check]:
    adapter = installation.adapter
    if is_left_out:
        yield Check(
            CheckStatus.LIMITED,
            f"Polls leave {adapter.title} out, since its queues may not be read.",
        )
    for source, probe in probes.items():
        yield rights.check_source(installation, source, probe, is_left_out=is_left_out)
    needed = adapter.actor.rights(installation.cluster.options(adapter))
    served = if_told(partial(served_versions, client, {right.kind for right in needed}))
    for right, purpose in needed.items():
        if served is None or right.kind in served:
            yield rights.check_right(client, right, purpose)


def _describe(
    client: Client, installation: Installation, versions: Mapping[Kind, str]
) -> Iterator[Check]:
    adapter = installation.adapter
    own = (source.kind for source in adapter.sources if not source.kind.is_built_in)
    apis = dict.fromkeys(f"{kind.group}/{versions[kind]}" for kind in own if kind in versions)
    yield Check(CheckStatus.OK, f"{adapter.title} is installed, and serves {', '.join(apis)}.")
    options, found = installation.cluster.options(adapter), {}
    for source in adapter.sources:
        if the_one := source.the_one(options):
            parse = partial(parse_object, adapter, source.kind)
            if read := if_told(partial(read_one, client, source.kind, *the_one, parse)):
                found[source.kind] = [
                    each for each in read.present if isinstance(each, SupportRecord)
                ]
    setup = adapter.set_up(options, found)
    yield _release(installation, setup.release, found.get(DEPLOYMENT))
    if setup.policy_fault:
        yield Check(CheckStatus.LIMITED, setup.policy_fault)
    for title, fact in setup.facts.items():
        yield Check(CheckStatus.OK, f"{adapter.title}'s {title.lower()}: {fact}.")


def _release(
    installation: Installation, release: str | None, found: Sequence[SupportRecord] | None
) -> Check:
    """`found` is None if the Deployment was not read."""
    adapter = installation.adapter
    if release:
        return Check(CheckStatus.OK, f"{adapter.title}'s release is {release}.")
    name = installation.cluster.options(adapter)[adapter.deployment.name]
    variable = adapter.deployment.variable(adapter.name)
    if "/" not in name:
        why = f"{variable} names no Deployment"
    elif found is None:
        why = f"The Deployment {name} cannot be read"
    elif found:
        why = f"The image of the Deployment {name} has no tag that names one"
    else:
        why = f"No Deployment {name} was found. {variable} can name another"
    return Check(CheckStatus.OK, f"{adapter.title}'s release is unknown. {why}.")


def _try_poll(cluster: Cluster, uid: str, probes: Sequence[Probes]) -> Iterator[Check]:
    """Reads as the next poll will, which finds what no look at one object does."""
    with cluster.connect(BUDGET_SECONDS) as client:
        readings = fetch(client, cluster, timezone.now(), {}, {})
    if not (uid and cluster.uid):
        require_same_queues(cluster, client.server, readings)
    reported = {
        source
        for own in probes
        for source, probe in own.items()
        if probe.access != rights.ProbeResult.GRANTED
    }
    by_refusal: defaultdict[str, list[Source]] = defaultdict(list)
    for each in readings:
        if each.refusal and each.source not in reported:
            by_refusal[each.refusal].append(each.source)
    checks = [
        Check(
            CheckStatus.FAILED if any(each.is_vital for each in sources) else CheckStatus.LIMITED,
            f"Cannot read {', '.join(each.kind.full_plural for each in sources)}. {refusal} "
            f"Lost without them: {'; '.join(each.loss for each in sources)}.",
        )
        for refusal, sources in by_refusal.items()
    ]
    yield from checks
    if not has_failed(checks):
        yield Check(CheckStatus.OK, "A trial poll worked. It stored nothing.")
