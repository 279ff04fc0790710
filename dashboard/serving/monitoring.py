"""Answers the kubelet's probes at `/healthz` and `/readyz`, and Prometheus at `/metrics`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import NamedTuple, SupportsFloat

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import Error, connection
from django.db.migrations.loader import MigrationLoader
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.crypto import constant_time_compare
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from dashboard import models
from dashboard.accounts import tokens
from dashboard.database import clock
from dashboard.database.write_guard import WritesRefused, require_known, require_writable
from dashboard.domain.findings import Severity
from dashboard.domain.nodes import NodeState
from dashboard.domain.stalls import lasting
from dashboard.domain.workloads import UNSTARTED_STATES, WorkloadState
from dashboard.models import Cluster, Finding, Installation, PendingQueue, Queue, Role, Workload
from dashboard.models.findings import FindingStatus
from dashboard.queries.access import Access
from dashboard.queries.audit import is_upcoming
from dashboard.queries.capacity import all_nodes
from dashboard.queries.consistency import read_transaction
from dashboard.queries.gpu_use.busy import sums_by_queue
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.workloads.links import WorkloadLinks


class RefuseFormsMiddleware(MiddlewareMixin):
    """Refuses forms early on a read-only database, or a sign-in would blame too many attempts."""

    def process_request(self, request: HttpRequest) -> None:
        if request.method == "POST" and not request.path_info.startswith("/api/"):
            require_writable(connection)


@login_not_required
@require_safe
def liveness(request: HttpRequest) -> HttpResponse:
    return _plain_text("ok")


class LivenessMiddleware(MiddlewareMixin):
    """Answers `/healthz` before a later middleware can ask the database who the user is."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        return liveness(request) if request.path_info == "/healthz" else None


