"""Asks each cluster what a user may do there, by SubjectAccessReview, and keeps that briefly.

Kubernetes has no request for "the namespaces in which this user may list", so each namespace takes
a review. Only what is allowed has to be asked again soon. Refusals are asked again in turns."""

import logging
import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from threading import Lock
from weakref import finalize

from django.conf import settings

from dashboard.kube import about
from dashboard.kube.about import Decision, UserInfo
from dashboard.kube.errors import Forbidden, KubeError, NoAnswer, NotConfigured
from dashboard.kube.kinds import NAMESPACE, Kind, Right
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster, Identity, Queue, SupportObject, Workload
from dashboard.schedulers.protocol import Scheduler

logger = logging.getLogger(__name__)

EVERYWHERE = ""  # In place of a namespace, as in a review.

RENEW_SECONDS = 25  # An older answer is asked for again, while it is still used.
VALID_SECONDS = 45  # With a page's next refresh, a removed right has gone within a minute.
_RETRY_SECONDS = 5
_WAIT_SECONDS = 10
_WAIT_WHILE_FAILING_SECONDS = 1
_CONNECTION_SECONDS = 30  # The kubeconfig is then read again.
_BUDGET_SECONDS = 120
_MOST_THREADS = 8
_REVIEWS_PER_THREAD = 20
_MOST_USERS = 5000
# How many refused namespaces a renewal asks about again. All who are active share the first figure.
_REFUSALS_OF_ALL, _FEWEST_REFUSALS, _MOST_REFUSALS = 2500, 20, 500


class ReviewFailed(Exception):
    """The cluster has not said what the user may do. Its message names nothing of the cluster."""


@dataclass(frozen=True)
class Visibility:
    """Where one user may list the workloads of one cluster."""

    reasons: Mapping[str, str] = field(default_factory=dict)  # The API server's, by namespace.
    has_failed: bool = False
    asked_at: float = float("-inf")

    @property
    def age(self) -> float:
        return time.monotonic() - self.asked_at


@dataclass
class _Answers:
    """What one cluster has said of one user."""

    visibility: Visibility = Visibility()
    refused: Sequence[str] = ()  # Namespaces, beginning with the one that was asked longest ago.
    renewal: Future[None] | None = None
    renewal_began: float = 0
    rights: dict[Right, tuple[bool, float]] = field(default_factory=dict)  # With when it was asked.


class _Connection:
    """Is shared by the reviews of all users, and closes when the last of them lets go of it."""

    def __init__(self, cluster: Cluster) -> None:
        self.opened_at = time.monotonic()
        self.client = cluster.connect(_BUDGET_SECONDS)
        finalize(self, self.client.__exit__)
        if cluster.uid and about.cluster_uid(self.client) not in ("", cluster.uid):
            raise NotConfigured("Its context now leads to a different cluster.")


_lock = Lock()
_answers: dict[tuple[int, UserInfo], _Answers] = {}  # The least recently used comes first.
_connections: dict[int, _Connection] = {}
_failures: dict[int, float] = {}  # When the last review failed, until one works.


def is_on(cluster: Cluster) -> bool:
    return not cluster.is_dump and cluster.setting(settings.RBAC) == "true"


def user_info(identity: Identity, cluster: Cluster, groups: Iterable[str]) -> UserInfo | None:
    """Return whom the cluster's API server would take this user for, if they count there."""
    claim = "sub" if identity.is_of_proxy else username_claim(cluster)
    name = identity.subject if claim == "sub" else identity.username_claims.get(claim)
    if not name:
        return None
    username = username_prefix(cluster, "" if identity.is_of_proxy else identity.issuer) + name
    prefixed = sorted(groups_prefix(cluster) + group for group in groups)
    # Kubernetes keeps `system:` for itself, and nobody is to get it by naming a group or user so.
    if username.startswith("system:"):
        return None
    usable = (group for group in prefixed if not group.startswith("system:"))
    return UserInfo(username, (*usable, "system:authenticated"))


def username_claim(cluster: Cluster) -> str:
    return cluster.setting(settings.RBAC_USERNAME_CLAIM) or "sub"


