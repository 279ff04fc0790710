"""Asks each cluster what a user may do there, by SubjectAccessReview, and caches that briefly.

Kubernetes has no request for "the namespaces in which this user may list", so each namespace takes
a review. RoleBindings tell which are worth asking about, and only a review decides."""

import logging
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Lock, Semaphore
from typing import Any, NamedTuple
from weakref import finalize

from django.conf import settings
from django.db.models import Max

from dashboard.kube import discovery
from dashboard.kube.discovery import AccessReviewStatus, UserInfo
from dashboard.kube.errors import Forbidden, KubeError, NoAnswer, NotConfigured, NotFound
from dashboard.kube.kinds import NAMESPACE, Kind, Right
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster, DeletedNamespace, Identity, SupportObject
from dashboard.schedulers.base import Scheduler

logger = logging.getLogger(__name__)

EVERYWHERE = ""  # In a review, the empty namespace means all namespaces.

RENEW_SECONDS = 25  # An older answer is asked for again, while it is still used.
VALID_SECONDS = 45  # With a page's next refresh, a removed right has gone within a minute.
_RETRY_SECONDS = 5
_REFUSAL_SECONDS = 300  # How long a refusal counts where RoleBindings cannot be listed.
_BINDINGS_SECONDS = 15
_CONNECTION_SECONDS = 30  # The kubeconfig is then read again.
_BUDGET_SECONDS = 120
_SHORT_WAIT_SECONDS, _LONG_WAIT_SECONDS = 3, 10
_OTHER_NAMESPACES = 20  # Each renewal also tries these, as a webhook may allow what no role does.
_REVIEWS_PER_THREAD = 20
_MAX_THREADS = 4  # For the reviews of one user.
_MAX_AT_ONCE = 16  # Reviews in flight on one cluster.
_MAX_USERS = 5000
_NEVER = float("-inf")
_Decisions = dict[Right, AccessReviewStatus]


class ReviewFailed(Exception):
    """The cluster has not said what the user may do. Its message quotes nothing from it."""


@dataclass(frozen=True)
class Visibility:
    """Says where one user may list the workloads of one cluster."""

    reasons: Mapping[str, str] = field(default_factory=dict)  # The API server's, by namespace.
    has_failed: bool = False
    asked_at: float = _NEVER

    @property
    def age(self) -> float:
        return time.monotonic() - self.asked_at


class _CachedReview(NamedTuple):
    is_allowed: bool
    asked_at: float


@dataclass
class _UserReviews:
    """Caches what one cluster has said about one user."""

    visibility: Visibility = Visibility()
    refused_at: dict[str, float] = field(default_factory=dict)  # By namespace.
    renewal: Future[None] | None = None
    renewal_began: float = 0
    last_deletion: int = 0  # The newest `DeletedNamespace` when the last renewal began.
    rights: dict[Right, _CachedReview] = field(default_factory=dict)


class _ReviewClient:
    """All users' reviews share this client. It closes once none of them refers to it."""

    def __init__(self, cluster: Cluster) -> None:
        self.opened_at = time.monotonic()
        self.client = cluster.connect(_BUDGET_SECONDS)
        finalize(self, self.client.__exit__)
        if cluster.uid and discovery.cluster_uid(self.client) not in ("", cluster.uid):
            raise NotConfigured("Its context now leads to a different cluster.")
        self._requests = Semaphore(_MAX_AT_ONCE)
        self._listing = Lock()
        self._bindings: dict[tuple[str, str], set[str]] | None = None
        self._listed_at = _NEVER

    def review(self, user: UserInfo, right: Right) -> AccessReviewStatus:
        with self._requests:
            return discovery.review_access(self.client, user, right)

    def bound_namespaces(self, user: UserInfo) -> set[str] | None:
        """Return where a RoleBinding names the user or a group of theirs, or None if unknown."""
        with self._listing:
            if time.monotonic() - self._listed_at > _BINDINGS_SECONDS:
                self._listed_at, self._bindings = time.monotonic(), None
                with suppress(Forbidden, NotFound):
                    self._bindings = discovery.bound_namespaces(self.client)
            bindings = self._bindings
        if bindings is None:
            return None
        subjects = [("User", user.username), *(("Group", group) for group in user.groups)]
        return {name for subject in subjects for name in bindings.get(subject, ())}


