"""Who sees what, and who may act. Every page and endpoint starts from these querysets."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from functools import cached_property, reduce
from operator import or_
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Coalesce
from django.db.models.lookups import IsNull

from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import HOLDING_STATES
from dashboard.kube.about import UserInfo
from dashboard.models import (
    AccessChange,
    AuditEntry,
    Cluster,
    DeletedNamespace,
    Finding,
    Flavor,
    Grant,
    Installation,
    Queue,
    QueueChange,
    Role,
    UnreadableObject,
    Workload,
)
from dashboard.models.clusters import ClusterObject
from dashboard.queries import rbac
from dashboard.queries.namespaces import namespaces_of
from dashboard.queries.outline import (
    QueueIndex,
    hierarchy_above,
    outline_of,
)

Row = TypeVar("Row", bound=ClusterObject)

# The cluster's own words may name other teams' objects, and the identity that we use.
_POLL_FAULT = "The cluster cannot be read in full. Its admins see the cause here."
# The column that tells when a row ended, and so whether it is of a namespace that was deleted.
_ENDED_AT: dict[type[ClusterObject], str] = {
    Workload: "deleted_at",
    Queue: "deleted_at",
    Finding: "resolved_at",
    AuditEntry: "when",
    QueueChange: "at",
}


class Access:
    """One user's rights, for one request."""

    def __init__(self, user: User, also_sees: Collection[int] = ()) -> None:
        self.user = user
        self._also_sees = also_sees
        self._namespaces: dict[tuple[int | None, int], set[str]] = {}  # By grant and cluster.
        self._outlines: dict[tuple[int, str], QueueIndex] = {}
        self._visible: dict[type[ClusterObject], QuerySet[Any]] = {}

    def for_the_past(self, at: datetime) -> "Access":
        """Today's grants and labels. A member sees the queues above their work of then, and now."""
        then = Access(self.user, self._above_own_work)
        then.own_grants, then.rbac_visibility = self.own_grants, self.rbac_visibility
        then._predecessors = self._predecessors
        then._memberships = {
            cluster.pk: {name for name in own if self.sees(cluster, name, at)}
            for cluster in self.visible_clusters
            if (own := self._memberships.get(cluster.pk)) is not None
        }
        return then

    @cached_property
    def grants(self) -> list[Grant]:
        """Return the stored grants, and one for each cluster that RBAC lets the user see."""
        found = list(self.own_grants)
        for cluster, visibility in self.rbac_visibility.items():
            if rbac.EVERYWHERE in visibility.reasons:
                found.append(Grant(role=Role.VIEWER, cluster=cluster.name))
            elif namespaces := sorted(visibility.reasons):
                found.append(Grant(role=Role.MEMBER, cluster=cluster.name, namespaces=namespaces))
        return found

    @cached_property
    def rbac_visibility(self) -> dict[Cluster, rbac.Visibility]:
        """Ask where the user may list workloads, unless a grant shows them the whole cluster."""
        whole = {grant.cluster for grant in self.own_grants if grant.role != Role.MEMBER}
        return rbac.visibilities(
            {
                cluster: user
                for cluster in self.rbac_clusters
                if not whole & {"", cluster.name} and (user := self.kubernetes_user(cluster))
            }
        )

    @property
    def has_failed_review(self) -> bool:
        return any(visibility.has_failed for visibility in self.rbac_visibility.values())

    @cached_property
    def rbac_clusters(self) -> list[Cluster]:
        """Return the clusters whose RBAC is asked about this user."""
        if not (settings.RBAC and hasattr(self.user, "identity")) or self.manages_people:
            return []
        served = Cluster.objects.filter(context__in=settings.SERVED_CONTEXTS).order_by("name")
        return list(filter(rbac.is_on, served))

    def kubernetes_user(self, cluster: Cluster) -> UserInfo | None:
        """Return whom the cluster's RBAC takes this user for, if it can give them rights."""
        if not (rbac.is_on(cluster) and self.user.is_active and hasattr(self.user, "identity")):
            return None
        return rbac.user_info(self.user.identity, cluster, self._groups)

    @cached_property
    def _groups(self) -> list[str]:
        return list(self.user.groups.values_list("name", flat=True))

    @cached_property
    def own_grants(self) -> list[Grant]:
        """Return the roles that Queuedeck itself has given to the user and their groups."""
        if not self.user.is_active:
            return []
        if self.user.is_superuser or (
            settings.ADMIN_GROUPS
            and self.user.groups.filter(name__in=settings.ADMIN_GROUPS).exists()
        ):
            return [Grant(role=Role.ADMIN)]
        return list(Grant.objects.filter(Q(user=self.user) | Q(group__user=self.user)))

    @cached_property
    def administers(self) -> set[str]:
        """The names of those clusters, with the empty name for all."""
        names = {grant.cluster for grant in self.own_grants if grant.role == Role.ADMIN}
        # Anyone can be the demo's admin, so they get no say in a cluster that was loaded beside it.
        if settings.DEMO and names and not Cluster.objects.exclude(name__in=names).exists():
            names.add("")
        return names

    @property
    def manages_people(self) -> bool:
        return "" in self.administers

    @cached_property
    def visible_clusters(self) -> list[Cluster]:
        """Each with the `mark` of its edition."""
        return list(self.clusters().annotate(mark=F("dataversion__mark")).order_by("name"))

    @property
    def cluster_names(self) -> list[str]:
        return [each.name for each in self.visible_clusters]

    def role_on(self, cluster: Cluster) -> Role | None:
        held = {grant.role for grant in _on(cluster, self.grants)}
        return next((role for role in Role if role in held), None)

    def may_act(self, cluster: Cluster) -> bool:
        return any(grant.role == Role.ADMIN for grant in _on(cluster, self.own_grants))

    def is_member(self, cluster: Cluster, namespace: str) -> bool:
        """Tell whether a stored grant makes the user a member. Only such a member may act."""
        grants = (grant for grant in _on(cluster, self.own_grants) if grant.role == Role.MEMBER)
        return any(namespace in self._reach(grant, cluster) for grant in grants)

    def namespaces_on(self, cluster: Cluster) -> set[str]:
        """Return the namespaces that a member sees, and none for a viewer or an admin."""
        return self._memberships.get(cluster.pk, set())

    def _reach(self, grant: Grant, cluster: Cluster) -> set[str]:
        if (key := (grant.pk, cluster.pk)) not in self._namespaces:
            self._namespaces[key] = namespaces_of(grant, cluster) - {""}
        return self._namespaces[key]

    def sees_all(self, cluster: Cluster) -> bool:
        return self.role_on(cluster) in (Role.ADMIN, Role.VIEWER)

    def sees(self, cluster: Cluster, namespace: str, at: datetime | None = None) -> bool:
        """With `at`, tell whether the user sees what the namespace held at that time."""
        if cluster.pk not in self._memberships:
            return cluster in self.visible_clusters
        start = self.history_start(cluster, namespace) if at else None
        return namespace in self._memberships[cluster.pk] and not (at and start and at < start)

    def history_start(self, cluster: Cluster, namespace: str) -> datetime | None:
        """Return when an earlier namespace of this name ended, if the user may not see it."""
        earlier = self._predecessors.get((cluster.pk, namespace), ())
        return max((one.deleted_at for one in earlier), default=None)

    def has_grant_for(self, cluster: Cluster, labels: Mapping[str, str]) -> bool:
        return any(
            grant.labels and grant.labels.items() <= labels.items()
            for grant in _on(cluster, self.own_grants)
        )

    def sees_queue(self, queue: Queue) -> bool:
        return self.sees(queue.cluster, queue.namespace) or queue.pk in self._above_own_work

    def poll_error(self, cluster: Cluster) -> str:
        return cluster.error if self.sees_all(cluster) or not cluster.error else _POLL_FAULT

    def poll_warnings(self, cluster: Cluster) -> list[str]:
        return cluster.warnings if self.sees_all(cluster) else []

    def clusters(self) -> QuerySet[Cluster]:
        names = {grant.cluster for grant in self.grants}
        return Cluster.objects.all() if "" in names else Cluster.objects.filter(name__in=names)

    def queues(self) -> QuerySet[Queue]:
        return self.queues_ever().filter(deleted_at=None)

    def queues_ever(self) -> QuerySet[Queue]:
        """Deleted ones too."""
        return self._rows(Queue, Q(pk__in=self._above_own_work))

    def outline(self, installation: Installation) -> QueueIndex:
        """The same queues as `queues`."""
        cluster, every = installation.cluster, outline_of(installation)
        if cluster.pk not in self._memberships:
            return every if cluster in self.visible_clusters else {}
        if (scope := (cluster.pk, installation.adapter.name)) not in self._outlines:
            own, above = self._memberships[cluster.pk], self._above_own_work
            self._outlines[scope] = {
                key: each for key, each in every.items() if each.pk in above or key.namespace in own
            }
        return self._outlines[scope]

    def workloads(self) -> QuerySet[Workload]:
        return self._rows(Workload)

    def workloads_now(self, installation: Installation) -> QuerySet[Workload]:
        """For counting by state, and only those states that no deleted workload has."""
        rows = self.workloads().filter(**installation.columns)
        # That picks the index by state. A member's few are quicker found by namespace.
        return rows.filter(deleted_at=None) if self.sees_all(installation.cluster) else rows

    def unreadable(self) -> QuerySet[UnreadableObject]:
        return self._rows(UnreadableObject)

    def flavors(self) -> QuerySet[Flavor]:
        return self._rows(Flavor, self._in_own_queues)

    def findings(self) -> QuerySet[Finding]:
        """Those that count, of the objects that the user sees."""
        return self._findings.all()

    @cached_property
    def _findings(self) -> QuerySet[Finding]:
        shared = Q(pk__in=[])
        if self._memberships:
            same = {name: OuterRef(name) for name in ("cluster", "scheduler", "kind", "name")}
            above = Queue.objects.filter(pk__in=self._above_own_work, **same)
            shared = Q(Exists(above) | Exists(self.flavors().filter(**same)), namespace="")
        return self._rows(Finding, shared).exclude(first_seen_at=None)

    def audit(self) -> QuerySet[AuditEntry]:
        """Each has `to_name`: the queue that a move gave to, unless the user may not see it."""
        whole = [cluster.pk for cluster in self.visible_clusters if self.sees_all(cluster)]
        is_seen = Q(cluster__in=whole) | Q(to_queue__in=self._above_own_work)
        to_name = Case(When(is_seen, then="to_queue__name"))
        return self._rows(AuditEntry, Q(queue__in=self._above_own_work)).annotate(to_name=to_name)

    def changes(self) -> QuerySet[QueueChange]:
        return self._rows(QueueChange, Q(queue__in=self._above_own_work, is_private=False))

    def managed_grants(self) -> QuerySet[Grant]:
        return Grant.objects.filter(self._administered)

    def access_changes(self) -> QuerySet[AccessChange]:
        return AccessChange.objects.filter(self._administered)

    @property
    def _administered(self) -> Q:
        return Q() if self.manages_people else Q(cluster__in=self.administers)

    def _rows(self, model: type[Row], also: Q | None = None) -> QuerySet[Row]:
        """A page asks many times, and a copy costs far less than building the filter."""
        if model not in self._visible:
            whole = [each.pk for each in self.visible_clusters if self.sees_all(each)]
            parts = [Q(cluster__in=whole)] if whole or not self._memberships else []
            if self._memberships:
                parts += filter(None, [self._own_rows(model), also])
            rows: Any = model.objects.filter(_any_of(parts))
            # As a related manager does, so that no row's cluster is read again.
            clusters = {each.pk: each for each in self.visible_clusters}
            rows._known_related_objects = {model._meta.get_field("cluster"): clusters}
            self._visible[model] = rows
        return self._visible[model].all()

    @cached_property
    def _memberships(self) -> dict[int, set[str]]:
        return {
            cluster.pk: {
                name for grant in _on(cluster, self.grants) for name in self._reach(grant, cluster)
            }
            for cluster in self.visible_clusters
            if not self.sees_all(cluster)
        }

    @cached_property
    def _predecessors(self) -> dict[tuple[int, str], list[DeletedNamespace]]:
        """Return the deleted namespaces whose names the user now sees through labels or RBAC.

        Their contents stay hidden. Only a grant that names a namespace covers earlier ones."""
        conditions = []
        for cluster in self.visible_clusters:
            named = {name for grant in _on(cluster, self.own_grants) for name in grant.namespaces}
            if others := self.namespaces_on(cluster) - named:
                conditions.append(Q(cluster=cluster, name__in=others))
        found = defaultdict(list)
        for row in DeletedNamespace.objects.filter(_any_of(conditions)):
            found[row.cluster_id, row.name].append(row)
        return dict(found)

    def _own_rows(self, model: type[ClusterObject]) -> Q:
        if not (self._predecessors and model in _ENDED_AT):
            return self._in_own_namespaces
        ended_at: Combinable = OuterRef(_ENDED_AT[model])
        if model is AuditEntry:  # An undo or a cancellation repeats what its action named.
            action = OuterRef("concerns__concerns__when"), OuterRef("concerns__when")
            ended_at = Coalesce(*action, ended_at)
        is_earlier = Q(deleted_at__gte=ended_at)
        if model is Workload:  # A poll may find it gone only after its namespace.
            is_gone = IsNull(OuterRef("deleted_at"), False)
            is_earlier |= Q(is_gone, replaced_at__gt=OuterRef("created_at"))
        predecessors = DeletedNamespace.objects.filter(
            is_earlier,
            pk__in=[row.pk for rows in self._predecessors.values() for row in rows],
            cluster=OuterRef("cluster"),
            name=OuterRef("namespace"),
        )
        return self._in_own_namespaces & ~Q(Exists(predecessors))

    @cached_property
    def _in_own_namespaces(self) -> Q:
        return _any_of(
            Q(cluster=cluster, namespace__in=namespaces)
            for cluster, namespaces in self._memberships.items()
        )

    @cached_property
    def _in_own_queues(self) -> Q:
        """The flavors of the cluster queues above a member's work."""
        names: defaultdict[tuple[int, str], set[str | None]] = defaultdict(set)
        queues = Queue.objects.filter(pk__in=self._above_own_work, level=Level.CLUSTER_QUEUE)
        for cluster, scheduler, stats in queues.values_list("cluster", "scheduler", "stats"):
            names[cluster, scheduler] |= {each.flavor for each in stats.usage}
        return _any_of(
            Q(cluster=cluster, scheduler=scheduler, name__in=own)
            for (cluster, scheduler), own in names.items()
        )

    @cached_property
    def _above_own_work(self) -> set[int]:
        """The cluster queues and cohorts over a member's local queues and workloads."""
        if not self._memberships:
            return set()
        # One with no local queue names its cluster queue itself.
        in_one = Q(state__in=HOLDING_STATES) | Q(local_queue="")
        work = Workload.objects.filter(self._own_rows(Workload), in_one)
        used = set(work.values_list("cluster", "scheduler", "cluster_queue").distinct())
        found = set(self._also_sees)
        for cluster in self.visible_clusters:
            namespaces = self._memberships.get(cluster.pk, set())
            for installation in cluster.installations if namespaces else ():
                adapter, outline = installation.adapter, outline_of(installation)
                own = [key for key in outline if key.namespace in namespaces]
                own += (
                    QueueKey(level, name)
                    for *scope, name in used
                    if scope == [cluster.pk, adapter.name]
                    for level in {Level.CLUSTER_QUEUE, *adapter.named_levels}
                )
                above = hierarchy_above(installation, own).above(own)
                found.update(outline[key].pk for key in above if not key.namespace)
        return found


def _on(cluster: Cluster, grants: Iterable[Grant]) -> list[Grant]:
    return [grant for grant in grants if grant.cluster in ("", cluster.name)]


def _any_of(conditions: Iterable[Q]) -> Q:
    parts = list(conditions)
    return reduce(or_, parts) if parts else Q(pk__in=[])
