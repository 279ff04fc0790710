from typing import Any, NoReturn

from django.core.management import CommandError
from django.core.management.commands import dumpdata

REFUSAL = (
    "Django's fixtures cannot hold Queuedeck's data. Copy a SQLite database with `queuedeck backup "
    "FILE`, and put that into an empty SQLite or PostgreSQL database with `queuedeck import FILE`. "
    "To copy PostgreSQL, use `pg_dump`."
)


class Command(dumpdata.Command):
    """Replaces Django's command, which would write records in a form that cannot be read back."""

    help = REFUSAL

    def handle(self, *arguments: Any, **options: Any) -> NoReturn:
        raise CommandError(REFUSAL)
