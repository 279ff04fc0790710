"""The schedulers as far as they read objects, which loads far less than `registry` does."""

import msgspec

from dashboard.domain.records import Record, UnparsedObject, storable
from dashboard.kube.kinds import Kind, ObjectIdentity, PartialObjectMetadata
from dashboard.schedulers.base import Reader
from dashboard.schedulers.kueue.reader import KueueReader
from dashboard.schedulers.rules import COMMON_RULES
from dashboard.schedulers.volcano.reader import VolcanoReader

READERS: list[Reader] = [KueueReader(), VolcanoReader()]
TITLES = " or ".join(reader.title for reader in READERS)
RULES = {
    rule.name: rule
    for rules in (*(reader.rulebook.rules for reader in READERS), COMMON_RULES)
    for rule in rules
}


def parse_object(
    scheduler: Reader, kind: Kind, raw: bytes | msgspec.Raw
) -> Record | UnparsedObject:
    """One object that makes no sense must not fail the rest."""
    try:
        return scheduler.parse(kind, raw)
    except (ValueError, ArithmeticError, msgspec.DecodeError, RecursionError) as error:
        try:
            who = msgspec.json.decode(raw, type=PartialObjectMetadata).metadata
        except (msgspec.DecodeError, RecursionError):
            who = ObjectIdentity(name="(unreadable name)")
        return UnparsedObject(who.name, who.namespace, who.uid, storable(str(error), 300))
