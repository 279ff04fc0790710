import os
import sqlite3
import tempfile
from argparse import ArgumentParser
from contextlib import closing
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.db import connection

from dashboard.management.base import DatabaseCommand


class Command(DatabaseCommand):
    help = "Copies the SQLite database as it is at one moment. Polls and pages go on meanwhile."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
        parser.add_argument("--demo", action="store_true", help="the demo's database")

    def prepare_database(self) -> None:
        """Do not migrate, because a backup is what one makes before an upgrade."""

    def run(self, **options: Any) -> None:
        if connection.vendor != "sqlite":
            raise CommandError("This database is PostgreSQL. Back it up with `pg_dump`.")
        source, target = Path(connection.settings_dict["NAME"]), options["file"].expanduser()
        if not source.is_file():
            raise CommandError(f"There is no database at {source}. Check QUEUEDECK_HOME.")
        if target.resolve() in (Path(f"{source.resolve()}{end}") for end in ("", "-wal", "-shm")):
            raise CommandError(f"{target} is the database itself. Give another name.")
        try:
            if target.exists() and not target.is_file():
                raise CommandError(f"{target} is not a file. Give the name of one.")
            if target.exists() and not options["force"]:
                raise CommandError(f"{target} exists. Add --force to replace it.")
            _copy(source, target)
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise CommandError(f"Cannot write {target}: {reason}.") from error
        self.stdout.write(f"Wrote {target}: {target.stat().st_size / 1e6:,.1f} MB.")


def _copy(source: Path, target: Path) -> None:
    """Replace the target in one step, with a file that only its owner can read."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(source, timeout=60)) as database:
            database.execute("VACUUM INTO ?", [str(draft.absolute())])
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