_lock = Lock()
_long_waits = Semaphore(4)  # This is half of the threads of `serve`.
_answers: dict[tuple[int, UserInfo], _UserReviews] = {}  # The least recently used comes first.
_connections: dict[int, _ReviewClient] = {}
_failures: dict[int, float] = {}  # By cluster: when a review last failed, until one succeeds.


def is_enabled(cluster: Cluster) -> bool:
    return not cluster.is_dump and cluster.setting(settings.RBAC) == "true"


def user_info(identity: Identity, cluster: Cluster, groups: Iterable[str]) -> UserInfo | None:
    """Return the user and groups that the cluster's API server would see, or None if unusable."""
    claim = "sub" if identity.is_of_proxy else username_claim(cluster)
    name = identity.subject if claim == "sub" else identity.username_claims.get(claim)
    if not name:
        return None
    username = username_prefix(cluster, "" if identity.is_of_proxy else identity.issuer) + name
    prefixed = sorted(groups_prefix(cluster) + group for group in groups)
    # Kubernetes keeps `system:` for itself, and nobody is to get it through a user or group name.
    if username.startswith("system:"):
        return None
    usable = (group for group in prefixed if not group.startswith("system:"))
    return UserInfo(username, (*usable, "system:authenticated"))


def username_claim(cluster: Cluster) -> str:
    return cluster.setting(settings.RBAC_USERNAME_CLAIM) or "sub"


def username_prefix(cluster: Cluster, issuer: str) -> str:
    """Return the prefix, whose default is that of the API server's --oidc-username-prefix."""
    if prefix := cluster.setting(settings.RBAC_USERNAME_PREFIX):
        return "" if prefix == "-" else prefix
    return f"{issuer}#" if issuer and username_claim(cluster) != "email" else ""


def groups_prefix(cluster: Cluster) -> str:
    prefix = cluster.setting(settings.RBAC_GROUPS_PREFIX)
    return "" if prefix == "-" else prefix


def workload_kinds(schedulers: Iterable[Scheduler]) -> list[Kind]:
    """Return the kinds of which a user must be able to list one, to see a namespace."""
    sources = [source for scheduler in schedulers for source in scheduler.sources]
    return [source.kind for source in sources if source.is_workload and not source.is_extra_part]


def visibilities(users: Mapping[Cluster, UserInfo]) -> dict[Cluster, Visibility]:
    """Return where the user may list workloads, by cluster. Wait only where that has expired."""
    cached = {cluster: _cached_answers(cluster, user) for cluster, user in users.items()}
    for cluster, answers in cached.items():
        _forget_deleted(cluster, answers)
        _renew_if_due(cluster, users[cluster], answers)
    by_cluster = {}
    for cluster, answers in cached.items():
        if answers.renewal and answers.visibility.age > VALID_SECONDS:
            _wait(answers.renewal, answers.renewal_began)
        visibility = answers.visibility
        is_valid = visibility.age <= VALID_SECONDS
        by_cluster[cluster] = visibility if is_valid else Visibility(has_failed=True)
    return by_cluster


def missing_rights(
    cluster: Cluster, user: UserInfo, rights: Iterable[Right], *, max_age: float = RENEW_SECONDS
) -> list[Right]:
    """Return those of the rights that the user lacks. Raise ReviewFailed."""
    wanted = list(dict.fromkeys(rights))
    if len(wanted) > _REVIEWS_PER_THREAD:  # Try the cluster-wide rights first, which are fewer.
        widened = {right: right._replace(namespace="", name="") for right in wanted}
        denied = _denied_rights(cluster, user, set(widened.values()), max_age)
        wanted = [right for right in wanted if widened[right] in denied]
    return _denied_rights(cluster, user, wanted, max_age)


def granted_rights(cluster: Cluster, user: UserInfo, rights: Sequence[Right]) -> dict[Right, str]:
    """Review the rights afresh. Return the allowed ones, with reasons. Raise ReviewFailed."""
    decisions = _review_in_time(cluster, user, rights)
    return {right: decisions[right].reason for right in rights if decisions[right].allowed}


