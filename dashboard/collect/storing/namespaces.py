"""Notes the namespaces that have been deleted, as another team may get the same name."""

from datetime import datetime

from django.db.models import Max

from dashboard.collect.bulk import batched
from dashboard.collect.readings import PollScope, Reading
from dashboard.collect.storing.by_name import changed_records, gone_rows, stored_rows
from dashboard.domain.records import SupportRecord
from dashboard.kube.kinds import NAMESPACE
from dashboard.models import DeletedNamespace, Queue, SupportObject, Workload


def note_deletions(scope: PollScope, reading: Reading) -> list[SupportRecord]:
    """Compare a reading that is not yet stored, and return the namespaces that are new in it."""
    if reading.changes.complete and not reading.changes.present:
        return []  # Every cluster has namespaces. It is the scheduler that has gone.
    stored = stored_rows(scope.rows(SupportObject).filter(kind=NAMESPACE.name), reading)
    uids = {row.name: _uid(row.record) for row in stored.values()}
    changed: list[SupportRecord] = changed_records(stored, reading.changes.present)
    new = [record for record in changed if uids.get(record.name) != _uid(record)]
    gone = [row.name for row in gone_rows(stored, reading)]
    gone += (record.name for record in new if uids.get(record.name) and _uid(record))
    for names in batched(gone):
        for name in _with_rows(scope, names):
            DeletedNamespace.objects.get_or_create(
                cluster=scope.cluster, name=name, uid=uids[name], deleted_at=scope.at
            )
    return new


def note_successors(scope: PollScope, new: list[SupportRecord]) -> None:
    """Call this with the new namespaces once the poll's queues and workloads are stored."""
    for batch in batched(new):
        records = {record.name: record for record in batch}
        noted = list(DeletedNamespace.objects.filter(cluster=scope.cluster, name__in=records))
        for row in noted:
            if row.uid and row.uid == _uid(records[row.name]):  # A dump had only left it out.
                row.delete()
            elif row.replaced_at is None:
                row.replaced_at = _created_at(records[row.name])
                row.save()
        others = list(records.keys() - {row.name for row in noted})
        for name in _with_rows(scope, others, deleted_at__isnull=False):
            _note_unseen_deletion(scope, records[name])


def _note_unseen_deletion(scope: PollScope, namespace: SupportRecord) -> None:
    """No poll saw it go if namespaces, or their UIDs, were not read then. What it held tells."""
    if not (created_at := _created_at(namespace)):
        return
    older = (
        scope.rows(Workload).filter(namespace=namespace.name, created_at__lt=created_at),
        scope.rows(Queue).filter(namespace=namespace.name, deleted_at__lt=created_at),
    )
    ends = (rows.aggregate(last=Max("deleted_at"))["last"] for rows in older)
    if last := max(filter(None, ends), default=None):
        DeletedNamespace.objects.create(
            cluster=scope.cluster, name=namespace.name, deleted_at=last, replaced_at=created_at
        )


def _with_rows(scope: PollScope, names: list[str], **conditions: bool) -> set[str]:
    """Return those of the namespaces that have had such a queue or workload."""
    found: set[str] = set()
    for rows in (scope.rows(Queue), scope.rows(Workload)):
        inside = rows.filter(namespace__in=names, **conditions)
        found.update(inside.values_list("namespace", flat=True).distinct())
    return found


def _uid(namespace: SupportRecord) -> str:
    return str(namespace.facts.get("uid", ""))


def _created_at(namespace: SupportRecord) -> datetime | None:
    text = namespace.facts.get("created_at")
    return datetime.fromisoformat(text) if text else None