@login_not_required
@require_safe
@never_cache
def readiness(request: HttpRequest) -> HttpResponse:
    """Check only the database. A failing cluster or broker is something for the pages to show."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT app, name FROM django_migrations")
            applied = set(cursor.fetchall())
    except Error:
        return _plain_text("The database cannot be read.", 503)
    if not applied >= _newest_migrations():
        return _plain_text("The database is out of date. Run `queuedeck migrate`.", 503)
    try:
        require_known(applied)
    except WritesRefused as refusal:
        # In a rolling upgrade, the old pods serve pages until the new ones are ready.
        return _plain_text(f"ok, but read-only. {refusal}")
    return _plain_text("ok")


@cache
def _newest_migrations() -> set[tuple[str, str]]:
    return set(MigrationLoader(None).graph.leaf_nodes())


def _plain_text(text: str, status: int = 200) -> HttpResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HttpResponse(f"{text}\n", "text/plain", status, headers=headers)


class MetricFamily(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...] = ()  # These follow the label `cluster`.

    def new_metric(self) -> CounterMetricFamily | GaugeMetricFamily:
        kind = CounterMetricFamily if self.name.endswith("_total") else GaugeMetricFamily
        return kind(f"queuedeck_{self.name}", self.help, labels=["cluster", *self.labels])


_QUEUE = ("scheduler", "queue")
_CAUSE = (*_QUEUE, "cause", "blocked")
_QUOTA = ("scheduler", "level", "queue", "flavor", "resource")
AGE = MetricFamily("poll_age_seconds", "Since queues and workloads were last current.")
STALE = MetricFamily("poll_stale", "1 if that is too long ago, or if no poll has succeeded.")
FAILING = MetricFamily("poll_failing", "1 if the last poll had an error.")
DURATION = MetricFamily("poll_duration_seconds", "Of the last poll.")
POLLS = MetricFamily("polls_total", "Polls that have ended, well or not.")
ERRORS = MetricFamily("poll_errors_total", "Polls that ended with an error.")
OVERDUE = MetricFamily("overdue_actions", "Timed actions whose start or undo is late.")
_AVAILABLE_HELP = "What a queue could take now without preempting."
AVAILABLE = MetricFamily("quota_available", _AVAILABLE_HELP, _QUOTA)
LENT = MetricFamily("quota_lent", "A queue's own idle quota that it cannot have now.", _QUOTA)
BUSY = MetricFamily("gpus_busy", "A queue's measured GPUs times their utilization.", _QUOTA)
MEASURED = MetricFamily("gpus_measured", "Its allocated GPUs whose utilization is known.", _QUOTA)
IDLE = MetricFamily("gpus_idle", "Those of jobs that have been at zero for an hour.", _QUOTA)
_WAITING_HELP = "By cause. Blocked ones never start by waiting alone."
WAITING = MetricFamily("waiting_workloads", _WAITING_HELP, _CAUSE)
_OLDEST_HELP = "Of a queue's pending and reserved workloads, at the last poll."
OLDEST = MetricFamily("oldest_wait_seconds", _OLDEST_HELP, _QUEUE)
FINDINGS = MetricFamily("findings", "Open ones, less the silenced.", ("scheduler", "severity"))
_DISPATCHES_HELP = "1 for a queue whose workloads run on worker clusters, which count their use."
DISPATCHES = MetricFamily("queue_dispatches", _DISPATCHES_HELP, _QUEUE)
_CONNECTED_HELP = "1 if the manager is connected to this worker cluster."
CONNECTED = MetricFamily("worker_connected", _CONNECTED_HELP, ("scheduler", "worker"))
_STALLED_HELP = "1 while a scheduler starts nothing in any queue, or is suspected of that."
STALLED = MetricFamily("cluster_stalled", _STALLED_HELP, ("scheduler", "reason", "certain"))
_CAPACITY_HELP = {
    "quota": "All nominal quota of a flavor.",
    "allocated": "The part of the quota that workloads hold.",
    "installed": "Allocatable on all of a flavor's nodes. Flavors may share nodes.",
    "usable": "Allocatable on the nodes that take the flavor's new pods.",
    "requested": "By the unfinished pods on a flavor's nodes.",
    "outside_queues": "Requested by pods of no workload.",
    "free": "On a flavor's usable nodes.",
    "largest_free": "The most that is free on one usable node.",
    "stranded": "Free GPUs on nodes with too little cpu or memory left.",
}
CAPACITY = {
    name: MetricFamily(f"capacity_{name}", text, ("scheduler", "flavor", "resource"))
    for name, text in _CAPACITY_HELP.items()
}
_NODES_HELP = "The cluster's nodes, by state."
NODES = MetricFamily("nodes", _NODES_HELP, ("state",))
FAMILIES = [AGE, STALE, FAILING, DURATION, POLLS, ERRORS, OVERDUE]
FAMILIES += [AVAILABLE, LENT, DISPATCHES, CONNECTED, WAITING, OLDEST, FINDINGS, STALLED]
FAMILIES += [BUSY, MEASURED, IDLE, *CAPACITY.values(), NODES]

Sample = tuple[MetricFamily, Sequence[str], SupportsFloat | None]


class ClusterCollector(NamedTuple):
    """Reads the database at each scrape, and so also reports the polls of Celery workers."""

    clusters: Sequence[Cluster]

    def collect(self) -> Iterable[Metric]:
        metrics = {family: family.new_metric() for family in FAMILIES}
        workloads = Workload.objects.filter(cluster__in=self.clusters)
        links = WorkloadLinks(self.clusters, workloads.all)
        for cluster in self.clusters:
            for family, labels, value in _samples(cluster, links):
                if value is not None:
                    metrics[family].add_metric([cluster.name, *labels], float(value))
        return metrics.values()


def _samples(cluster: Cluster, links: WorkloadLinks) -> Iterator[Sample]:
    if cluster.polled_at:
        yield AGE, (), (clock.now() - cluster.polled_at).total_seconds()
    if not cluster.is_dump:
        yield STALE, (), cluster.is_stale or not cluster.polled_at
        yield FAILING, (), bool(cluster.error)
        yield DURATION, (), cluster.poll_seconds
        yield POLLS, (), cluster.polls
        yield ERRORS, (), cluster.failed_polls
        upcoming = models.AuditEntry.objects.filter(is_upcoming(), cluster=cluster)
        yield OVERDUE, (), sum(1 for entry in upcoming if entry.is_overdue)
    if states := Counter(node.record.state for node in all_nodes(cluster)):
        yield from ((NODES, (state.value,), states[state]) for state in NodeState)
    for installation in cluster.installations:
        for read in (
            _capacity_samples,
            _quota_samples,
            partial(_wait_samples, links),
            _finding_samples,
            _stall_samples,
        ):
            for family, labels, value in read(installation):
                yield family, (installation.adapter.name, *labels), value


def _capacity_samples(installation: Installation) -> Iterator[Sample]:
    """Yield the known figures. An upper bound is left out, since a metric cannot say "at most"."""
    for row in models.Capacity.objects.filter(**installation.columns).order_by("name"):
        for name, amount in row.record.figures.items():
            if not (row.record.on_nodes.is_upper_bound and name.endswith("free")):
                yield CAPACITY[name], (row.flavor, row.resource), amount


def _quota_samples(installation: Installation) -> Iterator[Sample]:
    queues = list(Queue.objects.filter(**installation.columns, namespace="", deleted_at=None))
    for queue in queues:
        queue.cluster = installation.cluster
    attach_quotas(queues)
    for worker in installation.setup.dispatch.workers.values():
        yield CONNECTED, (worker.name,), worker.is_connected
    for queue in queues:
        if queue.dispatches:
            yield DISPATCHES, (queue.name,), 1
        for row in queue.quotas:
            labels = queue.level, queue.name, row.flavor or "", row.resource
            yield AVAILABLE, labels, row.available
            yield LENT, labels, row.lent
            yield BUSY, labels, row.busy
            yield MEASURED, labels, row.measured
            if row.measured is not None:
                sums = sums_by_queue(installation).get((queue.key, row.flavor_resource))
                yield IDLE, labels, sums.idle if sums else 0


def _wait_samples(links: WorkloadLinks, installation: Installation) -> Iterator[Sample]:
    """Yield pending counts and oldest waits. Unknown queues share one label, to bound series.

    A job that waits for a worker is counted on its manager alone, with its worker's cause."""
    scope, polled_at = installation.columns, installation.cluster.polled_at
    if not (installation.knows_workloads and polled_at):
        return
    queues = Queue.objects.filter(**scope, namespace="", deleted_at=None)
    tallies_by_queue = dict(PendingQueue.objects.filter(**scope).values_list("name", "tallies"))
    names = queues.values_list("name", flat=True) if installation.knows_queues else tallies_by_queue
    label_by_queue = {name: name for name in names}
    counts: Counter[tuple[str, str, str]] = Counter()
    stored = [(name, tally) for name, tallies in tallies_by_queue.items() for tally in tallies]
    corrections = links.tally_corrections(installation) + links.tallies_of_copies(installation)
    for name, tally in stored + corrections:
        blocked = str(tally.is_blocked).lower()
        counts[label_by_queue.get(name, ""), tally.cause, blocked] += tally.size
    yield from ((WAITING, labels, size) for labels, size in counts.items() if size > 0)
    states = set(UNSTARTED_STATES) - {WorkloadState.INACTIVE}
    waiting = Workload.objects.filter(**scope, state__in=states).exclude(waiting_since=None)
    oldest = waiting.values_list("cluster_queue").annotate(first=Min("waiting_since"))
    newest_first = oldest.order_by("-first")  # Of queues that share a label, the oldest wins.
    longest = {label_by_queue.get(name, ""): polled_at - since for name, since in newest_first}
    for name, wait in longest.items():
        yield OLDEST, (name,), max(wait, timedelta()).total_seconds()