def _denied_rights(
    cluster: Cluster, user: UserInfo, rights: Collection[Right], max_age: float
) -> list[Right]:
    """Return the rights that are denied. Review those with no answer younger than `max_age`."""
    answers, now = _cached_answers(cluster, user), time.monotonic()
    cached = answers.rights.items()
    known = {right: answer for right, answer in cached if now - answer.asked_at < max_age}
    if unknown := [right for right in rights if right not in known]:
        failed_at = _failures.get(cluster.pk, _NEVER)
        if max_age and time.monotonic() - failed_at < _RETRY_SECONDS:  # Back off after a failure.
            raise _review_failed(cluster)
        for right, decision in _review_in_time(cluster, user, unknown).items():
            known[right] = _CachedReview(decision.allowed, now)
        answers.rights = known
    return [right for right in rights if not known[right].is_allowed]


def _review_in_time(cluster: Cluster, user: UserInfo, rights: Sequence[Right]) -> _Decisions:
    future = in_thread(partial(_review, cluster, user, rights))
    if not _wait(future, time.monotonic()):
        _record_failure(cluster, NoAnswer("It did not answer in time."))
        raise _review_failed(cluster)
    return future.result()


def _wait(future: Future[Any], began: float) -> bool:
    """Wait for the future, and tell whether it has ended.

    Only a few requests wait long, so that a slow cluster cannot hold every web server thread."""

    def ends_within(seconds: float) -> bool:
        return bool(wait([future], max(0, began + seconds - time.monotonic())).done)

    if ends_within(_SHORT_WAIT_SECONDS) or not _long_waits.acquire(blocking=False):
        return future.done()
    try:
        return ends_within(_LONG_WAIT_SECONDS)
    finally:
        _long_waits.release()


def _cached_answers(cluster: Cluster, user: UserInfo) -> _UserReviews:
    """Return the user's cached reviews. A full cache drops the least recently used user."""
    key = cluster.pk, user
    with _lock:
        answers = _answers[key] = _answers.pop(key) if key in _answers else _UserReviews()
        if len(_answers) > _MAX_USERS:
            del _answers[next(iter(_answers))]
    return answers


def _forget_deleted(cluster: Cluster, answers: _UserReviews) -> None:
    """Drop the cached visibility if a namespace in it was deleted, as its name may be reused."""
    if names := answers.visibility.reasons.keys() - {EVERYWHERE}:
        deleted = DeletedNamespace.objects.filter(cluster=cluster, pk__gt=answers.last_deletion)
        if names.intersection(deleted.values_list("name", flat=True)):
            answers.visibility = Visibility()


def _renew_if_due(cluster: Cluster, user: UserInfo, answers: _UserReviews) -> None:
    """Start to review the user's visibility in the background, if the last answer is old."""

    def is_due() -> bool:
        last = answers.visibility
        is_running = answers.renewal is not None and not answers.renewal.done()
        return not is_running and last.age > (_RETRY_SECONDS if last.has_failed else RENEW_SECONDS)

    if not is_due():
        return
    namespaces = _namespace_uids(cluster)  # Only this thread may use the database.
    last_deletion = DeletedNamespace.objects.aggregate(last=Max("pk", default=0))["last"]
    with _lock:
        if is_due():
            answers.renewal_began, answers.last_deletion = time.monotonic(), last_deletion
            answers.renewal = in_thread(partial(_renew, cluster, user, answers, namespaces))


def _namespace_uids(cluster: Cluster) -> dict[str, str]:
    """Return namespace UIDs by name, or none while a recreated one would go unnoticed by polls."""
    usable = (found for found in cluster.installations if found.state_of(NAMESPACE).is_usable)
    schedulers = [installation.adapter.name for installation in usable]
    stored = SupportObject.objects.filter(cluster=cluster, scheduler__in=schedulers)
    records = stored.filter(kind=NAMESPACE.name).values_list("record", flat=True)
    return {sys.intern(record.name): record.facts.get("uid", "") for record in records}


def _renew(cluster: Cluster, user: UserInfo, answers: _UserReviews, uids: dict[str, str]) -> None:
    """Review where the user may list workloads: first cluster-wide, then in single namespaces."""
    began, namespaces = answers.renewal_began, set(uids)
    try:
        reasons = _where_may_list(cluster, user, [EVERYWHERE])
        if not reasons:
            with _connected(cluster) as connection:
                bound = connection.bound_namespaces(user)
            asked = _namespaces_to_review(answers, namespaces, bound)
            reasons = _where_may_list(cluster, user, asked)
            asked_at = answers.refused_at | dict.fromkeys(asked, began)
            refused = namespaces.intersection(asked_at).difference(reasons)
            answers.refused_at = {name: asked_at[name] for name in refused}
            # A right in a recreated namespace must not show the stored rows of the earlier one.
            for name in reasons.keys() - answers.visibility.reasons.keys():
                if _was_recreated(cluster, name, uids[name]):
                    del reasons[name]
    except ReviewFailed:
        answers.visibility = Visibility(has_failed=True, asked_at=time.monotonic())
    else:
        answers.visibility = Visibility(reasons, asked_at=began)


