"""Reads a scheduler's release, and whether it runs, from its own Deployment."""

from collections.abc import Mapping, Sequence

from msgspec import DecodeError, Raw, convert, json, to_builtins

from dashboard.domain.records import DeploymentStatus, SupportRecord, releases_for_tag
from dashboard.kube.kinds import DEPLOYMENT, Kind, PartialObjectMetadata
from dashboard.schedulers.base import NAMED_OBJECT, Option, Options, Source, Table
from dashboard.schedulers.wire import Condition, Metadata, Wire, find_condition, in_utc

_OPTION = "deployment"
_LONGEST_TAG = 128


class _Spec(Wire, frozen=True):
    replicas: int | None = None


class _Status(Wire, frozen=True):
    observed_generation: int | None = None
    replicas: int | None = None
    unavailable_replicas: int | None = None
    available_replicas: int | None = None
    conditions: tuple[Condition, ...] | None = None


class _Deployment(Wire, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status | None = None


def deployment_option(default: str) -> Option:
    """`default` is the NAMESPACE/NAME under which upstream installs it."""
    return Option(_OPTION, default, *NAMED_OBJECT)


def deployment_source(option: Option) -> Source:
    loss = "the scheduler's release, which can then only be narrowed down, and whether it is down"
    return Source(DEPLOYMENT, Table.SETUP, loss, named_by=option, is_quiet=True)


def parse_deployment(raw: bytes | Raw, image: str, container: str) -> SupportRecord:
    """Read the release from the scheduler's container, and never from a sidecar.

    `image` is the last part of upstream's repository, and `container` the end of upstream's name
    for the container. A mirror may change the one, and a vendor the other.
    """
    containers = []
    match json.decode(raw):
        case {"spec": {"template": {"spec": {"containers": list(listed)}}}}:
            specs = (spec for spec in listed if isinstance(spec, dict))
            containers = [(str(spec.get("name")), str(spec.get("image"))) for spec in specs]
    candidates = (
        [reference for _, reference in containers if _name_and_tag(reference)[0] == image],
        [reference for name, reference in containers if name.endswith(container)],
        [reference for _, reference in containers],
    )
    tag = next((_name_and_tag(images[0])[1] for images in candidates if len(images) == 1), "")
    is_release = len(tag) <= _LONGEST_TAG and tag.isprintable() and releases_for_tag(tag)
    name = json.decode(raw, type=PartialObjectMetadata).metadata.name
    facts = {"release": tag} if is_release else {}
    if status := _parse_status(raw):
        facts["status"] = to_builtins(status)
    return SupportRecord(name, facts)


def _parse_status(raw: bytes | Raw) -> DeploymentStatus | None:
    """Tell whether a replica is available, or return None if the manifest does not show that."""
    try:
        deployment = json.decode(raw, type=_Deployment)
    except DecodeError:
        return None
    name, status = deployment.metadata.namespaced_name, deployment.status or _Status()
    # The condition Available is false with too few replicas, although one is enough to schedule.
    if status.available_replicas:
        return DeploymentStatus(name, is_available=True)
    if deployment.spec.replicas == 0:
        return DeploymentStatus(name, is_available=False, is_scaled_to_zero=True)
    available = find_condition(status.conditions or (), "Available")
    if status == _Status():
        return None
    since = available.last_transition_time if available and not available.holds else None
    return DeploymentStatus(name, is_available=False, unavailable_since=in_utc(since))


def status_of(deployment: SupportRecord | None) -> DeploymentStatus | None:
    return convert(deployment.facts.get("status") if deployment else None, DeploymentStatus | None)


def named_deployment(
    options: Options, objects: Mapping[Kind, Sequence[SupportRecord]]
) -> SupportRecord | None:
    records = objects.get(DEPLOYMENT, ())
    return next(
        (record for record in records if options[_OPTION].endswith(f"/{record.name}")), None
    )


def release_in(options: Options, objects: Mapping[Kind, Sequence[SupportRecord]]) -> str | None:
    deployment = named_deployment(options, objects)
    return deployment.facts.get("release") if deployment else None


def _name_and_tag(reference: str) -> tuple[str, str]:
    """Return the last part of the repository, and the tag. A host's port is no tag."""
    name, _, tag = reference.partition("@")[0].rpartition("/")[2].partition(":")
    return name, tag