def username_prefix(cluster: Cluster, issuer: str) -> str:
    """The default is that of the API server's --oidc-username-prefix."""
    if prefix := cluster.setting(settings.RBAC_USERNAME_PREFIX):
        return "" if prefix == "-" else prefix
    return f"{issuer}#" if issuer and username_claim(cluster) != "email" else ""


def groups_prefix(cluster: Cluster) -> str:
    prefix = cluster.setting(settings.RBAC_GROUPS_PREFIX)
    return "" if prefix == "-" else prefix


def workload_kinds(schedulers: Iterable[Scheduler]) -> list[Kind]:
    """Return the kinds of which a user must be able to list one, to see a namespace."""
    return [
        source.kind
        for scheduler in schedulers
        for source in scheduler.sources
        if source.is_work and not source.is_extra_part
    ]


def visibilities(users: Mapping[Cluster, UserInfo]) -> dict[Cluster, Visibility]:
    """Ask all these clusters at once, and wait only for those whose last answer is too old."""
    known = {cluster: _answers_of(cluster, user) for cluster, user in users.items()}
    for cluster, answers in known.items():
        _renew_if_due(cluster, users[cluster], answers)
    found = {}
    for cluster, answers in known.items():
        if answers.renewal and answers.visibility.age > VALID_SECONDS:
            waited = time.monotonic() - answers.renewal_began
            wait([answers.renewal], max(0, _patience(cluster) - waited))
        visibility = answers.visibility
        is_valid = visibility.age <= VALID_SECONDS
        found[cluster] = visibility if is_valid else Visibility(has_failed=True)
    return found


def missing_rights(
    cluster: Cluster, user: UserInfo, rights: Iterable[Right], *, max_age: float = RENEW_SECONDS
) -> list[Right]:
    """Return those of the rights that the user lacks. Raise ReviewFailed."""
    wanted = list(dict.fromkeys(rights))
    if len(wanted) > _REVIEWS_PER_THREAD:  # One answer for all objects of a kind may settle these.
        general = {right: right._replace(namespace="", name="") for right in wanted}
        lacking = _lacking(cluster, user, set(general.values()), max_age)
        wanted = [right for right in wanted if general[right] in lacking]
    return _lacking(cluster, user, wanted, max_age)


def _lacking(
    cluster: Cluster, user: UserInfo, rights: Collection[Right], max_age: float
) -> list[Right]:
    answers, now = _answers_of(cluster, user), time.monotonic()
    known = {right: said for right, said in answers.rights.items() if now - said[1] < max_age}
    if unknown := [right for right in rights if right not in known]:
        if max_age and _has_failed_within(cluster, _RETRY_SECONDS):
            raise _review_failed(cluster)
        asking = in_thread(partial(_review, cluster, user, unknown))
        if not wait([asking], _patience(cluster) if max_age else _WAIT_SECONDS).done:
            _note_failure(cluster, NoAnswer("It did not answer in time."))
            raise _review_failed(cluster)
        decisions = asking.result()
        known |= {right: (decision.allowed, now) for right, decision in decisions.items()}
        answers.rights = known
    return [right for right in rights if not known[right][0]]


def _answers_of(cluster: Cluster, user: UserInfo) -> _Answers:
    key = cluster.pk, user
    with _lock:
        answers = _answers[key] = _answers.pop(key) if key in _answers else _Answers()
        if len(_answers) > _MOST_USERS:
            del _answers[next(iter(_answers))]
    return answers


