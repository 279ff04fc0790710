from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from django.utils import timezone

from dashboard.collect.dumps import (
    dump_commands,
    kept_from_earlier,
    read_dumps,
    refuse_if_unreadable,
    store_dump,
)
from dashboard.collect.gpu_use.collecting import collect_gpu_use
from dashboard.kube.documents import STANDARD_INPUT
from dashboard.management.base import DatabaseCommand


def utc_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        if time.year < 1970:
            raise ValueError(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise ArgumentTypeError(f"{text!r} is not a time such as 2026-03-01T09:30:00Z") from error


def cluster_name(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= 253):
        raise ArgumentTypeError("must be 1 to 253 printable characters")
    return text.strip()


_AT_HELP = "when it was dumped, in UTC unless it says; default: now"
_KINDS_HELP = (
    "the kinds for which the files are complete, so that what they lack of these is gone; "
    "default: all, unless they seem to leave out queues or workloads"
)


class Command(DatabaseCommand):
    help = f"Takes a dump as one poll of a read-only cluster. Make it with {dump_commands()}."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
        parser.add_argument("--cluster", required=True, type=cluster_name, metavar="NAME")
        parser.add_argument("--at", type=utc_time, metavar="TIME", help=_AT_HELP)
        parser.add_argument("--kinds", metavar="K,...", help=_KINDS_HELP)

    def run(self, **options: Any) -> None:
        kinds = None if options["kinds"] is None else options["kinds"].split(",")
        files = [STANDARD_INPUT if str(path) == "-" else path for path in options["files"]]
        dump = read_dumps(files, kinds, options["cluster"])
        refuse_if_unreadable(dump)
        at = options["at"] or timezone.now()
        cluster = store_dump(
            options["cluster"], dump, at, may_be_partial=kinds is None, is_dated=bool(options["at"])
        )
        self.stdout.write(f"Loaded into {cluster}:")
        counts: Counter[str] = Counter()
        # A kind that the schedulers share has one list of records, and is counted once.
        for reading in {id(reading.changes): reading for reading in dump.readings}.values():
            kind, count = reading.source.kind, len(reading.changes.present)
            if count or cluster.kind_state(reading.scheduler, kind).was_read:
                counts[kind.plural] += count
        for plural, count in counts.items():
            self.stdout.write(f"{count:>8} {plural}")
        for name, count in dump.ignored.items():
            self.note(f"Ignored {count} of the kind {name!r}.")
        if kinds is None and (kept := kept_from_earlier(cluster, dump)):
            self.note(kept)
        if at > timezone.now():
            effect = "Earlier ones are refused until `queuedeck forget`."
            self.note(f"That time is still to come. {effect}")
        self.note_faults(cluster)
        collect_gpu_use(cluster, rest=timedelta(), is_command=True)
