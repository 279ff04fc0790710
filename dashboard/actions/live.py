"""Reads and writes objects on the API server, as opposed to their stored copies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import NamedTuple, ParamSpec, Self, TypeVar

from msgspec import Raw, Struct, ValidationError

from dashboard.actions import errors
from dashboard.actions.errors import ClusterFailed, Conflict, Gone, OutcomeUnknown, SchedulerDown
from dashboard.collect.lease import Lease
from dashboard.domain.edits import TargetRecord
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord
from dashboard.kube.client import Body, Client, Query
from dashboard.kube.discovery import served_versions, whoami
from dashboard.kube.errors import KubeError, NoAnswer, NotFound, ServerFailed, VersionConflict
from dashboard.kube.kinds import Kind, Right
from dashboard.models import Installation
from dashboard.models.audit import Target
from dashboard.schedulers import changes
from dashboard.schedulers.changes import BodyType, Json, ObjectRef, WriteRequest
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.wire import ManagedMetadata, OwnerReference

P = ParamSpec("P")
T = TypeVar("T")

BUDGET_SECONDS = 120
_MAY_HAVE_ARRIVED = "Outcome unknown: the change may or may not have arrived. A poll will tell."


class _LiveMetadata(ManagedMetadata, frozen=True):
    resource_version: str = ""
    owner_references: tuple[OwnerReference, ...] = ()


class _LiveObject(Struct):
    metadata: _LiveMetadata


class _LiveList(Struct):
    items: list[Json] | None = None


class LiveRecord(NamedTuple):
    record: TargetRecord
    version: int  # The resourceVersion.
    metadata: _LiveMetadata


class PreparedRequest(NamedTuple):
    """Holds a request exactly as it is sent to the API server."""

    request: WriteRequest
    method: str
    path: str
    body: Body
    is_dry: bool


class LiveCluster:
    """Talks to one cluster, and connects on first use. It renews the lease during each request."""

    def __init__(self, installation: Installation, lease: Lease | None = None) -> None:
        self.cluster, self.adapter = installation.cluster, installation.adapter
        self._lease = lease
        self._versions: dict[Kind, str | None] = {}
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def server(self) -> str:
        return self._client.server

    @cached_property
    def identity(self) -> str:
        """Return the user name that the API server knows Queuedeck by."""
        with self._translating_errors():
            name = self._call(whoami, self._client)
        return name or f"the user of the context {self.cluster.context}"

    def read(self, target: Target, uid: str) -> LiveRecord:
        """Read the object. Raise Gone if it was deleted, or no longer has this UID."""
        ref = self.adapter.actor.ref(target.record)
        raw, metadata = self._get(ref)
        record = parse_object(self.adapter, ref.kind, raw)
        subject = record.workload if isinstance(record, WorkloadPart) else record
        if not isinstance(subject, QueueRecord | WorkloadRecord):
            raise Conflict(f"{target} can no longer be read as a {ref.kind.name}.")
        if subject.uid != uid:
            raise Gone(
                f"{target} is another object than was meant: it was made again, or the context "
                "leads to another cluster. Look at it again after the next poll."
            )
        with self._translating_errors():
            version = self._client.decode(int, metadata.resource_version.encode())
        return LiveRecord(subject, version, metadata)

    def patched_metadata(self, request: WriteRequest, current: LiveRecord) -> _LiveMetadata:
        """Return the metadata of what the request writes: the object, or the job that owns it."""
        if request.form == BodyType.CREATE or request.ref == self.adapter.actor.ref(current.record):
            return current.metadata
        _, job = self._get(request.ref)
        if all(owner.uid != job.uid for owner in current.metadata.owner_references):
            raise Gone(f"The {request.ref.kind.name} {job.name} was made again meanwhile.")
        return job

    def prepare(self, request: WriteRequest, version: str | None = None) -> PreparedRequest:
        """Make the request conditional on a resourceVersion. Without one, it is a dry run."""
        body, (kind, namespace, _) = request.body, request.ref
        if request.form == BodyType.CREATE:
            path = kind.collection_path(kind.versions[0], namespace)
            return PreparedRequest(request, "POST", path, body, version is None)
        if version and isinstance(body, list):
            # It comes first, so that a new version gives a conflict and not a failed `test`.
            body = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *body]
        elif version and isinstance(body, dict):
            body = body | {"metadata": body.get("metadata", {}) | {"resourceVersion": version}}
        path = self._path(request.ref)
        if request.form == BodyType.APPLY_STATUS:
            path += "/status"
        return PreparedRequest(request, "PATCH", path, body, version is None)

    def send(self, call: PreparedRequest) -> None:
        """Send the request. Raise Outdated if the resourceVersion has changed, or ActionError."""
        request = call.request
        query: Query = {"fieldManager": request.field_manager}
        if request.form != BodyType.CREATE:
            query["fieldValidation"] = "Strict"
        if request.form == BodyType.APPLY_STATUS:
            query["force"] = "true"
        if call.is_dry:
            query["dryRun"] = "All"
        right = request.right._replace(name="")
        try:
            self._call(self._client.write, call.method, call.path, query, call.body, request.form)
        except KubeError as error:
            if isinstance(error, VersionConflict) and not call.is_dry:
                raise
            failure = errors.as_action_error(error, self.adapter.title, self.identity, right)
            may_have_landed = isinstance(error, NoAnswer | ServerFailed) and not call.is_dry
            if may_have_landed and not isinstance(failure, SchedulerDown):
                raise OutcomeUnknown(f"{_MAY_HAVE_ARRIVED} {error}") from error
            if isinstance(error, NotFound):
                raise ClusterFailed(f"{error} {request.if_not_found}".strip()) from error
            raise failure from error

    def check_prerequisite(self, prerequisite: changes.Prerequisite) -> changes.CheckResult:
        """List the objects that the prerequisite depends on, and run its check on them."""
        objects: dict[Kind, Sequence[Json]] = {}
        for kind in prerequisite.lists:
            with self._translating_errors(Right("list", kind)):
                try:
                    path = kind.collection_path(kind.versions[0])
                    objects[kind] = self._call(self._client.get, _LiveList, path).items or []
                except NotFound:  # This Kubernetes is older than the kind.
                    objects[kind] = []
        self._discover(prerequisite.may_be_served)
        served = [kind for kind in prerequisite.may_be_served if self._versions[kind]]
        try:
            return prerequisite.check(objects, served)
        except ValidationError as error:
            raise ClusterFailed(f"It cannot be told {prerequisite.what}: {error}") from error

    @cached_property
    def _client(self) -> Client:
        with self._translating_errors():
            client = self._call(self.cluster.connect, BUDGET_SECONDS)
        return self._exit_stack.enter_context(client)

    def _call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        request = partial(function, *args, **kwargs)
        return self._lease.during(request) if self._lease else request()

    @contextmanager
    def _translating_errors(self, right: Right | None = None) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            identity = self.identity if right and error.status == 403 else ""
            raise errors.as_action_error(error, self.adapter.title, identity, right) from error

    def _discover(self, kinds: Sequence[Kind]) -> None:
        """Find out once which API version of each kind the cluster serves."""
        if unknown_kinds := [kind for kind in kinds if kind not in self._versions]:
            with self._translating_errors():
                served = self._call(served_versions, self._client, unknown_kinds)
            self._versions |= {kind: served.get(kind) for kind in unknown_kinds}

    def _path(self, ref: ObjectRef) -> str:
        self._discover([ref.kind])
        if (version := self._versions[ref.kind]) is None:
            raise Conflict(f"{self.cluster} does not serve {ref.kind.full_plural}.")
        return ref.kind.object_path(version, ref.namespace, ref.name)

    def _get(self, ref: ObjectRef) -> tuple[Raw, _LiveMetadata]:
        with self._translating_errors(Right("get", ref.kind, ref.namespace)):
            try:
                raw = self._call(self._client.get, Raw, self._path(ref))
            except NotFound as error:
                message = f"The {ref.kind.name} {ref.name} no longer exists on {self.cluster}."
                raise Gone(message) from error
            return raw, self._client.decode(_LiveObject, raw).metadata
