from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.contrib.sessions.models import Session
from django.core.management import CommandError
from django.db import connection
from django.utils import timezone

from dashboard.domain.quantity import pluralize
from dashboard.management.base import DatabaseCommand
from dashboard.management.importing import Importer, open_copy, refuse_unless_empty


class Command(DatabaseCommand):
    help = (
        "Copies a SQLite database or backup, whole, into the configured database. That must be "
        "empty: new, or with only `queuedeck migrate` run on it."
    )
    always_migrates = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")

    def prepare_database(self) -> None:
        """Leave it to `run`, so that a refused import migrates nothing."""

    def run(self, **options: Any) -> None:
        path = options["file"].expanduser()
        if _is_configured_database(path):
            advice = "Set DATABASE_URL to the new one."
            raise CommandError(f"{path} is the configured database itself. {advice}")
        refuse_unless_empty()
        with open_copy(path, self.note) as source:
            importer = Importer(source, self.note)
            self.note("Preparing the database's tables.")
            super().prepare_database()
            importer.run()
        self.stdout.write(f"Imported {pluralize(importer.total, 'row')} from {path}.")
        if importer.rows_with_nul:
            rows = pluralize(importer.rows_with_nul, "row")
            self.note(f"PostgreSQL cannot store the character NUL, so it was left out of {rows}.")
        if _has_another_secret_key():
            self.note(
                "The sessions were signed with another secret key, so people must sign in again. "
                "To spare them that, keep the old QUEUEDECK_SECRET_KEY, or set it to the content "
                "of the file secret-key in the old QUEUEDECK_HOME. API tokens work either way."
            )
        self.note(
            "Stop whatever still runs on the old database before you start on this one, or both "
            "would carry out the timed actions."
        )


def _is_configured_database(path: Path) -> bool:
    try:
        return connection.vendor == "sqlite" and path.samefile(connection.settings_dict["NAME"])
    except OSError:
        return False


def _has_another_secret_key() -> bool:
    """Tell whether recent sessions all read as empty, as they do under another secret key."""
    newest = Session.objects.filter(expire_date__gt=timezone.now()).order_by("-expire_date")[:20]
    return bool(newest) and not any(session.get_decoded() for session in newest)
