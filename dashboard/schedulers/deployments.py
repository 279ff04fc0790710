"""Reads a scheduler's release from the image of its own Deployment."""

from collections.abc import Mapping, Sequence

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord, releases_for_tag
from dashboard.kube.kinds import DEPLOYMENT, Kind, PartialObjectMetadata
from dashboard.schedulers.base import NAMED_OBJECT, Option, Options, Source, Table

_OPTION = "deployment"
_LONGEST_TAG = 128


def deployment_option(default: str) -> Option:
    """`default` is the NAMESPACE/NAME under which upstream installs it."""
    return Option(_OPTION, default, *NAMED_OBJECT)


def deployment_source(option: Option) -> Source:
    loss = "the scheduler's release, which can then only be narrowed down"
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
    return SupportRecord(name, {"release": tag} if is_release else {})


def release_in(options: Options, objects: Mapping[Kind, Sequence[SupportRecord]]) -> str | None:
    for deployment in objects.get(DEPLOYMENT, ()):
        if options[_OPTION].endswith(f"/{deployment.name}"):
            return deployment.facts.get("release")
    return None


def _name_and_tag(reference: str) -> tuple[str, str]:
    """Return the last part of the repository, and the tag. A host's port is no tag."""
    name, _, tag = reference.partition("@")[0].rpartition("/")[2].partition(":")
    return name, tag