def _stall_samples(installation: Installation) -> Iterator[Sample]:
    stalls = lasting(installation.setup.stalls)
    for labels in {(stall.reason, str(stall.is_certain).lower()) for stall in stalls}:
        yield STALLED, labels, 1
    if not stalls:
        yield STALLED, ("", ""), 0


def _finding_samples(installation: Installation) -> Iterator[Sample]:
    if not (installation.is_reviewed and installation.knows_queues):
        return
    rows = Finding.objects.filter(Finding.has_status(FindingStatus.OPEN), **installation.columns)
    counts = dict(rows.exclude(first_seen_at=None).values_list("severity").annotate(Count("pk")))
    for severity in Severity:
        yield FINDINGS, (severity.value,), counts.get(severity, 0)


@login_not_required
@require_safe
@never_cache
def scrape(request: HttpRequest) -> HttpResponse:
    secret = tokens.bearer_token(request.headers.get("Authorization", ""))
    if not secret:
        return _plain_text("Send QUEUEDECK_METRICS_TOKEN, or a viewer's API token, as Bearer.", 401)
    access = None
    if not constant_time_compare(secret, settings.METRICS_TOKEN):
        try:
            access = Access(tokens.authenticate(secret).user)
        except tokens.InvalidToken as error:
            return _plain_text(str(error), 401)
        if all(grant.role == Role.MEMBER for grant in access.grants):
            return _plain_text("Metrics cover every team, so they need a viewer or an admin.", 403)
    with read_transaction():
        clusters = Cluster.objects.select_related("gpu_collection").order_by("name")
        shown = [cluster for cluster in clusters if access is None or access.sees_all(cluster)]
        return HttpResponse(generate_latest(ClusterCollector(shown)), CONTENT_TYPE_PLAIN_0_0_4)


urlpatterns = [path("healthz", liveness), path("readyz", readiness), path("metrics", scrape)]
