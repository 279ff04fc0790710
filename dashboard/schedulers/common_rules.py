"""The rules that hold under every scheduler."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from dashboard.domain.findings import FieldPath, FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import is_in_bytes, parse_quantity
from dashboard.domain.units import say_number
from dashboard.schedulers.rules import Rule, RuleContext
from dashboard.schedulers.wire import TYPE_WORDS

_LEAST_BYTES = 2**20
_DEVICE = re.compile(r"(.*/)?gpu|nvidia\.com/mig-.*")
_NO_LIMIT = re.compile(r"(10{5,}|9{5,})\D+")
_ROUND = re.compile(r"(10*|9{3,})[MGTPE]")
_MISMATCH = re.compile(r"Expected `(.*)`, got `(.*)`")
_PLACE = re.compile(r"(.*) - at `\$(.*)`", re.DOTALL)
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")

IMPLAUSIBLE_UNIT = Rule(
    "implausible-unit",
    Severity.ERROR,
    "A unit that cannot be meant",
    "A byte suffix on `gpu`, `*/gpu`, a MIG device, `cpu` or `pods` makes a quota that limits "
    "nothing. `512m` of memory is half a byte, in which no job fits. It is a warning for what may "
    "stand for no limit, such as `1G`, and for a plain number of bytes below 1 MiB.",
    "Write a count with no suffix, and memory as in `512Mi`.",
)
UNREADABLE = Rule(
    "unreadable-object",
    Severity.ERROR,
    "An object cannot be read",
    "A field has the wrong type, a required one is missing, or an amount is no quantity. The API "
    "server refuses such a file. It is a warning for an API version that Queuedeck does not know, "
    "and on a cluster, where figures leave the object out or use its last readable state.",
    "Correct the field that is named.",
)
UNRENDERED = Rule(
    "unrendered-template",
    Severity.ERROR,
    "A placeholder was not filled in",
    "Only in files. A name or a field of the spec has `${NAME}`, `{{ … }}` or the like, so the "
    "object cannot be applied as it is, and is not checked.",
    "Check the rendered output, as in `helm template . | queuedeck lint -` or "
    "`envsubst < FILE | queuedeck lint -`.",
)
DEFINED_TWICE = Rule(
    "defined-twice",
    Severity.WARNING,
    "An object is defined twice",
    "Only in files. One file or folder has two objects of one kind and name that differ, so "
    "applying them leaves only the last.",
    "Rename or remove one. If they are for different clusters, give each cluster a folder.",
)
COMMON_RULES = (IMPLAUSIBLE_UNIT, UNREADABLE, UNRENDERED, DEFINED_TWICE)


@lru_cache(maxsize=1024)
def suspect_unit(resource: str, text: str) -> Severity | None:
    amount = parse_quantity(text)
    if is_in_bytes(resource):
        # Kubernetes itself writes 1.1Gi as 1181116006400m.
        if 0 < amount < _LEAST_BYTES and text[-1] not in "ik":
            return Severity.WARNING if text[-1].isdigit() else Severity.ERROR
    elif amount and text[-1] in "iMGTPE":
        is_device = bool(_DEVICE.fullmatch(resource))
        if _NO_LIMIT.fullmatch(text):
            return Severity.WARNING if is_device else None
        if is_device or resource in ("cpu", "pods"):
            is_slip = is_device or text[-1] == "i"
            return Severity.ERROR if is_slip and not _ROUND.fullmatch(text) else Severity.WARNING
    return None


def implausible_units(
    scene: RuleContext, about: ObjectName, amounts: Iterable[tuple[FieldPath, str, str, str]]
) -> Iterator[FindingRecord]:
    """Each amount comes with its topic, its resource, and its text."""
    for path, topic, resource, text in amounts:
        # A cluster writes 1000000, which people take for no limit, as 1M.
        is_meant = scene.is_live and text[-1] == "M" and _ROUND.fullmatch(text)
        if not is_meant and (severity := suspect_unit(resource, text)):
            amount = parse_quantity(text)
            number = text.rstrip("numkKMGTPEi")
            if is_in_bytes(resource):
                harm = f"{amount.normalize():,f} bytes, less than any job needs"
                fix = f"Give it the unit that is meant, such as `{number}Mi` or `{number}Gi`."
            else:
                harm = f"{say_number(resource, amount)} of them, so it limits nothing"
                fix = f"Write a plain count, such as `{number}`."
            yield FindingRecord(
                about, path, f"`{text}` of {resource} is {harm}.", fix, "", topic, severity
            )


def unreadable(about: ObjectName, why: str, *, is_live: bool) -> FindingRecord:
    path: FieldPath = ()
    if found := _PLACE.fullmatch(why):
        why, path = found[1], tuple(key or int(index) for key, index in _STEP.findall(found[2]))
    if found := _MISMATCH.fullmatch(why):
        wanted = (TYPE_WORDS.get(each, each) for each in found[1].split(" | ") if each != "null")
        why = f"it has {TYPE_WORDS.get(found[2], found[2])} in place of {' or '.join(wanted)}"
    harm = "figures leave it out or use its last readable state" if is_live else "is not checked"
    message = f"It cannot be read, {'so' if is_live else 'and'} {harm}: {why.rstrip('.')}."
    severity = Severity.WARNING if is_live else Severity.ERROR
    return UNREADABLE.claim(FindingRecord(about, path, message, severity=severity))
