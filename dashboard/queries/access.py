"""Decides who sees what, and who may act. Every page and endpoint starts from these querysets."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from functools import cached_property, reduce
from operator import or_
from typing import Any, TypeVar, cast

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Coalesce
from django.db.models.lookups import IsNull

from dashboard.domain.history.series import micros
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import HOLDING_STATES
from dashboard.kube.discovery import UserInfo
from dashboard.models import (
    AccessChange,
    AuditEntry,
    Capacity,
    Cluster,
    DeletedNamespace,
    Finding,
    Flavor,
    Grant,
    Installation,
    Node,
    Price,
    Queue,
    QueueChange,
    Role,
    Run,
    UnreadableObject,
    UsageDimension,
    Workload,
)
from dashboard.models.clusters import ClusterObject
from dashboard.models.nodes import knows_nodes
from dashboard.models.prices import ANY_FLAVOR
from dashboard.models.spans import FOREVER
from dashboard.queries import rbac
from dashboard.queries.namespaces import granted_namespaces
from dashboard.queries.queue_index import QueueIndex, hierarchy_above, queue_index
from dashboard.queries.workloads.links import WorkloadLinks

Row = TypeVar("Row", bound=ClusterObject)

# The cluster's error message may name other teams' objects, and the identity that we use.
_HIDDEN_POLL_ERROR = "The cluster cannot be read in full. Its admins see the cause here."
# This column tells when a row ended, and so whether it belongs to a namespace that was deleted.
_ENDED_AT: dict[type[ClusterObject], str] = {
    Workload: "deleted_at",
    Queue: "deleted_at",
    Finding: "resolved_at",
    AuditEntry: "when",
    QueueChange: "at",
}


class Access:
    """Holds one user's rights for one request."""

    def __init__(self, user: User, extra_queue_ids: Collection[int] = ()) -> None:
        self.user = user
        self._extra_queue_ids = extra_queue_ids
        self._namespaces: dict[tuple[int | None, int], set[str]] = {}  # By grant and cluster.
        self._queue_indexes: dict[tuple[int, str], QueueIndex] = {}
        self._querysets: dict[type[ClusterObject], QuerySet[Any]] = {}

    def at_past_time(self, at: datetime) -> "Access":
        """Return the rights for a past time, by today's grants and labels.

        A member sees the queues above the workloads that they had at that time or have now."""
        past_access = Access(self.user, self._ancestor_ids)
        past_access.stored_grants = self.stored_grants
        past_access.rbac_visibility = self.rbac_visibility
        past_access._earlier_namespaces = self._earlier_namespaces
        past_access._memberships = {
            cluster.pk: {name for name in namespaces if self.sees(cluster, name, at)}
            for cluster in self.visible_clusters
            if (namespaces := self._memberships.get(cluster.pk)) is not None
        }
        return past_access

    @cached_property
    def grants(self) -> list[Grant]:
        """Return the stored grants, and one for each cluster that RBAC lets the user see."""
        grants = list(self.stored_grants)
        for cluster, visibility in self.rbac_visibility.items():
            if rbac.EVERYWHERE in visibility.reasons:
                grants.append(Grant(role=Role.VIEWER, cluster=cluster.name))
            elif namespaces := sorted(visibility.reasons):
                grants.append(Grant(role=Role.MEMBER, cluster=cluster.name, namespaces=namespaces))
        return grants

    @cached_property
    def rbac_visibility(self) -> dict[Cluster, rbac.Visibility]:
        """Ask RBAC where the user may list workloads, on each cluster that no grant shows whole."""
        fully_seen = {grant.cluster for grant in self.stored_grants if grant.role != Role.MEMBER}
        users = {
            cluster: user
            for cluster in self.rbac_clusters
            if not fully_seen & {"", cluster.name} and (user := self.kubernetes_user(cluster))
        }
        return rbac.visibilities(users)

    @property
    def has_failed_review(self) -> bool:
        return any(visibility.has_failed for visibility in self.rbac_visibility.values())

    @cached_property
    def rbac_clusters(self) -> list[Cluster]:
        """Return the clusters whose RBAC is asked about this user."""
        if not (settings.RBAC and hasattr(self.user, "identity")) or self.manages_people:
            return []
        served = Cluster.objects.filter(context__in=settings.SERVED_CONTEXTS).order_by("name")
        return list(filter(rbac.is_enabled, served))

    def kubernetes_user(self, cluster: Cluster) -> UserInfo | None:
        """Return whom the cluster's RBAC takes this user for, if it can give them rights."""
        if rbac.is_enabled(cluster) and self.user.is_active and hasattr(self.user, "identity"):
            return rbac.user_info(self.user.identity, cluster, self._group_names)
        return None

    @cached_property
    def _group_names(self) -> list[str]:
        return list(self.user.groups.values_list("name", flat=True))

    @cached_property
    def stored_grants(self) -> list[Grant]:
        """Return the roles that Queuedeck itself has given to the user and their groups."""
        if not self.user.is_active:
            return []
        groups = settings.ADMIN_GROUPS
        if self.user.is_superuser or (groups and self.user.groups.filter(name__in=groups).exists()):
            return [Grant(role=Role.ADMIN)]
        return list(Grant.objects.filter(Q(user=self.user) | Q(group__user=self.user)))

    @cached_property
    def administers(self) -> set[str]:
        """Return the names of the clusters that the user administers. The empty name means all."""
        names = {grant.cluster for grant in self.stored_grants if grant.role == Role.ADMIN}
        # Anyone can be the demo's admin, so they get no say in a cluster that was loaded beside it.
        if settings.DEMO and names and not Cluster.objects.exclude(name__in=names).exists():
            names.add("")
        return names

    @property
    def manages_people(self) -> bool:
        return "" in self.administers

    @cached_property
    def visible_clusters(self) -> list[Cluster]:
        """Return the clusters that the user sees, each with the `mark` of its data version."""
        clusters = self.clusters().select_related("gpu_collection")
        return list(clusters.annotate(mark=F("dataversion__token")).order_by("name"))

    @property
    def cluster_names(self) -> list[str]:
        return [cluster.name for cluster in self.visible_clusters]

    def role_on(self, cluster: Cluster) -> Role | None:
        roles = {grant.role for grant in _grants_on(cluster, self.grants)}
        return next((role for role in Role if role in roles), None)

    def may_act(self, cluster: Cluster) -> bool:
        return any(grant.role == Role.ADMIN for grant in _grants_on(cluster, self.stored_grants))

    def is_member(self, cluster: Cluster, namespace: str) -> bool:
        """Tell whether a stored grant makes the user a member. Only such a member may act."""
        grants = _grants_on(cluster, self.stored_grants)
        as_member = (grant for grant in grants if grant.role == Role.MEMBER)
        return any(namespace in self._granted_namespaces(grant, cluster) for grant in as_member)

    def member_namespaces(self, cluster: Cluster) -> set[str]:
        """Return the namespaces that a member sees, and none for a viewer or an admin."""
        return self._memberships.get(cluster.pk, set())

    def _granted_namespaces(self, grant: Grant, cluster: Cluster) -> set[str]:
        if (key := (grant.pk, cluster.pk)) not in self._namespaces:
            self._namespaces[key] = granted_namespaces(grant, cluster) - {""}
        return self._namespaces[key]

    def sees_all(self, cluster: Cluster) -> bool:
        return self.role_on(cluster) in (Role.ADMIN, Role.VIEWER)

    def sees(self, cluster: Cluster, namespace: str, at: datetime | None = None) -> bool:
        """Tell whether the user sees the namespace or, with `at`, what it held at that time."""
        if cluster.pk not in self._memberships:
            return cluster in self.visible_clusters
        start = self.history_start(cluster, namespace) if at else None
        return namespace in self._memberships[cluster.pk] and not (at and start and at < start)

    def history_start(self, cluster: Cluster, namespace: str) -> datetime | None:
        """Return when the last namespace of this name that is hidden from the user was deleted."""
        earlier = self._earlier_namespaces.get((cluster.pk, namespace), ())
        return max((deleted.deleted_at for deleted in earlier), default=None)

    def has_grant_for(self, cluster: Cluster, labels: Mapping[str, str]) -> bool:
        """Tell whether a stored grant selects the namespaces that have these labels."""
        grants = _grants_on(cluster, self.stored_grants)
        return any(grant.labels and grant.labels.items() <= labels.items() for grant in grants)

    def sees_queue(self, queue: Queue) -> bool:
        return self.sees(queue.cluster, queue.namespace) or queue.pk in self._ancestor_ids

    def poll_error(self, cluster: Cluster) -> str:
        return cluster.error if self.sees_all(cluster) or not cluster.error else _HIDDEN_POLL_ERROR

    def poll_warnings(self, cluster: Cluster) -> list[str]:
        return cluster.warnings if self.sees_all(cluster) else []

    def clusters(self) -> QuerySet[Cluster]:
        names = {grant.cluster for grant in self.grants}
        return Cluster.objects.all() if "" in names else Cluster.objects.filter(name__in=names)

    def queues(self) -> QuerySet[Queue]:
        return self.queues_with_deleted().filter(deleted_at=None)

    def queues_with_deleted(self) -> QuerySet[Queue]:
        return self._visible_rows(Queue, Q(pk__in=self._ancestor_ids))

    def visible_queue_index(self, installation: Installation) -> QueueIndex:
        """Return the part of the installation's queue index that the user sees."""
        cluster, index = installation.cluster, queue_index(installation)
        if cluster.pk not in self._memberships:
            return index if cluster in self.visible_clusters else {}
        if (scope := (cluster.pk, installation.adapter.name)) not in self._queue_indexes:
            namespaces, ancestor_ids = self._memberships[cluster.pk], self._ancestor_ids
            self._queue_indexes[scope] = {
                key: entry
                for key, entry in index.items()
                if entry.pk in ancestor_ids or key.namespace in namespaces
            }
        return self._queue_indexes[scope]

    def workloads(self) -> QuerySet[Workload]:
        return self._visible_rows(Workload)

    @cached_property
    def links(self) -> WorkloadLinks:
        """Return the links between managers' workloads and their copies, if both are visible."""
        return WorkloadLinks(self.visible_clusters, self.workloads)

    def workloads_to_count(self, installation: Installation) -> QuerySet[Workload]:
        """Return workloads for counting by state. Count only states that no deleted one has."""
        rows = self.workloads().filter(**installation.columns)
        # The filter selects the index on state. A member's few rows are found faster by namespace.
        return rows.filter(deleted_at=None) if self.sees_all(installation.cluster) else rows

    def usage_dimensions(self, clusters: Iterable[Cluster]) -> QuerySet[UsageDimension]:
        """Return the dimensions of the visible namespaces on these clusters."""
        fully_seen = [cluster for cluster in self.visible_clusters if self.sees_all(cluster)]
        is_seen = Q(cluster__in=fully_seen) | self._in_member_namespaces
        return UsageDimension.objects.filter(is_seen, cluster__in=clusters)

    def runs(self, clusters: Iterable[Cluster]) -> QuerySet[Run]:
        """Return the visible runs on these clusters, less those of earlier namespaces."""
        dimensions = self.usage_dimensions(clusters).values("pk")
        rows = Run.objects.filter(dimension__in=dimensions)
        for (cluster_id, name), earlier in self._earlier_namespaces.items():
            is_earlier = Q(until__lte=max(micros(deleted.deleted_at) for deleted in earlier))
            # A poll may notice a workload's deletion later than its namespace's.
            if replaced := [deleted.replaced_at for deleted in earlier if deleted.replaced_at]:
                is_earlier |= Q(until__lt=FOREVER, submitted_at__lt=micros(max(replaced)))
            in_namespace = dimensions.filter(cluster=cluster_id, namespace=name)
            rows = rows.exclude(is_earlier, dimension__in=in_namespace)
        return rows

    def unreadable(self) -> QuerySet[UnreadableObject]:
        return self._visible_rows(UnreadableObject)

    def flavors(self) -> QuerySet[Flavor]:
        return self._visible_rows(Flavor, self._of_member_flavors("name"))

    def capacity(self) -> QuerySet[Capacity]:
        return self._visible_rows(Capacity, self._of_member_flavors("flavor"))

    def prices(self) -> QuerySet[Price]:
        """Return the visible prices. A member sees those that can apply to their flavors."""
        fully_seen = [cluster.pk for cluster in self.visible_clusters if self.sees_all(cluster)]
        of_members = (
            Q(cluster=cluster, flavor__in={*flavors, ANY_FLAVOR})
            for (cluster, _), flavors in self._member_flavors.items()
        )
        is_seen = any_of([Q(cluster__in=fully_seen), *of_members])
        return Price.objects.filter(is_seen).select_related("cluster")

    def nodes(self) -> QuerySet[Node]:
        """Return the nodes that are known. A member sees none, since all teams share them."""
        clusters = {
            cluster.pk: cluster
            for cluster in self.visible_clusters
            if self.sees_all(cluster) and any(map(knows_nodes, cluster.installations))
        }
        rows: Any = Node.objects.filter(cluster__in=clusters)
        rows._known_related_objects = {Node._meta.get_field("cluster"): clusters}
        return cast(QuerySet[Node], rows)

    def findings(self) -> QuerySet[Finding]:
        return self._findings.all()

    @cached_property
    def _findings(self) -> QuerySet[Finding]:
        """Select confirmed findings. A member also gets those of their queues and flavors."""
        shared = Q(pk__in=[])
        if self._memberships:
            keys = {name: OuterRef(name) for name in ("cluster", "scheduler", "kind", "name")}
            ancestors = Queue.objects.filter(pk__in=self._ancestor_ids, **keys)
            shared = Q(Exists(ancestors) | Exists(self.flavors().filter(**keys)), namespace="")
        return self._visible_rows(Finding, shared).exclude(first_seen_at=None)

    def audit(self) -> QuerySet[AuditEntry]:
        """Return the visible audit entries. `to_name` is the queue that got quota, if visible."""
        fully_seen = [cluster.pk for cluster in self.visible_clusters if self.sees_all(cluster)]
        is_seen = Q(cluster__in=fully_seen) | Q(to_queue__in=self._ancestor_ids)
        to_name = Case(When(is_seen, then="to_queue__name"))
        entries = self._visible_rows(AuditEntry, Q(queue__in=self._ancestor_ids))
        return entries.annotate(to_name=to_name)

    def changes(self) -> QuerySet[QueueChange]:
        return self._visible_rows(QueueChange, Q(queue__in=self._ancestor_ids, is_private=False))

    def managed_grants(self) -> QuerySet[Grant]:
        return Grant.objects.filter(self._on_administered_clusters)

    def access_changes(self) -> QuerySet[AccessChange]:
        return AccessChange.objects.filter(self._on_administered_clusters)

    @property
    def _on_administered_clusters(self) -> Q:
        return Q() if self.manages_people else Q(cluster__in=self.administers)

    def _visible_rows(self, model: type[Row], also: Q | None = None) -> QuerySet[Row]:
        """Return the rows that the user sees. A member sees their namespaces' rows, and `also`.

        The queryset is cached by model, as a copy costs far less than building the filter again."""
        if model not in self._querysets:
            fully_seen = [cluster.pk for cluster in self.visible_clusters if self.sees_all(cluster)]
            conditions = [Q(cluster__in=fully_seen)] if fully_seen or not self._memberships else []
            if self._memberships:
                conditions += filter(None, [self._member_filter(model), also])
            rows: Any = model.objects.filter(any_of(conditions))
            # Hand Django the loaded clusters, so that `row.cluster` needs no query.
            clusters = {cluster.pk: cluster for cluster in self.visible_clusters}
            rows._known_related_objects = {model._meta.get_field("cluster"): clusters}
            self._querysets[model] = rows
        return self._querysets[model].all()

    @cached_property
    def _memberships(self) -> dict[int, set[str]]:
        """Return the user's namespaces by cluster id, for the clusters that they see in part."""
        return {
            cluster.pk: {
                name
                for grant in _grants_on(cluster, self.grants)
                for name in self._granted_namespaces(grant, cluster)
            }
            for cluster in self.visible_clusters
            if not self.sees_all(cluster)
        }

    @cached_property
    def _earlier_namespaces(self) -> dict[tuple[int, str], list[DeletedNamespace]]:
        """Return the deleted namespaces whose names the user now sees through labels or RBAC.

        Their contents stay hidden. Only a grant that names a namespace covers earlier ones."""
        conditions = []
        for cluster in self.visible_clusters:
            grants = _grants_on(cluster, self.stored_grants)
            named = {name for grant in grants for name in grant.namespaces}
            if unnamed := self.member_namespaces(cluster) - named:
                conditions.append(Q(cluster=cluster, name__in=unnamed))
        by_name = defaultdict(list)
        for deleted in DeletedNamespace.objects.filter(any_of(conditions)):
            by_name[deleted.cluster_id, deleted.name].append(deleted)
        return dict(by_name)

    def _member_filter(self, model: type[ClusterObject]) -> Q:
        """Select the rows in a member's namespaces, but not those of earlier, deleted ones."""
        if not (self._earlier_namespaces and model in _ENDED_AT):
            return self._in_member_namespaces
        ended_at: Combinable = OuterRef(_ENDED_AT[model])
        if model is AuditEntry:  # An undo or a cancellation repeats what its action named.
            action_times = OuterRef("concerns__concerns__when"), OuterRef("concerns__when")
            ended_at = Coalesce(*action_times, ended_at)
        is_earlier = Q(deleted_at__gte=ended_at)
        if model is Workload:  # A poll may notice a workload's deletion later than its namespace's.
            is_gone = IsNull(OuterRef("deleted_at"), False)
            is_earlier |= Q(is_gone, replaced_at__gt=OuterRef("created_at"))
        earlier_namespaces = DeletedNamespace.objects.filter(
            is_earlier,
            pk__in=[deleted.pk for group in self._earlier_namespaces.values() for deleted in group],
            cluster=OuterRef("cluster"),
            name=OuterRef("namespace"),
        )
        return self._in_member_namespaces & ~Q(Exists(earlier_namespaces))

    @cached_property
    def _in_member_namespaces(self) -> Q:
        memberships = self._memberships.items()
        return any_of(Q(cluster=cluster, namespace__in=names) for cluster, names in memberships)

    def _of_member_flavors(self, column: str) -> Q:
        return any_of(
            Q(cluster=cluster, scheduler=scheduler, **{f"{column}__in": flavors})
            for (cluster, scheduler), flavors in self._member_flavors.items()
        )

    @cached_property
    def _member_flavors(self) -> Mapping[tuple[int, str], set[str]]:
        """Name the flavors of the cluster queues above a member's workloads."""
        flavor_names: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
        queues = Queue.objects.filter(pk__in=self._ancestor_ids, level=Level.CLUSTER_QUEUE)
        for cluster, scheduler, stats in queues.values_list("cluster", "scheduler", "stats"):
            flavor_names[cluster, scheduler] |= {usage.flavor or "" for usage in stats.usage}
        return flavor_names

    @cached_property
    def _ancestor_ids(self) -> set[int]:
        """Return the ids of cluster queues and cohorts above a member's queues and workloads."""
        if not self._memberships:
            return set()
        # A workload with no local queue names its cluster queue itself.
        in_cluster_queue = Q(state__in=HOLDING_STATES) | Q(local_queue="")
        workloads = Workload.objects.filter(self._member_filter(Workload), in_cluster_queue)
        in_use = set(workloads.values_list("cluster", "scheduler", "cluster_queue").distinct())
        queue_ids = set(self._extra_queue_ids)
        for cluster in self.visible_clusters:
            namespaces = self._memberships.get(cluster.pk, set())
            for installation in cluster.installations if namespaces else ():
                adapter, index = installation.adapter, queue_index(installation)
                keys = [key for key in index if key.namespace in namespaces]
                keys += (
                    QueueKey(level, name)
                    for *cluster_and_scheduler, name in in_use
                    if cluster_and_scheduler == [cluster.pk, adapter.name]
                    for level in {Level.CLUSTER_QUEUE, *adapter.named_levels}
                )
                ancestor_keys = hierarchy_above(installation, keys).above(keys)
                queue_ids.update(index[key].pk for key in ancestor_keys if not key.namespace)
        return queue_ids


def _grants_on(cluster: Cluster, grants: Iterable[Grant]) -> list[Grant]:
    return [grant for grant in grants if grant.cluster in ("", cluster.name)]


def any_of(conditions: Iterable[Q]) -> Q:
    """Join the conditions with OR. No conditions select no rows."""
    parts = list(conditions)
    return reduce(or_, parts) if parts else Q(pk__in=[])
