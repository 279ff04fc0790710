from argparse import ArgumentParser, ArgumentTypeError
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from django.utils import timezone

from dashboard.collect.load import store_dump
from dashboard.collect.reading.dumps import dump_commands, read_dumps
from dashboard.kube.documents import STANDARD_INPUT
from dashboard.management.base import DatabaseCommand


def moment(text: str) -> datetime:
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


class Command(DatabaseCommand):
    help = f"Takes a dump as one poll of a read-only cluster. Make it with {dump_commands()}."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
        parser.add_argument("--cluster", required=True, type=cluster_name, metavar="NAME")
        parser.add_argument(
            "--at",
            type=moment,
            metavar="TIME",
            help="when it was dumped, in UTC unless it says; default: now",
        )
        parser.add_argument(
            "--kinds",
            metavar="K,...",
            help="the kinds for which the files are complete; default: all",
        )

    def run(self, **options: Any) -> None:
        kinds = None if options["kinds"] is None else options["kinds"].split(",")
        files = [STANDARD_INPUT if str(each) == "-" else each for each in options["files"]]
        dump = read_dumps(files, kinds, options["cluster"])
        at = options["at"] or timezone.now()
        cluster = store_dump(options["cluster"], dump, at)
        self.stdout.write(f"Loaded into {cluster}:")
        for reading in dump.readings:
            self.stdout.write(f"{len(reading.changes.present):>8} {reading.source.kind.plural}")
        for kind, count in dump.ignored.items():
            self.note(f"Ignored {count} of the kind {kind!r}.")
        lacking = [
            each.source.kind.plural
            for each in dump.readings
            if each.source.required and not each.changes.present
        ]
        if lacking and kinds is None:
            self.note(
                f"It now has no {' or '.join(lacking)}. If they were only not dumped, load it "
                "under a new --cluster name, with --kinds for what it has."
            )
        if at > timezone.now():
            self.note(
                "That time is still to come. Earlier ones are refused until `queuedeck forget`."
            )
        self.note_faults(cluster)
