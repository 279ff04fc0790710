"""Lists the schedulers' readers. Importing this loads far less than importing `registry`."""

import msgspec

from dashboard.domain.records import Record, UnparsedObject, storable
from dashboard.kube.kinds import Kind, ObjectIdentity, PartialObjectMetadata
from dashboard.schedulers.base import Reader
from dashboard.schedulers.kueue.reader import KueueReader
from dashboard.schedulers.node_rules import NODE_RULES
from dashboard.schedulers.rules import GENERAL_RULES
from dashboard.schedulers.volcano.reader import VolcanoReader

READERS: list[Reader] = [KueueReader(), VolcanoReader()]
TITLES = " or ".join(reader.title for reader in READERS)
COMMON_RULES = (*NODE_RULES, *GENERAL_RULES)
_SCHEDULER_RULES = [rule for reader in READERS for rule in reader.rulebook.rules]
RULES = {rule.name: rule for rule in (*_SCHEDULER_RULES, *COMMON_RULES)}


def parse_object(reader: Reader, kind: Kind, raw: bytes | msgspec.Raw) -> Record | UnparsedObject:
    """Parse an object, or say why that failed, so that one bad object does not fail the rest."""
    try:
        return reader.parse(kind, raw)
    except (ValueError, ArithmeticError, msgspec.DecodeError, RecursionError) as error:
        try:
            meta = msgspec.json.decode(raw, type=PartialObjectMetadata).metadata
        except (msgspec.DecodeError, RecursionError):
            meta = ObjectIdentity(name="(unreadable name)")
        return UnparsedObject(meta.name, meta.namespace, meta.uid, storable(str(error), 300))
