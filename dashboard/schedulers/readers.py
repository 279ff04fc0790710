"""Lists the schedulers' readers. Importing this loads far less than importing `registry`."""

import msgspec
from msgspec.structs import replace

from dashboard.domain.records import Record, UnparsedObject, storable
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord
from dashboard.kube.kinds import POD, Kind, ObjectIdentity, PartialObjectMetadata
from dashboard.schedulers.base import Reader
from dashboard.schedulers.kueue.reader import KueueReader
from dashboard.schedulers.node_rules import NODE_RULES
from dashboard.schedulers.nodes import parse_pod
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
        record = parse_pod(raw, submitter_keys) if kind == POD else reader.parse(kind, raw)
    except (ValueError, ArithmeticError, msgspec.DecodeError, RecursionError) as error:
        try:
            meta = msgspec.json.decode(raw, type=PartialObjectMetadata).metadata
        except (msgspec.DecodeError, RecursionError):
            meta = ObjectIdentity(name="(unreadable name)")
        return UnparsedObject(meta.name, meta.namespace, meta.uid, storable(str(error), 300))
    if not isinstance(record, (WorkloadRecord, WorkloadPart)):
        return record
    submitter, key = find_submitter(raw, reader.pod_sets_field, submitter_keys)
    if not submitter:
        return record
    if isinstance(record, WorkloadRecord):
        return replace(record, submitter=submitter)
    # The workload may outlive a part that is not its own object, such as a vcjob's PodGroup.
    key = "" if record.uid == record.workload.uid else key
    workload = replace(record.workload, submitter=submitter, submitter_key=key)
    return replace(record, workload=workload)
