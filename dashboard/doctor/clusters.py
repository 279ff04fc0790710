"""One cluster: whether we reach it, who we are, what it runs, and what we may do there."""

from collections.abc import Iterator, Mapping
from functools import partial

from django.conf import settings
from msgspec import Raw

from dashboard.collect import identity
from dashboard.collect.fetch import discover, installed
from dashboard.collect.poll import require_polled
from dashboard.collect.readings import parse_object
from dashboard.doctor.checks import Check, Verdict
from dashboard.domain.records import SupportRecord
from dashboard.kube import about
from dashboard.kube.client import Client
from dashboard.kube.credentials import require_context
from dashboard.kube.errors import Forbidden, KubeError, NoAnswer
from dashboard.kube.kinds import DEPLOYMENT, Kind, Right
from dashboard.kube.sync import read_one
from dashboard.models import Cluster, Installation
from dashboard.schedulers.protocol import Source

_BUDGET_SECONDS = 120


def check_cluster(cluster: Cluster, context: str) -> list[Check]:
    """`cluster` is what is stored under that name, or a blank one. Touches no database."""
    checks: list[Check] = []
    try:
        require_polled(cluster, context)
        require_context(settings.KUBECONFIG, context)
        cluster.context = context
        with cluster.connect(_BUDGET_SECONDS) as client:
            checks.extend(_examine(client, cluster))
    except KubeError as error:
        checks.append(Check(Verdict.FAILED, str(error)))
    return checks


def _examine(client: Client, cluster: Cluster) -> Iterator[Check]:
    version = about.server_version(client) or "of an unknown version"
    yield Check(Verdict.OK, f"{client.server} is reachable, and runs Kubernetes {version}.")
    versions = discover(client)
    user = about.whoami(client)
    yield Check(Verdict.OK, f"We are {user or 'signed in, but the server does not say as whom'}.")
    uid = about.cluster_uid(client)
    identity.require_same_uid(cluster, uid)
    yield _right(about.CLUSTER_ID, bool(uid), "noticing another cluster at the same address")

    installations = [Installation(cluster, each) for each in installed(cluster, versions)]
    refusals = [_refusals(client, each, versions) for each in installations]
    # A poll leaves out a scheduler that it could never read, if it can read another.
    is_shut_out = [
        each.rules.name not in cluster.schedulers
        and all(refused[source] for source in each.rules.sources if source.required)
        for each, refused in zip(installations, refusals, strict=True)
    ]
    for each, refused, is_out in zip(installations, refusals, is_shut_out, strict=True):
        yield from _describe(client, each, versions)
        for source, refusal in refused.items():
            is_vital = source.is_vital(each.state_of(source.kind).was_read)
            fails = is_vital and (all(is_shut_out) or not is_out)
            yield _reading(each, source, refusal, fails)
        for right, loss in each.rules.action_rights(cluster.options(each.rules)).items():
            yield _right(right, about.may(client, right), loss)


def _describe(
    client: Client, installation: Installation, versions: Mapping[Kind, str]
) -> Iterator[Check]:
    rules = installation.rules
    own = (source.kind for source in rules.sources if not source.kind.is_built_in)
    apis = dict.fromkeys(f"{kind.group}/{versions[kind]}" for kind in own if kind in versions)
    images = about.images(client, *rules.deployment)
    yield Check(Verdict.OK, f"{rules.title} is installed, and serves {', '.join(apis)}.")
    yield Check(
        Verdict.OK,
        f"{rules.title} runs {', '.join(images)}."
        if images
        else f"{rules.title}'s release is unknown. Only this line needs "
        f"{Right('get', DEPLOYMENT, *rules.deployment)}.",
    )
    options, found = installation.cluster.options(rules), {}
    for source in rules.sources:
        if the_one := source.the_one(options):
            parse = partial(parse_object, rules, source.kind)
            try:
                read = read_one(client, source.kind, *the_one, parse).present
            except Forbidden:
                continue
            found[source.kind] = [each for each in read if isinstance(each, SupportRecord)]
    setup = rules.set_up(options, found)
    if setup.policy_fault:
        yield Check(Verdict.LIMITED, setup.policy_fault)
    for title, fact in setup.facts.items():
        yield Check(Verdict.OK, f"{rules.title}'s {title.lower()}: {fact}.")


def _refusals(
    client: Client, installation: Installation, versions: Mapping[Kind, str]
) -> dict[Source, str]:
    """For each kind that a poll would read, why it could not; empty if it could."""
    options = installation.cluster.options(installation.rules)
    return {
        source: _refusal(client, source.kind, versions[source.kind], source.the_one(options))
        for source in installation.rules.sources
        if source.kind in versions and (not source.named_by or source.the_one(options))
    }


def _refusal(client: Client, kind: Kind, version: str, the_one: tuple[str, str] | None) -> str:
    """It really reads, since more than RBAC can stand in the way."""
    try:
        if the_one:
            read_one(client, kind, *the_one, bytes)
            return ""
        client.get(Raw, kind.collection_path(version), {"limit": 1})
    except Forbidden:
        return "Missing"
    except NoAnswer:
        raise
    except KubeError as error:
        return f"{error} This fails"
    return "Missing the watch" if about.may(client, Right("watch", kind)) is False else ""


def _reading(installation: Installation, source: Source, refusal: str, fails: bool) -> Check:
    the_one = source.the_one(installation.cluster.options(installation.rules))
    right = Right("get", source.kind, *the_one) if the_one else Right("list and watch", source.kind)
    if not refusal:
        return Check(Verdict.OK, f"Granted: {right}.")
    verdict = Verdict.FAILED if fails else Verdict.LIMITED
    return Check(verdict, f"{refusal}: {right}. Lost without it: {source.loss}.")


def _right(right: Right, is_granted: bool | None, loss: str) -> Check:
    if is_granted:
        return Check(Verdict.OK, f"Granted: {right}.")
    state = "Missing" if is_granted is False else "The server does not tell"
    return Check(Verdict.LIMITED, f"{state}: {right}. Lost without it: {loss}.")
