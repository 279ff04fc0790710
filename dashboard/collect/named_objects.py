"""Finds and reads a scheduler's single objects, such as its Deployment and its ConfigMap."""

from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import TypeVar

from msgspec import Raw

from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, KubeError, NotFound
from dashboard.kube.kinds import Kind
from dashboard.kube.packed_list import PackedList
from dashboard.kube.sync import KindChanges
from dashboard.models import Installation
from dashboard.schedulers.base import Source

T = TypeVar("T")


class NamedObjects:
    """Gets each object by its name, which needs no right to the others of its kind.

    An object is requested only once, however many threads ask for it."""

    def __init__(self, client: Client, installation: Installation) -> None:
        self._client, self._installation = client, installation
        self._answers: dict[tuple[Kind, str, str], Raw | KubeError] = {}
        self._lock = Lock()

    def place_of(self, source: Source) -> tuple[str, str] | None:
        """Return the namespace and name of the source's only object, if it has one."""
        options = self._installation.cluster.options(self._installation.adapter)
        if source.locate and (option := source.named_by) and options[option.name] == option.default:
            options[option.name] = source.locate(options, self._get_if_allowed)
        return source.only_object(options)

    def read(
        self, kind: Kind, namespace: str, name: str, parse: Callable[[Raw], T]
    ) -> KindChanges[T]:
        try:
            return KindChanges(PackedList([parse(self._get(kind, namespace, name))]), complete=True)
        except NotFound:
            return KindChanges(complete=True)

    def _get_if_allowed(self, kind: Kind, place: str) -> bytes | None:
        """Let any other error through, so that a passing fault does not move the search on."""
        namespace, _, name = place.partition("/")
        with suppress(NotFound, Forbidden):
            return bytes(self._get(kind, namespace, name))
        return None

    def _get(self, kind: Kind, namespace: str, name: str) -> Raw:
        key = kind, namespace, name
        with self._lock:
            if key not in self._answers:
                path = kind.object_path(kind.versions[0], namespace, name)
                try:
                    self._answers[key] = self._client.get(Raw, path)
                except KubeError as error:
                    self._answers[key] = error
        if isinstance(answer := self._answers[key], KubeError):
            raise answer
        return answer
