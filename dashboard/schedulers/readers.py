"""Lists the schedulers' readers. Importing this loads far less than importing `registry`."""

import msgspec
from msgspec.structs import replace

from dashboard.domain.records import Record, UnparsedObject, storable
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord
from dashboard.kube.kinds import Kind, ObjectIdentity, PartialObjectMetadata
from dashboard.schedulers.base import Reader
from dashboard.schedulers.kueue.reader import KueueReader
from dashboard.schedulers.node_rules import NODE_RULES
from dashboard.schedulers.rules import GENERAL_RULES
from dashboard.schedulers.submitters import find_submitter
from dashboard.schedulers.volcano.reader import VolcanoReader

READERS: list[Reader] = [KueueReader(), VolcanoReader()]
TITLES = " or ".join(reader.title for reader in READERS)
COMMON_RULES = (*NODE_RULES, *GENERAL_RULES)
_SCHEDULER_RULES = [rule for reader in READERS for rule in reader.rulebook.rules]
RULES = {rule.name: rule for rule in (*_SCHEDULER_RULES, *COMMON_RULES)}


def parse_object(
    reader: Reader, kind: Kind, raw: bytes | msgspec.Raw, submitter_keys: tuple[str, ...] = ()
) -> Record | UnparsedObject:
    """Parse an object, or say why that failed, so that one bad object does not fail the rest."""
    try:
        record = reader.parse(kind, raw)
    except (ValueError, ArithmeticError, msgspec.DecodeError, RecursionError) as error:
        try:
            meta = msgspec.json.decode(raw, type=PartialObjectMetadata).metadata
        except (msgspec.DecodeError, RecursionError):
            meta = ObjectIdentity(name="(unreadable name)")
        return UnparsedObject(meta.name, meta.namespace, meta.uid, storable(str(error), 300))
    is_workload = isinstance(record, (WorkloadRecord, WorkloadPart))
    if is_workload and (submitter := find_submitter(raw, reader.pod_sets_field, submitter_keys)):
        if isinstance(record, WorkloadPart):
            return replace(record, workload=replace(record.workload, submitter=submitter))
        return replace(record, submitter=submitter)
    return record