def _was_recreated(cluster: Cluster, namespace: str, stored_uid: str) -> bool:
    """Tell whether the namespace has a new UID, which the next poll has yet to store."""
    with _connected(cluster) as connection:
        uid = discovery.namespace_uid(connection.client, namespace)
    return bool(uid and stored_uid) and uid != stored_uid


def _namespaces_to_review(
    answers: _UserReviews, namespaces: set[str], bound: set[str] | None
) -> list[str]:
    """Return the namespaces that are allowed or `bound` by a RoleBinding, and a few of the rest."""
    refused_at = {name: answers.refused_at.get(name, _NEVER) for name in namespaces}
    if bound is None:  # RoleBindings cannot be listed, so try all that were not refused lately.
        cutoff = answers.renewal_began - _REFUSAL_SECONDS
        bound = {name for name in namespaces if refused_at[name] < cutoff}
    likely = namespaces & (bound | answers.visibility.reasons.keys())
    unlikely = sorted(refused_at.keys() - likely, key=lambda name: (refused_at[name], name))
    return [*likely, *unlikely[:_OTHER_NAMESPACES]]


def _where_may_list(cluster: Cluster, user: UserInfo, namespaces: list[str]) -> dict[str, str]:
    """Return the namespaces in which the user may list workloads, with the API server's reason."""
    reasons: dict[str, str] = {}
    for kind in workload_kinds(installation.adapter for installation in cluster.installations):
        rights = [Right("list", kind, name) for name in namespaces if name not in reasons]
        for right, decision in _review(cluster, user, rights).items():
            if decision.allowed:
                reasons[right.namespace] = decision.reason
    return reasons


def _review(cluster: Cluster, user: UserInfo, rights: Sequence[Right]) -> _Decisions:
    """Send a SubjectAccessReview for each right, on a few threads. Raise ReviewFailed."""

    def ask(connection: _ReviewClient, batch: Sequence[Right]) -> _Decisions:
        return {right: connection.review(user, right) for right in batch}

    if not rights:
        return {}
    threads = min(_MAX_THREADS, 1 + len(rights) // _REVIEWS_PER_THREAD)
    with _connected(cluster) as connection:
        batches = (rights[first::threads] for first in range(threads))
        futures = [in_thread(partial(ask, connection, batch)) for batch in batches]
        return {right: decision for done in futures for right, decision in done.result().items()}


@contextmanager
def _connected(cluster: Cluster) -> Iterator[_ReviewClient]:
    """Yield the cluster's shared client, and turn a failure of its requests into ReviewFailed."""
    try:
        connection = _connections.get(cluster.pk)
        if connection is None or time.monotonic() - connection.opened_at > _CONNECTION_SECONDS:
            connection = _connections[cluster.pk] = _ReviewClient(cluster)
        yield connection
    except KubeError as error:
        _record_failure(cluster, error)
        raise _review_failed(cluster) from error
    if _failures.pop(cluster.pk, None) is not None:
        logger.info("%s: users' rights can be reviewed again.", cluster)


def _record_failure(cluster: Cluster, error: KubeError) -> None:
    """Drop the cluster's client and note the time. Log only the first failure in a row."""
    _connections.pop(cluster.pk, None)
    cause = str(error)
    if isinstance(error, Forbidden):
        cause += f" Grant Queuedeck {discovery.CREATE_ACCESS_REVIEWS}."
    if cluster.pk not in _failures:
        logger.warning("%s: RBAC gives users no rights, as a review failed. %s", cluster, cause)
    _failures[cluster.pk] = time.monotonic()


def _review_failed(cluster: Cluster) -> ReviewFailed:
    return ReviewFailed(
        f"{cluster} could not be asked what you may do there. Try again in a moment. "
        "`queuedeck doctor` tells its admins the cause."
    )