def _renew_if_due(cluster: Cluster, user: UserInfo, answers: _Answers) -> None:
    def is_due() -> bool:
        last = answers.visibility
        is_running = answers.renewal is not None and not answers.renewal.done()
        return not is_running and last.age > (_RETRY_SECONDS if last.has_failed else RENEW_SECONDS)

    if not is_due():
        return
    namespaces = _namespaces(cluster)  # Here, so that no other thread uses the database.
    with _lock:
        if is_due():
            refusals = _FEWEST_REFUSALS
            if answers.visibility.age < VALID_SECONDS:  # Nobody waits for this renewal.
                active = sum(other.visibility.age < VALID_SECONDS for other in _answers.values())
                refusals = min(_MOST_REFUSALS, max(refusals, _REFUSALS_OF_ALL // max(1, active)))
            answers.renewal_began = time.monotonic()
            renew = partial(_renew, cluster, user, answers, namespaces, refusals)
            answers.renewal = in_thread(renew)


def _namespaces(cluster: Cluster) -> set[str]:
    """Return all that are known. Where they cannot be listed, the objects in them tell."""
    listed = SupportObject.objects.filter(cluster=cluster, kind=NAMESPACE.name)
    names = set(listed.values_list("name", flat=True))
    if not any(one.state_of(NAMESPACE).is_current for one in cluster.installations):
        for rows in (Queue.objects, Workload.objects):
            names.update(
                rows.filter(cluster=cluster).values_list("namespace", flat=True).distinct()
            )
    return {sys.intern(name) for name in (*names, cluster.namespace) if name}


def _renew(
    cluster: Cluster, user: UserInfo, answers: _Answers, namespaces: set[str], refusals: int
) -> None:
    began = answers.renewal_began
    try:
        reasons = _where_may_list(cluster, user, [EVERYWHERE])
        if not reasons:
            put_off = [name for name in answers.refused if name in namespaces][refusals:]
            asked = sorted(namespaces.difference(put_off))
            reasons = _where_may_list(cluster, user, asked)
            answers.refused = [*put_off, *(name for name in asked if name not in reasons)]
        else:
            answers.refused = ()
    except ReviewFailed:
        answers.visibility = Visibility(has_failed=True, asked_at=time.monotonic())
    else:
        answers.visibility = Visibility(reasons, asked_at=began)


def _where_may_list(cluster: Cluster, user: UserInfo, namespaces: list[str]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for kind in workload_kinds(installation.adapter for installation in cluster.installations):
        rights = [Right("list", kind, name) for name in namespaces if name not in reasons]
        for right, decision in _review(cluster, user, rights).items():
            if decision.allowed:
                reasons[right.namespace] = decision.reason
    return reasons


def _review(cluster: Cluster, user: UserInfo, rights: Sequence[Right]) -> dict[Right, Decision]:
    def ask(connection: _Connection, some: Sequence[Right]) -> list[tuple[Right, Decision]]:
        return [(right, about.review(connection.client, user, right)) for right in some]

    if not rights:
        return {}
    threads = min(_MOST_THREADS, 1 + len(rights) // _REVIEWS_PER_THREAD)
    try:
        connection = _connections.get(cluster.pk)
        if connection is None or time.monotonic() - connection.opened_at > _CONNECTION_SECONDS:
            connection = _connections[cluster.pk] = _Connection(cluster)
        parts = [in_thread(partial(ask, connection, rights[at::threads])) for at in range(threads)]
        decisions = dict(chain.from_iterable(part.result() for part in parts))
    except KubeError as error:
        _note_failure(cluster, error)
        raise _review_failed(cluster) from error
    if _failures.pop(cluster.pk, None):
        logger.info("%s: users' rights can be reviewed again.", cluster)
    return decisions


def _note_failure(cluster: Cluster, error: KubeError) -> None:
    _connections.pop(cluster.pk, None)
    cause = str(error)
    if isinstance(error, Forbidden):
        cause += f" Grant Queuedeck {about.REVIEWING}."
    if cluster.pk not in _failures:
        logger.warning("%s: RBAC gives users no rights, as a review failed. %s", cluster, cause)
    _failures[cluster.pk] = time.monotonic()


def _has_failed_within(cluster: Cluster, seconds: float) -> bool:
    return time.monotonic() - _failures.get(cluster.pk, float("-inf")) < seconds


def _patience(cluster: Cluster) -> float:
    """A cluster that hangs must not hold every thread of the web server."""
    is_failing = _has_failed_within(cluster, VALID_SECONDS)
    return _WAIT_WHILE_FAILING_SECONDS if is_failing else _WAIT_SECONDS


def _review_failed(cluster: Cluster) -> ReviewFailed:
    return ReviewFailed(
        f"{cluster} could not be asked what you may do there. Try again in a moment. "
        "`queuedeck doctor` tells its admins the cause."
    )
