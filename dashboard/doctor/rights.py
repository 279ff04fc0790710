"""What we may read and do in a cluster, and what a poll makes of each refusal."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec import Raw

from dashboard.doctor.checks import Check, CheckStatus
from dashboard.kube import about
from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, KubeError, NotConfigured, Unauthorized, Unreachable
from dashboard.kube.kinds import Kind, Right
from dashboard.kube.sync import read_one
from dashboard.kube.threads import in_thread
from dashboard.models import Installation
from dashboard.schedulers.base import Source

T = TypeVar("T")

_OF_THE_WHOLE_CLUSTER = (NotConfigured, Unauthorized, Unreachable)


class ProbeResult(Enum):
    GRANTED = auto()
    REFUSED = auto()
    NO_WATCH = auto()
    BROKEN = auto()


class Probe(NamedTuple):
    access: ProbeResult
    error: str = ""


def if_told(ask: Callable[[], T]) -> T | None:
    """For a question whose failure would not fail a poll."""
    try:
        return ask()
    except _OF_THE_WHOLE_CLUSTER:
        raise
    except KubeError:
        return None


def check_right(client: Client, right: Right, purpose: str) -> Check:
    """For a right that polls can do without."""
    is_granted = if_told(partial(about.may, client, right))
    if is_granted:
        return Check(CheckStatus.OK, f"Granted: {right}, for {purpose}.")
    state = "Missing" if is_granted is False else "The server does not say whether we have"
    return Check(CheckStatus.LIMITED, f"{state}: {right}. Lost without it: {purpose}.")


def probe_sources(
    client: Client, installation: Installation, versions: Mapping[Kind, str]
) -> dict[Source, Probe]:
    """Of each kind that a poll would read."""
    options = installation.cluster.options(installation.adapter)
    pending = {
        source: in_thread(
            partial(
                _probe,
                client,
                Right("watch", source.kind, installation.cluster.namespace),
                versions[source.kind],
                source.the_one(options),
            )
        )
        for source in installation.sources
        if source.kind in versions and (not source.named_by or source.the_one(options))
    }
    return {source: probe.result() for source, probe in pending.items()}


def check_source(
    installation: Installation, source: Source, probe: Probe, *, is_left_out: bool
) -> Check:
    the_one = source.the_one(installation.cluster.options(installation.adapter))
    listing = Right("list and watch", source.kind, installation.cluster.namespace)
    right = Right("get", source.kind, *the_one) if the_one else listing
    match probe.access:
        case ProbeResult.GRANTED:
            return Check(CheckStatus.OK, f"Granted: {right}.")
        case ProbeResult.REFUSED:
            text = f"Missing: {right}."
            fails = source.is_vital
        case ProbeResult.NO_WATCH:
            text = f"Missing: {listing._replace(verb='watch')}, which follows the first list."
            fails = source.is_vital
        case ProbeResult.BROKEN:
            text = f"Cannot read {source.kind.full_plural}. {probe.error}"
            fails = source.bears_on_stats
    verdict = CheckStatus.FAILED if fails and not is_left_out else CheckStatus.LIMITED
    return Check(verdict, f"{text} Lost without it: {source.loss}.")


def _probe(client: Client, watch: Right, version: str, the_one: tuple[str, str] | None) -> Probe:
    """It really reads, since more than RBAC can stand in the way."""
    try:
        if the_one:
            read_one(client, watch.kind, *the_one, bytes)
            return Probe(ProbeResult.GRANTED)
        client.get(Raw, watch.kind.collection_path(version, watch.namespace), {"limit": 1})
    except _OF_THE_WHOLE_CLUSTER:
        raise
    except Forbidden:
        return Probe(ProbeResult.REFUSED)
    except KubeError as error:
        return Probe(ProbeResult.BROKEN, str(error))
    may_watch = if_told(partial(about.may, client, watch))
    return Probe(ProbeResult.NO_WATCH if may_watch is False else ProbeResult.GRANTED)
