"""Which of our kinds a server has, and in which version."""

from collections.abc import Collection

from msgspec import Struct

from dashboard.kube.client import Client
from dashboard.kube.kinds import Kind, api_path


class _Version(Struct):
    version: str


class _Group(Struct, rename="camel"):
    name: str
    versions: list[_Version]
    preferred_version: _Version | None = None


class _Groups(Struct):
    groups: list[_Group]


class _Resource(Struct):
    name: str


class _Resources(Struct):
    resources: list[_Resource]


def served_versions(client: Client, kinds: Collection[Kind]) -> dict[Kind, str]:
    """For each kind that is served, the version that the server likes best of those we can read."""
    found = {kind: kind.versions[0] for kind in kinds if kind.is_built_in}
    for group in client.get(_Groups, "/apis").groups:
        for entry in filter(None, [group.preferred_version, *group.versions]):
            wanted = [
                kind
                for kind in kinds
                if kind.group == group.name and entry.version in kind.versions and kind not in found
            ]
            if wanted:
                served = client.get(_Resources, api_path(group.name, entry.version)).resources
                plurals = {resource.name for resource in served}
                found |= {kind: entry.version for kind in wanted if kind.plural in plurals}
    return found
