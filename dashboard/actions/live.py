"""The objects on the cluster itself, as opposed to our copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import NamedTuple, Self, TypeVar

from msgspec import Raw, Struct, ValidationError

from dashboard.actions.errors import (
    ClusterFailed,
    Conflict,
    Gone,
    OutcomeUnknown,
    SchedulerDown,
    as_action_error,
)
from dashboard.collect.lease import Lease
from dashboard.domain.edits import Subject
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord
from dashboard.kube.about import served_versions, whoami
from dashboard.kube.client import Body, Client, Query
from dashboard.kube.errors import KubeError, NoAnswer, NotFound, Outdated, ServerFailed
from dashboard.kube.kinds import Kind, Right
from dashboard.models import Installation
from dashboard.models.audit import Target
from dashboard.schedulers.changes import (
    Form,
    Json,
    Judgement,
    ObjectRef,
    Prerequisite,
    WriteRequest,
)
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.wire import ManagedMetadata, OwnerReference

T = TypeVar("T")

BUDGET_SECONDS = 120


class _LiveMetadata(ManagedMetadata, frozen=True):
    resource_version: str = ""
    owner_references: tuple[OwnerReference, ...] = ()


class _LiveObject(Struct):
    metadata: _LiveMetadata


class _LiveList(Struct):
    items: list[Json] | None = None


class LiveRecord(NamedTuple):
    record: Subject
    version: int
    metadata: _LiveMetadata


class PreparedRequest(NamedTuple):
    """A request as it goes over the wire."""

    request: WriteRequest
    method: str
    path: str
    body: Body
    is_dry: bool


class LiveCluster:
    """It connects at its first use."""

    def __init__(self, installation: Installation, lease: Lease | None = None) -> None:
        self.cluster, self.adapter = installation.cluster, installation.adapter
        self._lease = lease
        self._versions: dict[Kind, str | None] = {}
        self._to_close = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._to_close.close()

    @property
    def server(self) -> str:
        return self._client.server

    @cached_property
    def identity(self) -> str:
        with self._asking():
            name = self._run(partial(whoami, self._client))
        return name or f"the user of the context {self.cluster.context}"

    def read(self, target: Target, uid: str) -> LiveRecord:
        place = self.adapter.actor.place(target.record)
        raw, metadata = self._get(place)
        record = parse_object(self.adapter, place.kind, raw)
        subject = record.workload if isinstance(record, WorkloadPart) else record
        if not isinstance(subject, QueueRecord | WorkloadRecord):
            raise Conflict(f"{target} can no longer be read as a {place.kind.name}.")
        if subject.uid != uid:
            raise Gone(
                f"{target} is another object than was meant: it was made again, or the context "
                "leads to another cluster. Look at it again after the next poll."
            )
        with self._asking():
            version = self._client.decode(int, metadata.resource_version.encode())
        return LiveRecord(subject, version, metadata)

    def patched_metadata(self, request: WriteRequest, found: LiveRecord) -> _LiveMetadata:
        """The object that was read, or else the job that owns it."""
        if request.form == Form.CREATE or request.place == self.adapter.actor.place(found.record):
            return found.metadata
        _, job = self._get(request.place)
        if all(owner.uid != job.uid for owner in found.metadata.owner_references):
            raise Gone(f"The {request.place.kind.name} {job.name} was made again meanwhile.")
        return job

    def prepare(self, request: WriteRequest, version: str | None = None) -> PreparedRequest:
        """With no version it is a dry run. With one, the server refuses any other."""
        body, (kind, namespace, _) = request.body, request.place
        if request.form == Form.CREATE:
            path = kind.collection_path(kind.versions[0], namespace)
            return PreparedRequest(request, "POST", path, body, version is None)
        if version and isinstance(body, list):
            # First, so that a new version gives a conflict and not a failed test.
            body = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *body]
        elif version and isinstance(body, dict):
            body = body | {"metadata": body.get("metadata", {}) | {"resourceVersion": version}}
        path = self._path(request.place) + "/status" * (request.form == Form.APPLY_STATUS)
        return PreparedRequest(request, "PATCH", path, body, version is None)

    def send(self, call: PreparedRequest) -> None:
        """Raises Outdated if the object has moved on."""
        request, creates = call.request, call.request.form == Form.CREATE
        query: Query = {"fieldManager": request.field_manager}
        query |= {} if creates else {"fieldValidation": "Strict"}
        query |= {"force": "true"} if request.form == Form.APPLY_STATUS else {}
        query |= {"dryRun": "All"} if call.is_dry else {}
        right = request.right._replace(name="")
        try:
            self._run(
                partial(self._client.write, call.method, call.path, query, call.body, request.form)
            )
        except KubeError as error:
            if isinstance(error, Outdated) and not call.is_dry:
                raise
            failure = as_action_error(error, self.adapter.title, self.identity, right)
            may_have_landed = isinstance(error, NoAnswer | ServerFailed) and not call.is_dry
            if may_have_landed and not isinstance(failure, SchedulerDown):
                raise OutcomeUnknown(
                    "Outcome unknown: the change may or may not have arrived. "
                    f"A poll will tell. {error}"
                ) from error
            if isinstance(error, NotFound):
                raise ClusterFailed(f"{error} {request.if_not_found}".strip()) from error
            raise failure from error

    def check_prerequisite(self, prerequisite: Prerequisite) -> Judgement:
        found: dict[Kind, Sequence[Json]] = {}
        for kind in prerequisite.lists:
            with self._asking(Right("list", kind)):
                try:
                    path = kind.collection_path(kind.versions[0])
                    found[kind] = self._run(partial(self._client.get, _LiveList, path)).items or []
                except NotFound:  # This Kubernetes is older than the kind.
                    found[kind] = []
        self._discover(prerequisite.may_be_served)
        try:
            return prerequisite.judge(
                found, [kind for kind in prerequisite.may_be_served if self._versions[kind]]
            )
        except ValidationError as error:
            raise ClusterFailed(f"It cannot be told {prerequisite.what}: {error}") from error

    @cached_property
    def _client(self) -> Client:
        with self._asking():
            client = self._run(partial(self.cluster.connect, BUDGET_SECONDS))
        return self._to_close.enter_context(client)

    def _run(self, desired: Callable[[], T]) -> T:
        return self._lease.during(desired) if self._lease else desired()

    @contextmanager
    def _asking(self, right: Right | None = None) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            identity = self.identity if right and error.status == 403 else ""
            raise as_action_error(error, self.adapter.title, identity, right) from error

    def _discover(self, kinds: Sequence[Kind]) -> None:
        if new := [kind for kind in kinds if kind not in self._versions]:
            with self._asking():
                served = self._run(partial(served_versions, self._client, new))
            self._versions |= {kind: served.get(kind) for kind in new}

    def _path(self, place: ObjectRef) -> str:
        self._discover([place.kind])
        if (version := self._versions[place.kind]) is None:
            raise Conflict(f"{self.cluster} does not serve {place.kind.full_plural}.")
        return place.kind.object_path(version, place.namespace, place.name)

    def _get(self, place: ObjectRef) -> tuple[Raw, _LiveMetadata]:
        with self._asking(Right("get", place.kind, place.namespace)):
            try:
                raw = self._run(partial(self._client.get, Raw, self._path(place)))
            except NotFound as error:
                raise Gone(
                    f"The {place.kind.name} {place.name} no longer exists on {self.cluster}."
                ) from error
            return raw, self._client.decode(_LiveObject, raw).metadata
